"""The top of a run's report: what came of it, in words and in figures."""

from uda.adapt.config.settings import SOURCE_ONLY, STUDENT
from uda.adapt.report.markup import Html, joined, tag
from uda.adapt.report.page import Tone, banner, change, note, tile, tiles
from uda.adapt.storage.record import RunRecord, Summary, Verdict
from uda.infer.label_free.estimate import Estimate

_TONES: dict[Verdict | None, Tone] = {"improved": "good", "unclear": "doubt"}


def headline(result: Summary) -> str:
    if result.collapsed:
        return "Collapsed: the target is put into very few classes"
    if result.shipped == STUDENT:
        return "A student"
    return (result.verdict or "trained on the source").capitalize()


def opening(record: RunRecord, subject: str) -> Html:
    result = record.result
    tone = "bad" if result.collapsed else _TONES.get(result.verdict, "plain")
    top = banner(subject, headline(result), result.reason or "", tone)
    if not result.estimated_accuracy:
        return top
    figures, lsds = [_estimate("Estimated accuracy", result.estimated_accuracy)], [result.lsd]
    if result.shipped != SOURCE_ONLY and result.source_only_estimated_accuracy:
        figures.insert(0, _estimate("Before adapting", result.source_only_estimated_accuracy))
        lsds.insert(0, result.source_only_lsd)
    when = ", before and after" if len(lsds) > 1 else ""
    figures.append(tile(f"LSD{when}", change(*[f"{lsd:.3f}" for lsd in lsds]), "Lower is smoother, not more accurate"))
    basis = f"The estimate is for the images other than the {result.labels:,} labelled ones."
    unlabelled = "The estimate rests on the teacher's." if result.shipped == STUDENT else "No target label was read."
    advice = (tag("p", line, kind="finding doubt") for line in result.advice)
    return joined(top, tiles(figures), *advice, note(basis if result.labels else unlabelled))


def _estimate(label: str, estimate: Estimate) -> Html:
    span = f"{estimate.low:.0%} to {estimate.high:.0%}"
    if estimate.vague:
        return tile(label, span, "It cannot be told without labels")
    return tile(label, f"{estimate.value:.0%}", f"90% interval: {span}")
