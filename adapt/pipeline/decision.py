"""Choosing which candidate ships. This is pure: it sees names and findings, and no model."""

from collections.abc import Sequence
from dataclasses import dataclass

from uda.adapt.storage.record import Verdict


@dataclass(frozen=True)
class Reason:
    code: str
    verdict: Verdict | None
    sentence: str
    """`{baseline}` in it stands for the model from before adapting."""
    rules_out: bool = False


@dataclass(frozen=True)
class Finding:
    """What one kind of evidence says about one candidate."""

    candidate: str
    reason: Reason


@dataclass(frozen=True)
class Decision:
    shipped: str
    reason: Reason


def select(candidates: Sequence[str], findings: Sequence[Finding]) -> Decision:
    """Ship the last of the `candidates` that no finding rules out, for the first reason that was found about it.

    The first candidate ships if all the others are ruled out, and what ruled out the last of them is then the reason.
    """
    reasons = {name: [found.reason for found in findings if found.candidate == name] for name in candidates}
    objections = []
    for name in reversed(candidates[1:]):
        if not (against := [reason for reason in reasons[name] if reason.rules_out]):
            return Decision(name, reasons[name][0])
        objections += against
    return Decision(candidates[0], [*objections, *reasons[candidates[0]]][0])
