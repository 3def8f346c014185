"""Each class's source images beside the target images that were given its name, so that a wrong group is plain."""

from collections.abc import Sequence

import numpy as np

from uda.adapt.data.domains import Domain
from uda.adapt.report import charts
from uda.adapt.report.markup import Html, joined, name, tag
from uda.adapt.report.page import counted, note, section
from uda.adapt.report.thumbnails import at_hand, gallery
from uda.infer.label_free.statistics import Floats
from uda.models.architecture import Architecture

EACH = 3
_FULL_BUDGET_CLASSES = 8


def class_galleries(
    source: Domain | None, target: Domain, probabilities: Floats, classes: Sequence[str], architecture: Architecture
) -> Html:
    """`probabilities` are the shipped model's, for the target's first images."""
    predicted, sureness = probabilities.argmax(axis=1), probabilities.max(axis=1)
    counts = np.bincount(predicted, minlength=len(classes))
    shown = sorted(charts.largest(counts), key=lambda index: -counts[index])
    unlabelled = np.array(at_hand(target, len(predicted)), int)
    labelled = np.array(at_hand(source, len(source.features)) if source else [], int)
    share = min(1.0, _FULL_BUDGET_CLASSES / len(shown))

    def strip(caption: str, domain: Domain, places: Sequence[int]) -> Html:
        pictures = gallery(domain, architecture, dict.fromkeys(places, ()), share=share) if places else note("None")
        return tag("figure", tag("figcaption", caption), pictures)

    rows = []
    for index in shown:
        members = unlabelled[predicted[unlabelled] == index]
        by_sureness = members[np.argsort(sureness[members], kind="stable")].tolist()
        doubtful = by_sureness[: min(EACH, len(members) // 2)]
        # A fair sample of the surer half. The very surest would be much alike, and flatter the model.
        # So would the first, which are the labelled ones where there are any.
        typical = sorted(by_sureness[len(members) // 2 :])[-EACH:]
        strips = [strip("Target, typical", target, typical), strip("Target, doubtful", target, doubtful)]
        if source:
            examples = labelled[source.features.labels.numpy()[labelled] == index][:EACH].tolist()
            strips.insert(0, strip("Source", source, examples))
        size = tag("small", f" {counted(int(counts[index]), 'target image')}, {counts[index] / len(predicted):.0%}")
        rows.append(joined(tag("h3", name(classes[index]), size), tag("div", *strips, kind="strips")))
    explanation = (
        "Each row should show one kind of thing. If the typical images are something else, a whole group has taken "
        "the wrong name, which no figure on this page can show."
    )
    if len(shown) < len(classes):
        explanation += f" The {len(shown)} largest of {len(classes):,} classes are shown."
    return section("Does each class look right?", explanation, *rows)
