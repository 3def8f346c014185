"""The top of a run's report: what came of it, in words and in figures."""

from uda.adapt.config.settings import SOURCE_ONLY
from uda.adapt.report.markup import Html, joined, tag
from uda.adapt.report.page import Tone, banner, change, note, tile, tiles
from uda.adapt.storage.record import RunRecord, Summary, Verdict

_CHECK = joined("label 100 random images: run ", tag("code", "uda sample"), ", then ", tag("code", "uda evaluate"), ".")
_TONES: dict[Verdict | None, Tone] = {"improved": "good", "unclear": "doubt"}


def headline(result: Summary) -> str:
    if result.collapsed:
        return "Collapsed: the target is put into very few classes"
    return (result.verdict or "trained on the source").capitalize()


def opening(record: RunRecord, subject: str) -> Html:
    result = record.result
    tone = "bad" if result.collapsed else _TONES.get(result.verdict, "plain")
    top = banner(subject, headline(result), result.reason or "", tone)
    if not result.estimated_accuracy:
        return top
    estimates, lsds = [result.estimated_accuracy], [result.lsd]
    if result.shipped != SOURCE_ONLY and result.source_only_estimated_accuracy:
        estimates, lsds = [result.source_only_estimated_accuracy, *estimates], [result.source_only_lsd, *lsds]
    ranges = [f"{estimate.low:.0%} to {estimate.high:.0%}" for estimate in estimates]
    interval = f"{ranges[0]} before, {ranges[1]} after" if len(ranges) > 1 else ranges[0]
    when = ", before and after" if len(ranges) > 1 else ""
    figures = [
        tile(f"Estimated accuracy{when}", change(*[f"{e.value:.0%}" for e in estimates]), f"90% interval: {interval}"),
        tile(f"LSD{when}", change(*[f"{lsd:.3f}" for lsd in lsds]), "Lower is smoother, but not always more accurate"),
    ]
    caveat = "No target label was read. The estimate cannot see a whole group of images taking one wrong class."
    return joined(top, tiles(figures), note(caveat, " To be sure, ", _CHECK))
