"""What a run answers for the target, and how likely each answer is to be right."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray

from uda.adapt.data.frozen_pass import FrozenPass
from uda.adapt.distillation.timing import Runnable
from uda.adapt.storage.record import Run
from uda.adapt.storage.trained import Trained
from uda.adapt.training.loop import Trainer
from uda.images import ImageSet, check_readable
from uda.infer.label_free.estimate import Estimate, Judge
from uda.infer.label_free.layout import Layout
from uda.infer.label_free.statistics import ClassStatistics, Floats, Indices
from uda.infer.metadata import Metadata
from uda.infer.outputs import ArrayOutputs, concatenated
from uda.infer.predictor import Predictor
from uda.infer.runs.exports import is_source_only, served_file
from uda.infer.session import Session


@dataclass(frozen=True)
class Teacher:
    """The arrays have a row for each readable image, in the order of their content hashes."""

    metadata: Metadata
    digests: list[bytes]
    outputs: ArrayOutputs
    estimate: Estimate
    """Of its accuracy on these images."""
    runnable: Runnable
    """On a CPU, at the precision in which `adapt` runs it."""

    @classmethod
    def of(cls, run: Run, images: ImageSet, trainer: Trainer, *, own_target: bool) -> "Teacher":
        """The model that `predict` would use, which is the source-only one if the user went back to that."""
        served, reporter = served_file(run.folder), trainer.reporter
        if run.of_modules:
            predictor = Predictor(served, device="cpu")
            metadata, records, trained = predictor.metadata, predictor.records(images), None
        else:
            trained = Trained.load(run.folder, source_only=is_source_only(served))
            metadata, records = trained.metadata, trained.records(images, device=str(trainer.device), reporter=reporter)
        read, skipped = [], []
        for record in reporter.track(records, "Asking the teacher", images.count):
            if record.outputs is None:
                skipped.append(record.failure)
            else:
                read.append((record.digest, record.outputs.map(lambda values: np.asarray(values)[None])))
        check_readable(len(read), skipped, "the target")
        digests, rows = zip(*sorted(read, key=lambda entry: entry[0]), strict=True)
        outputs, result = concatenated(rows), run.record.result

        estimate = result.source_only_estimated_accuracy if is_source_only(served) else result.estimated_accuracy
        if not (own_target and estimate):
            judge = Judge(metadata.statistics, outputs.embedding, outputs.probabilities)
            estimate = judge.estimate(outputs.probabilities.argmax(axis=1))
        forward: Callable[[NDArray[np.uint8]], object]
        if trained:
            trained.network.cpu().cut("head")
            forward = FrozenPass(trained.network, torch.device("cpu"), reporter).compute
        else:
            forward = Session(served, "cpu")
        return cls(metadata, list(digests), outputs, estimate, Runnable(forward, metadata.resize.size))

    @cached_property
    def labels(self) -> Indices:
        return self.outputs.probabilities.argmax(axis=1)

    @cached_property
    def scenes(self) -> Indices:
        """A number for each image, which near-identical ones share."""
        embeddings, groups = self.outputs.embedding, np.unique(self.labels, return_inverse=True)[1]
        return Layout.of(ClassStatistics.of(embeddings, groups), embeddings).scene

    @cached_property
    def chances(self) -> Floats:
        """That each class is right: its confidence for its label, and what that leaves for the others pro rata."""
        confidence, probabilities = self.outputs.confidence[:, None], self.outputs.probabilities
        is_label = self.labels[:, None] == np.arange(probabilities.shape[1])
        others = np.where(is_label, 0, probabilities.clip(1e-12))
        return np.where(is_label, confidence, (1 - confidence) * others / others.sum(axis=1, keepdims=True))
