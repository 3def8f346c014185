"""Who labels the target for a run, and judges the candidates on it."""

from uda.adapt.pipeline.hints import Hints
from uda.adapt.pipeline.judges.labelled import LabelledJudge
from uda.adapt.pipeline.judges.open_set import OpenSetJudge
from uda.adapt.pipeline.judges.protocol import TargetJudge
from uda.infer.label_free.estimate import Judge
from uda.infer.label_free.statistics import ClassStatistics
from uda.infer.outputs import ArrayOutputs


def new_judge(
    statistics: ClassStatistics | None, outputs: ArrayOutputs, digests: list[bytes], hints: Hints
) -> TargetJudge:
    """From the `outputs` of a model that has not trained on the target, whose images have these `digests`."""
    mix = hints.class_mix
    if mix is not None and statistics:
        mix = mix[: len(statistics.means)] / max(mix[: len(statistics.means)].sum(), 1e-9)
    judges: list[TargetJudge] = [Judge(statistics, outputs.embedding, outputs.probabilities, mix)]
    if hints.unknown:
        judges.append(OpenSetJudge(statistics, outputs, mix))
    labels = {row: hints.labels[digest] for row, digest in enumerate(digests) if digest in hints.labels}
    return LabelledJudge(judges, statistics, outputs, labels) if labels else judges[-1]
