"""The top of a run's report: what came of it, in words and in figures."""

from collections.abc import Mapping
from typing import Any

from uda.adapt.report.markup import Html, joined, tag
from uda.adapt.report.page import Tone, banner, change, note, tile, tiles

_CHECK = joined("label 100 random images: run ", tag("code", "uda sample"), ", then ", tag("code", "uda evaluate"), ".")


def baseline_name(record: Mapping[str, Any]) -> str:
    return "the model that you brought" if record["inputs"].get("model") else "the source-only model"


def verdict(record: Mapping[str, Any]) -> tuple[str, str, Tone]:
    """A headline, its explanation and its tone."""
    result, baseline = record["result"], baseline_name(record)
    if result.get("verdict") is None:
        return "Trained on the source", "This run had no target, so nothing was adapted or estimated.", "plain"
    if result.get("collapsed"):
        return "Collapsed: do not use this model", "It puts the target's images into too few classes.", "bad"
    if result["method"] == "source-only":
        return "Not adapted, as asked", f"These are the figures of {baseline} on the target.", "plain"
    if result["shipped"] == "source-only":
        if result["verdict"] == "unchanged":
            return "Unchanged: adapting looked harmful", f"So {baseline} was kept.", "plain"
        explanation = f"So {baseline} was kept. Check below that the images are the ones you meant."
        return "Unclear: the target does not seem to show the model's classes", explanation, "doubt"
    if result["verdict"] == "improved":
        explanation = f"By the estimate, the adapted model is more accurate on the target than {baseline}."
        return "Improved: adapting very likely helped", explanation, "good"
    if result["verdict"] == "unchanged":
        return "Unchanged: adapting made little difference", f"Expect about the accuracy of {baseline}.", "plain"
    if not result.get("source_only_estimated_accuracy"):
        explanation = "This recipe trains no source-only model, so the figures are for the adapted one alone."
        return "Unclear: there is no model to compare with", explanation, "doubt"
    explanation = f"The adapted model was kept, but it may be no better than {baseline}."
    return "Unclear: the images alone cannot show a gain", explanation, "doubt"


def opening(record: Mapping[str, Any], subject: str) -> Html:
    result, top = record["result"], banner(subject, *verdict(record))
    if not result.get("estimated_accuracy"):
        return top
    compared = result["shipped"] != "source-only" and result.get("source_only_estimated_accuracy")
    prefixes = ("source_only_", "") if compared else ("",)
    estimates, lsds = ([result[prefix + key] for prefix in prefixes] for key in ("estimated_accuracy", "lsd"))
    ranges = [f"{estimate['low']:.0%} to {estimate['high']:.0%}" for estimate in estimates]
    interval = f"{ranges[0]} before, {ranges[1]} after" if compared else ranges[0]
    when = ", before and after" if compared else ""
    figures = [
        tile(
            f"Estimated accuracy{when}", change(*[f"{e['value']:.0%}" for e in estimates]), f"90% interval: {interval}"
        ),
        tile(f"LSD{when}", change(*[f"{lsd:.3f}" for lsd in lsds]), "Lower is smoother, but not always more accurate"),
    ]
    caveat = "No target label was read. The estimate cannot see a whole group of images taking one wrong class."
    return joined(top, tiles(figures), note(caveat, " To be sure, ", _CHECK))
