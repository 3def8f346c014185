"""What can be said for and against each candidate. To add a kind of evidence, write its file and list it here."""

from collections.abc import Callable, Iterable, Sequence

from uda.adapt.pipeline.decision import Finding
from uda.adapt.pipeline.evidence import collapse, gain, relatedness, uncontested
from uda.adapt.pipeline.plan import Plan
from uda.adapt.pipeline.problem import Candidate

EVIDENCE: list[Callable[[Plan, Sequence[Candidate]], Iterable[Finding]]] = [
    relatedness.findings,
    collapse.findings,
    gain.findings,
    uncontested.findings,
]
"""The weightiest first, since the first finding about a candidate gives the reason."""
