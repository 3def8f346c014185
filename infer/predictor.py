"""Predicting with an exported model."""

import hashlib
import mmap
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, Union, cast

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from uda.errors import InputError, RunError, UnreadableImage
from uda.images import Input, ReadOptions, Sample, cpu_count, open_images, prepare
from uda.infer.classifier import Classifier
from uda.infer.metadata import Metadata
from uda.infer.output.formats import Prediction
from uda.infer.outputs import ArrayOutputs, Classified, from_graph, rows
from uda.infer.runs.exports import is_source_only, served_file
from uda.infer.runs.folder import Location, find_run, is_model_file
from uda.infer.session import Session
from uda.infer.stream import Item, Record, load, stream

if TYPE_CHECKING:
    import datasets

InMemory: TypeAlias = Image.Image | NDArray[Any]
Images: TypeAlias = Union[Location, "datasets.Dataset", InMemory, Sequence[Input], Sequence[InMemory], Sequence[Sample]]


class Predictor(Classifier):
    """An exported model, loaded once. `model` is an `.onnx` file, or a run folder that has been exported.

    On the CPU, each image gets `threads` cores. One gets through many images soonest, and more answer for one sooner.
    """

    def __init__(self, model: Location, *, device: str = "auto", threads: int = 1) -> None:
        if threads < 1:
            raise InputError(f"Each image needs at least one thread, not {threads}.")
        self.path, self._workers = Path(model), max(1, cpu_count() // threads)
        if not is_model_file(model):
            self.path = served_file(find_run(model))
            if not self.path.is_file():
                raise InputError(f"The run {model} has not been exported. Run `uda export --model {model}` first.")
        if self.path.stat().st_size >= 2**31:
            raise InputError(f"{self.path} is not a uda model: an ONNX file cannot be over 2 GB.")
        with self.path.open("rb") as file, ThreadPoolExecutor(1) as meanwhile:
            digest = meanwhile.submit(_digest, file.fileno())
            try:
                self._session = Session(self.path, device, threads=threads)
            except (InputError, RunError, OSError, MemoryError):
                raise
            except Exception as error:  # onnxruntime's errors share no base class
                raise InputError(
                    f"{self.path} is not a uda model: onnxruntime cannot load it as one self-contained ONNX file. "
                    "Give a run folder, or a file that `uda export` wrote."
                ) from error
        self.digest = digest.result()
        self.metadata = Metadata.from_entries(self._session.metadata, self.path)

    def __str__(self) -> str:
        return f"{self.path} ({self.metadata.precision}){', the source-only model' * self.source_only}"

    @property
    def source_only(self) -> bool:
        """Whether `path` is a run's file of the model from before adapting, as `uda export --source-only` writes."""
        return is_source_only(self.path)

    @property
    def provider(self) -> str:
        """The onnxruntime execution provider that runs the model."""
        return self._session.provider

    @property
    def gpu_fault(self) -> str | None:
        """Why an NVIDIA GPU that is there is not used, and what to install."""
        return self._session.gpu_fault

    def predict(self, images: Images, *, options: ReadOptions | None = None) -> list[Prediction]:
        """A prediction for each image, in order.

        `images` is any input that the commands take, a Pillow image, an array shaped (height, width[, channels]),
        a batch of such arrays, or a list of any one of these. An image in memory is named by its position.
        For files that have been read already, pass a list of `Sample(name, None, data)`.
        """
        if isinstance(images, Image.Image) or (isinstance(images, np.ndarray) and images.ndim != 4):
            images = [images]
        if isinstance(images, np.ndarray) or (
            isinstance(images, list | tuple) and all(isinstance(image, Image.Image | np.ndarray) for image in images)
        ):
            records = self._stream(enumerate(images), self._prepare)
        elif isinstance(images, list | tuple) and all(isinstance(image, Sample) for image in images):
            records = self.records(cast(Sequence[Sample], images))
        else:
            records = self.records(open_images(cast(Input, images), labels=False, options=options or ReadOptions()))
        return [self._prediction(record) for record in records]

    def records(self, samples: Iterable[Sample]) -> Iterator[Classified]:
        """Stream the graph's outputs for each image: its probabilities, its LSD and its embedding."""
        resize = self.metadata.resize
        return self._stream(samples, lambda sample: load(sample, resize))

    def _stream(self, items: Iterable[Item], loader: Callable[[Item], Classified]) -> Iterator[Classified]:
        return stream(items, loader, self._forward, on_gpu=self._session.on_gpu, workers=self._workers)

    def _forward(self, pixels: NDArray[np.uint8]) -> list[ArrayOutputs]:
        return rows(from_graph(self._session(pixels)))

    def _prepare(self, numbered: tuple[int, InMemory]) -> Classified:
        position, image = numbered
        try:
            return Record(str(position), None, pixels=prepare(image, self.metadata.resize))
        except UnreadableImage as error:
            return Record(str(position), None, error=str(error))


def _digest(file: int) -> str:
    """In one call, which needs no turn at the GIL while onnxruntime holds it."""
    with mmap.mmap(file, 0, access=mmap.ACCESS_READ) as content:
        return hashlib.sha256(content).hexdigest()
