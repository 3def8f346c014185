"""A trained model as an fp32 ONNX graph, checked against torch."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from uda.adapt.data.frozen_pass import probe_images
from uda.adapt.onnx_export.conversion import to_onnx
from uda.adapt.storage.trained import Trained, readout
from uda.atomic import atomic_path
from uda.errors import RunError
from uda.images import ImageSet, Resize, cpu_count, ordered_map
from uda.infer.metadata import Metadata
from uda.infer.outputs import EXPORTED_OUTPUTS
from uda.infer.session import Session
from uda.infer.stream import Record, load
from uda.models.network import Prefix
from uda.progress import Reporter

TOLERANCE = 2e-3
_LONGEST_STRIDE = 100  # so that a huge table is not read to its end for a few images


class Served(nn.Module):
    """The whole network as it is exported: decoded images in; probabilities, LSD and embedding out."""

    def __init__(self, trained: Trained) -> None:
        super().__init__()
        self.backbone, self.head = Prefix(*trained.network.backbone.stages), trained.network.head
        self.epsilon = trained.epsilon

    def forward(self, images: Tensor) -> list[Tensor]:
        outputs = readout(self.head, self.backbone(images), self.epsilon).named()
        return [outputs[name] for name in EXPORTED_OUTPUTS]


def check_convertible(trained: Trained, reporter: Reporter) -> None:
    converted(trained, [], reporter)


def write_onnx(trained: Trained, path: Path, reporter: Reporter) -> None:
    """Write the fp32 graph, if it agrees with torch on test patterns."""
    content, _ = converted(trained, [], reporter)
    write_file(content, path)


def converted(trained: Trained, real: list[NDArray[np.uint8]], reporter: Reporter) -> tuple[bytes, float]:
    with reporter.task("Converting to ONNX"):
        served, size = Served(trained).eval(), trained.metadata.resize.size
        content = described(to_onnx(served, size, EXPORTED_OUTPUTS, portable=True), trained.metadata)
    with reporter.task("Checking it against torch"):
        difference = _largest_difference(content, served, np.stack(real) if real else probe_images(size, 4))
    if not difference <= TOLERANCE:
        raise RunError(
            f"The exported model differs from torch by {difference:.2g}, over the limit of {TOLERANCE}, "
            "so nothing was written. This backbone may not convert faithfully: try another."
        )
    return content, difference


def spread(images: ImageSet, resize: Resize, most: int) -> list[NDArray[np.uint8]]:
    """Up to `most` different images, from all over the input, since it may be sorted by class."""
    span = min(images.count or most, most * _LONGEST_STRIDE)
    wanted = set(np.linspace(0, span - 1, most).round().tolist())
    samples = (sample for place, sample in enumerate(islice(images, span)) if place in wanted)
    records: Iterator[Record[None]] = ordered_map(lambda sample: load(sample, resize), samples)
    return list({record.digest: record.pixels for record in records if record.pixels is not None}.values())


def described(graph: onnx.ModelProto, metadata: Metadata) -> bytes:
    onnx.helper.set_model_props(graph, metadata.entries())
    return bytes(graph.SerializeToString())


def write_file(content: bytes, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_path(path) as temporary:
        temporary.write_bytes(content)


@torch.no_grad()
def _largest_difference(content: bytes, served: Served, images: NDArray[np.uint8]) -> float:
    """Over the first image alone and the rest in batches, since the graph must take any number."""
    session = Session(content, "cpu", threads=cpu_count())
    differences = [
        np.abs(ours - theirs.numpy()).max()
        for batch in np.split(images, range(1, len(images), 5))
        for (name, ours), theirs in zip(session(batch).items(), served(torch.from_numpy(batch)), strict=True)
        if name != "embedding"  # its scale is the backbone's own
    ]
    return float(np.max(differences))
