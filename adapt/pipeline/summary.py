"""A run's outcome as the figures and sentences that the terminal, the report and the JSON all show."""

from collections.abc import Iterator
from dataclasses import replace

from uda.adapt.pipeline.guard import Outcome
from uda.adapt.pipeline.hints import Hints
from uda.adapt.pipeline.judges.labelled import LabelledJudge
from uda.adapt.pipeline.judges.protocol import TargetJudge
from uda.adapt.pipeline.problem import Problem
from uda.adapt.storage.record import Summary
from uda.infer.open_set.finding import suspected_share
from uda.text import listed

_SHOWN_CLASSES = 4


def with_figures(summary: Summary, problem: Problem, outcome: Outcome) -> Summary:
    """`summary`, with all that is known of the target."""
    if not (after := outcome.shipped.on_target):
        return summary
    judge, hints, first = after.judge, problem.hints, outcome.source_only
    before = first.on_target if first else None
    unknown_share = None
    if hints.unknown:
        unknown_share = float((after.predictions == len(hints.classes) - 1).mean())
    elif first and first.statistics and before:
        unknown_share = suspected_share(first.statistics, before.outputs.embedding)
    mixes = {name: dict(zip(hints.classes, mix.tolist(), strict=False)) for name, mix in judge.rival_mixes.items()}
    summary = replace(
        summary,
        lsd=float(after.outputs.lsd.mean()),
        estimated_accuracy=judge.estimate(after.predictions),
        collapsed=judge.collapsed(after.predictions),
        source_only_lsd=float(before.outputs.lsd.mean()) if before else None,
        source_only_estimated_accuracy=judge.estimate(before.predictions) if before else None,
        labels=len(hints.labels.keys() & problem.judged_target.ordered_digests) if hints.labels else 0,
        unknown_share=unknown_share,
        rival_mixes=mixes,
    )
    return replace(summary, advice=[*_slips(judge, problem), *_advice(summary, hints)])


def _slips(judge: TargetJudge, problem: Problem) -> Iterator[str]:
    if isinstance(judge, LabelledJudge):
        digests, names = problem.judged_target.ordered_digests, problem.hints.names
        if odd := [names[digests[row]] for row in judge.posterior.doubted if digests[row] in names]:
            yield f"These images are unlike the rest of their class, so check their labels: {listed(odd, 3)}"


def _advice(summary: Summary, hints: Hints) -> Iterator[str]:
    """The next rungs of the ladder, where they are worth it."""
    if summary.unknown_share and not hints.unknown:
        yield (
            f"About {summary.unknown_share:.0%} of the target seems to belong to none of the classes. "
            "If so, run again with --unknown."
        )
    if summary.rival_mixes:
        readings = "; or ".join(f"{name} ({_shares(mix)})" for name, mix in summary.rival_mixes.items())
        yield (
            f"The outcome depends on how common each class is, and the images can be read in more than one way: "
            f"{readings}. If you know roughly, run again with --class-mix."
        )
    if summary.verdict == "unclear" or (summary.estimated_accuracy and summary.estimated_accuracy.vague):
        more = "more" if summary.labels else "twenty"
        yield f"To settle it and get a better model, label {more} images. It takes two minutes: uda label"


def _shares(mix: dict[str, float]) -> str:
    largest = sorted(mix, key=lambda name: -mix[name])[:_SHOWN_CLASSES]
    return ", ".join([*(f"{name} {mix[name]:.0%}" for name in largest), *["..."] * (len(mix) > len(largest))])
