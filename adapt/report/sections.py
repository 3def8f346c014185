"""The charts of a run's report. Each takes the models' readings by caption, with the one that ships last."""

from collections.abc import Mapping, Sequence
from itertools import dropwhile

import numpy as np

from uda.adapt.report import charts
from uda.adapt.report.markup import Html, joined, tag
from uda.adapt.report.page import counted, panels, section
from uda.adapt.report.readings import MAP_POINTS, Reading
from uda.infer.label_free.statistics import Floats, Indices

_LOSSES = {"source_loss": ("source loss", "source"), "target_loss": ("target loss", "target")}
_COLOURS = 10
_FEWEST_POINTS = 10


def curves(history: Mapping[str, Sequence[Mapping[str, float]]]) -> Html:
    drawn = []
    for stage, entries in history.items():
        for key, (loss, colour) in _LOSSES.items():
            # While no method is at work, the target loss is logged as 0.
            logged = ((entry["step"], entry[key]) for entry in entries if key in entry)
            if points := list(dropwhile(lambda point: not point[1], logged)):
                drawn.append((caption := f"{stage}: {loss}", charts.curve(points, colour, caption)))
    if not drawn:
        return section("Training curves", "Nothing was trained in this run.")
    explanation = "Losses on single batches. A target loss is the method's own, and need not fall."
    return section("Training curves", explanation, panels(drawn))


def feature_maps(readings: Mapping[str, Reading], labels: Indices, classes: Sequence[str]) -> Html:
    """`labels` are the source's."""
    last = list(readings.values())[-1]
    counts = {"source": len(last.source_features), "target": len(last.target_features)}
    sides = [side for side, count in counts.items() for _ in range(count)]
    if len(sides) < _FEWEST_POINTS:
        return section("Features (PCA)", "Too few images could be put through the network to draw them.")

    def assigned(reading: Reading) -> Indices:
        predicted = reading.probabilities[:MAP_POINTS].argmax(axis=1) if counts["target"] else labels[:0]
        return np.concatenate([labels[: counts["source"]], predicted])

    both = all(counts.values())
    commonest = np.argsort(-np.bincount(assigned(last)), kind="stable")[: min(_COLOURS, len(set(assigned(last))))]
    palette = {index: f"c{place}" for place, index in enumerate(sorted(commonest))}
    drawn = []
    for caption, reading in readings.items():
        indices = assigned(reading)
        colours = sides if both else [palette.get(index, "other") for index in indices]
        tips = [
            f"{'source:' if side == 'source' else 'target: predicted'} {classes[index]}"
            for side, index in zip(sides, indices, strict=True)
        ]
        points = principal_plane(np.concatenate([reading.source_features, reading.target_features]))
        drawn.append((caption, charts.scatter(points, colours, tips, f"PCA. {caption}")))
    shown = " and ".join(counted(count, f"{side} image") for side, count in counts.items() if count)
    if both:
        key, hint = [(side, side) for side in counts], "Where the domains are aligned, the colours overlap."
    else:
        key = [(colour, classes[index]) for index, colour in palette.items()]
        key += [("other", "other classes")] * (len(classes) > len(palette))
        hint = f"Colours are {'predicted ' * bool(counts['target'])}classes."
    explanation = f"The classifier's input for {shown}, along the two directions in which it varies most. {hint}"
    return section("Features (PCA)", explanation, charts.legend(key), panels(drawn))


def principal_plane(features: Floats) -> Floats:
    """From (points, width) features to (points, 2) positions."""
    centred = np.pad(features - features.mean(axis=0), ((0, 0), (0, 1)))  # a second axis, if the width is 1
    return centred @ np.linalg.svd(centred, full_matrices=False).Vh[:2].T


def predicted_shares(readings: Mapping[str, Reading], classes: Sequence[str]) -> Html:
    predictions = [reading.probabilities.argmax(axis=1) for reading in readings.values()]
    colours = ("other", "target")[-len(readings) :]
    key = charts.legend(zip(colours, readings, strict=True)) if len(readings) > 1 else Html()
    explanation = f"Of {counted(len(predictions[0]), 'target image')}. Compare them with the mix that you expect."
    return _shares("Predicted class shares", explanation, key, dict(zip(colours, predictions, strict=True)), classes)


def source_shares(labels: Indices, classes: Sequence[str]) -> Html:
    return _shares("Class shares", f"Of {counted(len(labels), 'source image')}.", Html(), {"source": labels}, classes)


def _shares(heading: str, explanation: str, key: Html, labels: Mapping[str, Indices], classes: Sequence[str]) -> Html:
    shares = np.array([np.bincount(part, minlength=len(classes)) / len(part) for part in labels.values()])
    shown = charts.largest(shares.max(axis=0))
    texts = [" → ".join(f"{share:.1%}" for share in shares[:, index]) for index in shown]
    series = dict(zip(labels, shares[:, shown], strict=True))
    drawn = charts.bars([classes[index] for index in shown], series, texts, float(shares.max()))
    return section(heading, explanation + _cut(classes), key, drawn)


def diagonal_mass(probabilities: Floats) -> float:
    """The share of PᵀP's sum that lies on its diagonal, without forming it. The rows of P sum to 1."""
    return float(np.square(probabilities).sum(axis=1).mean())


def self_correlation(readings: Mapping[str, Reading], classes: Sequence[str]) -> Html:
    """DALN's diagnostic (Chen et al. 2022): PᵀP, for the (images, classes) probabilities P on the target."""
    all_of = [reading.probabilities for reading in readings.values()]
    shown = charts.largest(np.max([part.sum(axis=0) for part in all_of], axis=0))
    matrices = [part[:, shown].T @ part[:, shown] / len(part) for part in all_of]
    names, darkest = [classes[index] for index in shown], np.max(matrices)
    drawn = []
    for caption, mass, values in zip(readings, map(diagonal_mass, all_of), matrices, strict=True):
        masses = tag("small", f"diagonal mass {mass:.1%}, off-diagonal {max(0, 1 - mass):.1%}")
        drawn.append((joined(caption, masses), charts.matrix(names, values, values / darkest, "{:.2%}".format)))
    explanation = (
        "PᵀP, where P holds the target's predicted probabilities. Mass on the diagonal is confident predictions, "
        "right or wrong. Mass off it shows the classes that the model hesitates between."
    )
    return section("Self-correlation", explanation + _cut(classes), panels(drawn))


def _cut(classes: Sequence[str]) -> str:
    most = charts.MOST_CLASSES
    return f" The {most} largest of {len(classes):,} classes are shown." if len(classes) > most else ""
