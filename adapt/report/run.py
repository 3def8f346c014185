"""A run's `report.html`."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import torch

from uda.adapt.config.settings import SOURCE_ONLY, STUDENT
from uda.adapt.data.domains import Domain
from uda.adapt.report import sections
from uda.adapt.report.class_galleries import class_galleries
from uda.adapt.report.markup import Html, joined, name, tag
from uda.adapt.report.page import counted, facts, note, section, skipped_files, write_page
from uda.adapt.report.readings import Reading, read
from uda.adapt.report.thumbnails import at_hand, gallery
from uda.adapt.report.unknown import unknown_groups
from uda.adapt.report.verdict import headline, opening
from uda.adapt.storage.record import RunRecord, baseline_name
from uda.infer.label_free.statistics import Floats
from uda.infer.runs.folder import nearby
from uda.models.network import Tail

_GALLERY = 8


def write_run_report(
    path: Path,
    *,
    record: RunRecord,
    history: Mapping[str, Sequence[Mapping[str, float]]],
    skipped: Sequence[tuple[str, str]],
    before: Tail | None,
    after: Tail,
    source: Domain | None,
    target: Domain | None,
    device: torch.device,
    embeddings: Mapping[str, Floats] | None = None,
) -> None:
    """`record` is what `run.json` holds, `after` is the model that ships, and `before` the one that was not adapted.

    `embeddings` may hold, under those two names, each one's embeddings of the target's first images.
    """
    result, classes = record.result, record.classes
    adapted = result.shipped != SOURCE_ONLY
    known = {key: torch.from_numpy(rows) for key, rows in (embeddings or {}).items()}
    models = {"before": before, "after": after} if adapted and before is not None else {"after": after}
    epsilon = record.settings.epsilon
    found = read(
        models, source.features if source else None, target.features if target else None, known, epsilon, device
    )
    baseline = baseline_name(bool(record.inputs.model))
    captions = {"before": f"Before: {baseline}", "after": "After: adapted" if adapted else baseline.capitalize()}
    if result.shipped == STUDENT:
        captions["after"] = "The student"
    readings = {captions[key]: reading for key, reading in found.items()}
    labels = source.features.labels.numpy() if source else np.zeros(0, np.int64)

    parts = [opening(record, _subject(record))]
    if target:
        parts.append(class_galleries(source, target, found["after"].probabilities, classes, record.architecture))
        if record.unknown and embeddings:
            parts.append(unknown_groups(target, embeddings["after"], found["after"].probabilities, record.architecture))
        parts += [sections.predicted_shares(readings, classes)]
        parts += _galleries(record, target, found.get("before"), found["after"])
    elif source:
        parts += [_examples(record, source), sections.source_shares(labels, classes)]
    parts += [sections.curves(history), sections.feature_maps(readings, labels, classes)]
    if target:
        parts.append(sections.self_correlation(readings, classes))
    parts += [skipped_files(skipped, "skipped.json"), _repeat(record)]
    write_page(path, f"uda: {headline(result)}", *parts)


def _subject(record: RunRecord) -> Html:
    def side(role: str, locations: list[str]) -> Html:
        first, *rest = [Path(location).name for location in locations] or [role]
        return joined(name(first), f" and {len(rest)} more" if rest else "")

    inputs = record.inputs
    if record.result.shipped == STUDENT:
        return joined("uda distil · ", side("target", inputs.target))
    if record.result.verdict is None:
        return joined("uda train · ", side("source", inputs.source))
    return joined(
        "uda adapt · ",
        "your model" if inputs.model else side("source", inputs.source),
        " → ",
        side("target", inputs.target),
    )


def _examples(record: RunRecord, source: Domain) -> Html:
    labels = source.features.labels
    captions = {place: [name(record.classes[int(labels[place])])] for place in at_hand(source, _GALLERY)}
    explanation = f"Of {counted(source.found, 'source image')}."
    return section("The images, as the network sees them", explanation, gallery(source, record.architecture, captions))


def _galleries(record: RunRecord, target: Domain, before: Reading | None, after: Reading) -> Iterator[Html]:
    classes, places = record.classes, at_hand(target, len(after.lsd))
    among = counted(len(places), "target image")

    def prediction(reading: Reading, place: int) -> Html:
        chances = reading.probabilities[place]
        return joined(name(classes[chances.argmax()]), f" ({chances.max():.0%})")

    rough = sorted(places, key=lambda place: -after.lsd[place])[:_GALLERY]
    captions = {place: [prediction(after, place), f"LSD {after.lsd[place]:.3f}"] for place in rough}
    explanation = f"The highest LSD among {among}. These lie near a boundary between classes, so check them by eye."
    yield section("The least smooth images", explanation, gallery(target, record.architecture, captions))
    if before is None:
        return
    differs = before.probabilities.argmax(axis=1) != after.probabilities.argmax(axis=1)
    changed = [place for place in places if differs[place]]
    # The first by content hash are a fair sample. The most confident would flatter the adapted model.
    captions = {
        place: [tag("del", prediction(before, place)), prediction(after, place)] for place in changed[:_GALLERY]
    }
    explanation = f"Adapting changed the predicted class of {len(changed):,} of {among}."
    if changed:
        explanation += f" Here {'is a fair sample' if len(changed) > _GALLERY else 'they are'}, before and after."
    yield section("Predictions that changed", explanation, gallery(target, record.architecture, captions))


def _repeat(record: RunRecord) -> Html:
    result, inputs = record.result, record.inputs
    entries = {
        "Source": ", ".join(map(nearby, inputs.source)),
        "Target": ", ".join(map(nearby, inputs.target)),
        "Classes": f"{len(record.classes):,}",
        "Network": result.choice,
        "Shipped": result.shipped,
        "Seed": str(record.settings.seed),
    }
    described = facts((term, name(value)) for term, value in entries.items() if value)
    about = (
        "run.json has every setting and version. This page holds thumbnails and names of your images, "
        "so share it only with those who may see them."
    )
    command = tag("pre", tag("code", record.command))
    return section("Repeat this run", "", command, described, note(about))
