"""A run as a classifier with nothing exported. Only images that the run has not answered for need torch."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from uda.errors import RunError
from uda.images import Sample, ordered_map
from uda.infer.classifier import Classifier
from uda.infer.metrics.paired import BeforeAndAfter, Paired
from uda.infer.outputs import ArrayOutputs, Classified
from uda.infer.runs.answers import Answers, load_answers, model_digest
from uda.infer.stream import DIGEST_BYTES, load
from uda.progress import Reporter

if TYPE_CHECKING:
    from uda.adapt.storage.trained import Trained

Compute = Callable[[Iterable[Sample]], Iterator[Paired]]


class RunClassifier(Classifier):
    def __init__(self, run: Path, device: str, reporter: Reporter) -> None:
        if device not in ("auto", "cpu"):  # one that is missing is an error even if no image turns out to need it
            from uda.adapt.hardware.devices import pick_device

            pick_device(device)
        self._run, self._device, self._reporter = run, device, reporter
        self.digest = model_digest(run)
        self._answers = load_answers(run, self.digest)
        self.metadata = (self._answers or self._trained).metadata

    def __str__(self) -> str:
        return f"{self._run} (its own network and cached features)"

    def records(self, samples: Iterable[Sample]) -> Iterator[Classified]:
        return (record for record, _ in _answered(samples, self._answers, partial(self._compute, compared=False)))

    def paired(self, samples: Iterable[Sample]) -> Iterator[Paired]:
        """Each record with its classes before and after adapting. The run must hold a source-only model."""
        answers = self._answers if self._answers and self._answers.source_only is not None else None
        return _answered(samples, answers, partial(self._compute, compared=True))

    def _compute(self, samples: Iterable[Sample], *, compared: bool) -> Iterator[Paired]:
        from uda.adapt.hardware.devices import pick_device
        from uda.adapt.storage.answering import answer
        from uda.adapt.storage.trained import Trained

        source_only = Trained.load(self._run, source_only=True).network.tail() if compared else None
        return answer(samples, self._trained, source_only, pick_device(self._device, self._reporter), self._reporter)

    @cached_property
    def _trained(self) -> "Trained":
        from uda.adapt.storage.trained import Trained

        trained = Trained.load(self._run)
        if model_digest(self._run) != self.digest:
            raise RunError(f"The run {self._run} was replaced while it was in use. Repeat the command.")
        return trained


def _answered(samples: Iterable[Sample], answers: Answers | None, compute: Compute) -> Iterator[Paired]:
    """From the first image that has no stored answer, all go to `compute`. Stored answers still come first."""
    if answers is None:
        yield from compute(samples)
        return
    remaining, waiting = iter(samples), deque[Sample]()

    def noted() -> Iterator[Sample]:
        for sample in remaining:
            waiting.append(sample)
            yield sample

    def stored(record: Classified, both: BeforeAndAfter | None = None) -> Paired:
        if (outputs := answers.outputs_for(record.digest)) is None:
            return record, both
        record.outputs, before = outputs, answers.source_only
        after = int(outputs.probabilities.argmax())
        return record, None if before is None else BeforeAndAfter(int(before[answers.rows[record.digest]]), after)

    def known(key: bytes) -> ArrayOutputs | None:
        return answers.outputs_for(key[:DIGEST_BYTES])

    resize = answers.metadata.resize
    with closing(ordered_map(lambda sample: load(sample, resize, known=known), noted())) as records:
        for record in records:
            if record.pixels is not None:
                break
            waiting.popleft()
            yield stored(record)
    if waiting:
        yield from (stored(*paired) for paired in compute(chain(waiting, remaining)))
