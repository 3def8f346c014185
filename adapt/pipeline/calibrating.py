"""The last touches to a candidate that is saved: its confidence, and what it keeps of a target that it was taught."""

import numpy as np
import torch
from torch import Tensor

from uda.adapt.pipeline.problem import Candidate, Problem
from uda.adapt.training.calibration import FITTED_IMAGES, Seen, fit_confidence
from uda.infer.label_free.statistics import ClassStatistics, Floats


@torch.no_grad()
def calibrate(problem: Problem, candidate: Candidate) -> None:
    head, device, source, target = candidate.model.head, problem.trainer.device, None, None

    def logits(embeddings: Tensor, *, source: bool) -> Floats:
        batches = (head.extract(batch.to(device), source=source) for batch in embeddings.split(512))
        return torch.cat([head.classifier(batch).cpu() for batch in batches]).numpy()

    if problem.known and candidate.source_embeddings is not None:
        embeddings = candidate.source_embeddings[:FITTED_IMAGES]
        values = logits(embeddings, source=True)
        right = values.argmax(axis=1) == problem.known.labels[:FITTED_IMAGES].numpy()
        source = Seen(embeddings.numpy(), values, right.astype(np.float32))
    if judged := candidate.on_target:
        values = logits(torch.from_numpy(judged.outputs.embedding), source=False)
        target = Seen(judged.outputs.embedding, values, judged.judge.chances(judged.predictions))
    empty = problem.empty.embeddings(candidate.model, device).numpy() if problem.empty else None
    head.confidence = fit_confidence(source, target, empty, unknown=problem.hints.unknown).to(device)


def taught_statistics(problem: Problem, candidate: Candidate) -> ClassStatistics | None:
    """Of the target, for a model that labels have taught. The source's would call what it learnt a mistake."""
    judged, source = candidate.on_target, candidate.statistics
    if not (judged and problem.hints.labels):
        return source
    named = len(problem.hints.classes) - problem.hints.unknown
    kept = judged.predictions < named
    embeddings, labels = judged.outputs.embedding[kept], judged.predictions[kept]
    absent = np.setdiff1d(np.arange(named), labels)
    if len(absent):  # such a class stands where the source's would, after the shift
        if source is None or absent[-1] >= len(source.means):
            return source
        embeddings = np.concatenate([embeddings, source.means[absent] + judged.judge.pseudo_labels.shift])
        labels = np.concatenate([labels, absent])
    return judged.vouch(ClassStatistics.of(embeddings, labels, specialised=problem.plan.specialised))
