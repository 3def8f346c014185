"""The report's section on the images that were called `unknown`."""

import numpy as np

from uda.adapt.data.domains import Domain
from uda.adapt.report.markup import Html, joined, tag
from uda.adapt.report.page import counted, note, panels, section
from uda.adapt.report.thumbnails import at_hand, gallery
from uda.infer.label_free.statistics import Floats
from uda.infer.open_set.groups import groups
from uda.models.architecture import Architecture

_GROUPS, _SHOWN, _GROUPED = 12, 4, 1500


def unknown_groups(target: Domain, embeddings: Floats, probabilities: Floats, architecture: Architecture) -> Html:
    """From the `embeddings` and `probabilities` of the target's first images. The last class is `unknown`."""
    unknown = np.flatnonzero(probabilities.argmax(axis=1) == probabilities.shape[1] - 1)
    among = counted(len(probabilities), "target image")
    if not len(unknown):
        return section("Unknown images", f"None of {among} was called unknown.")
    grouped, can_show, drawn = unknown[:_GROUPED], set(at_hand(target, len(probabilities))), []
    found = groups(embeddings[grouped], _GROUPS)
    for number, rows in enumerate(found, 1):
        shown = [place for place in grouped[rows].tolist() if place in can_show][:_SHOWN]
        pictures = gallery(target, architecture, dict.fromkeys(shown, ()), share=1 / len(found))
        drawn.append((f"Group {number}: {len(rows) / len(grouped):.0%} of them", pictures))
    explanation = f"{len(unknown):,} of {among} were called unknown. These are typical of each group of like ones."
    advice = joined(
        "If a group is a class of its own, label a few of its images with ",
        tag("code", "uda label --new-class NAME"),
        ", or in a file for ",
        tag("code", "uda adapt --labels FILE --new-class NAME"),
        ". If it is one of your classes, give it that label.",
    )
    return section("Unknown images", explanation, panels(drawn), note(advice))
