"""What is done with a model's outputs, whichever way they are computed."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from itertools import repeat, tee
from pathlib import Path
from typing import NamedTuple

import numpy as np

from uda.errors import InputError
from uda.images import ImageSet, Sample
from uda.infer.metadata import Metadata
from uda.infer.output.formats import Cell, Prediction
from uda.infer.output.sorting import Sorter
from uda.infer.output.writers import open_writer
from uda.infer.outputs import Classified
from uda.progress import SILENT, Reporter


class Written(NamedTuple):
    rows: int
    failed: int
    """How many of the rows are for images that could not be read."""


class Classifier(ABC):
    metadata: Metadata
    digest: str
    """Identifies the model, so that one model's rows are never continued with another's."""

    @property
    def classes(self) -> list[str]:
        return self.metadata.classes

    @abstractmethod
    def records(self, samples: Iterable[Sample]) -> Iterator[Classified]:
        """Stream the model's outputs for each image, in order."""

    def write(
        self,
        images: ImageSet,
        out: Path | None,
        *,
        shard: tuple[int, int] = (1, 1),
        resume: bool = False,
        overwrite: bool = False,
        min_confidence: float = 0.0,
        top: int = 1,
        sort_into: Path | None = None,
        reporter: Reporter = SILENT,
    ) -> Written:
        """Write a row for each image to `out`, or as CSV to stdout. The `shard` (2, 4) is the second part of four."""
        if top < 1:
            raise InputError(f"--top is how many classes to give for each image, so at least 1, not {top}.")
        if top > len(self.classes):
            reporter.note(f"The model has only {len(self.classes):,} classes, so --top gives that many.")
            top = len(self.classes)
        sorter = None if sort_into is None else Sorter(sort_into, self.classes, images.locations)
        if sorter and sorter.holds_files() and not resume and shard == (1, 1):
            reporter.note(f"{sort_into} holds sorted images already. They stay, even where the label now differs.")
        job = (self.digest, images.locations, images.count, shard, min_confidence)
        extras = (top, sort_into and sort_into.resolve()) if top > 1 or sorter else ()
        images, fingerprint = images.shard(*shard), hashlib.sha256(repr(job + extras).encode()).hexdigest()
        with open_writer(out, job=fingerprint, resume=resume, overwrite=overwrite, top=top) as writer:
            remaining = iter(images)
            writer.pass_over(sample.name for sample in remaining)
            left = None if images.count is None else images.count - writer.done
            samples, again = tee(remaining)
            for record, sample in zip(reporter.track(self.records(samples), "Predicting", left), again, strict=True):
                prediction = self._prediction(record, min_confidence)
                if sorter and record.outputs:  # first, since a row that is written is not done again on resuming
                    sorter.add(sample, prediction.label)
                writer.write([(*prediction, *self._runners_up(record, top))])
        return Written(writer.rows, writer.failed)

    def _prediction(self, record: Classified, min_confidence: float = 0.0) -> Prediction:
        if record.outputs is None:
            return Prediction(record.name, None, None, None, record.error)
        best, confidence = int(record.outputs.probabilities.argmax()), float(record.outputs.confidence)
        label = self.classes[best] if confidence >= min_confidence else None
        return Prediction(record.name, label, confidence, float(record.outputs.lsd), None)

    def _runners_up(self, record: Classified, top: int) -> Iterator[Cell]:
        if record.outputs is None or top == 1:
            yield from repeat(None, 2 * (top - 1))
            return
        probabilities = record.outputs.probabilities
        for index in np.argsort(-probabilities, kind="stable")[1:top]:
            yield from (self.classes[index], float(probabilities[index]))
