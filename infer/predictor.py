"""Predicting with an exported model."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, Union, cast

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ..images import ImageSet, Input, InputError, ReadOptions, RunError, Sample, UnreadableImage, open_images, prepare
from .metadata import Metadata
from .pipeline import Record, load, stream
from .progress import SILENT, Reporter
from .runs import EXPORTED, Location, is_model_file, open_run
from .session import Session
from .writers import Prediction, open_writer

if TYPE_CHECKING:
    import datasets

InMemory: TypeAlias = Image.Image | NDArray[Any]
Images: TypeAlias = Union[Location, "datasets.Dataset", InMemory, Sequence[Input], Sequence[InMemory]]


class Written(NamedTuple):
    rows: int
    failed: int
    """How many of the rows are for images that could not be read."""


class Predictor:
    """An exported model, loaded once. `model` is an `.onnx` file, or a run folder that has been exported."""

    def __init__(self, model: Location, *, device: str = "auto") -> None:
        self.path = Path(model)
        if not is_model_file(model):
            self.path = open_run(model).folder / EXPORTED
            if not self.path.is_file():
                raise InputError(f"The run {model} has not been exported. Run `uda export --model {model}` first.")
        if self.path.stat().st_size >= 2**31:
            raise InputError(f"{self.path} is not a uda model: an ONNX file cannot be over 2 GB.")
        content = self.path.read_bytes()
        try:
            self._session = Session(content, device)
        except (InputError, RunError):
            raise
        except Exception as error:  # onnxruntime's errors share no base class
            raise InputError(
                f"{self.path} is not a uda model: onnxruntime cannot load it as one self-contained ONNX file. "
                "Give a run folder, or a file that `uda export` wrote."
            ) from error
        self.metadata = Metadata.from_entries(self._session.metadata, self.path)

    @property
    def classes(self) -> list[str]:
        return self.metadata.classes

    @property
    def provider(self) -> str:
        """The onnxruntime execution provider that runs the model."""
        return self._session.provider

    def predict(self, images: Images, *, options: ReadOptions | None = None) -> list[Prediction]:
        """A prediction for each image, in order.

        `images` is any input that the commands take, a Pillow image, an array shaped (height, width[, channels]),
        a batch of such arrays, or a list of any one of these. An image in memory is named by its position.
        """
        if isinstance(images, Image.Image) or (isinstance(images, np.ndarray) and images.ndim != 4):
            images = [images]
        if isinstance(images, np.ndarray) or (
            isinstance(images, list | tuple) and all(isinstance(image, Image.Image | np.ndarray) for image in images)
        ):
            records = stream(enumerate(images), self._prepare, self._session, on_gpu=self._session.on_gpu)
        else:
            records = self.records(open_images(cast(Input, images), labels=False, options=options or ReadOptions()))
        return [self._prediction(record) for record in records]

    def records(self, samples: Iterable[Sample]) -> Iterator[Record]:
        """Stream the graph's outputs for each image: its probabilities, its LSD and its embedding."""
        resize = self.metadata.resize
        return stream(samples, lambda sample: load(sample, resize), self._session, on_gpu=self._session.on_gpu)

    def write(
        self,
        images: ImageSet,
        out: Path | None,
        *,
        resume: bool = False,
        min_confidence: float = 0.0,
        reporter: Reporter = SILENT,
    ) -> Written:
        """Write a row for each image to `out`, or as CSV to stdout."""
        job = self._job(images, min_confidence) if out else ""
        with open_writer(out, job=job, resume=resume) as writer:
            left = None if images.count is None else images.count - writer.done
            for record in reporter.track(self.records(islice(images, writer.done, None)), "Predicting", left):
                writer.write([self._prediction(record, min_confidence)])
        return Written(writer.rows, writer.failed)

    def _job(self, images: ImageSet, min_confidence: float) -> str:
        """Changes with the model and with the list of images, so that rows from another job are never resumed."""
        with self.path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256")
        digest.update(repr((images.locations, images.count, min_confidence)).encode())
        for sample in images if images.count is not None and all(map(os.path.exists, images.locations)) else ():
            digest.update(os.fsencode(sample.name) + b"\0")
        return digest.hexdigest()

    def _prepare(self, numbered: tuple[int, InMemory]) -> Record:
        position, image = numbered
        try:
            return Record(str(position), None, pixels=prepare(image, self.metadata.resize))
        except UnreadableImage as error:
            return Record(str(position), None, error=str(error))

    def _prediction(self, record: Record, min_confidence: float = 0.0) -> Prediction:
        if record.error is not None:
            return Prediction(record.name, None, None, None, record.error)
        probabilities, lsd, *_ = record.outputs
        best = int(probabilities.argmax())
        confidence = float(probabilities[best])
        label = self.classes[best] if confidence >= min_confidence else None
        return Prediction(record.name, label, confidence, float(lsd), None)
