"""Writing a run's model as one ONNX file, which is checked against torch before it gets its name."""

from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ..images import InputError, Resize, RunError, open_images
from ..infer.atomic import atomic_path
from ..infer.metadata import OUTPUTS
from ..infer.pipeline import load
from ..infer.progress import SILENT, Reporter
from ..infer.runs import EXPORTED, Location, Run, is_latest, is_model_file, open_run
from ..infer.session import Session
from ..models.network import Prefix
from .conversion import to_onnx
from .frozen import probe_images
from .own import Model, OwnModel
from .trained import Trained, readout

_CHECKED_IMAGES = 16
TOLERANCE = 2e-3


@dataclass(frozen=True)
class Exported:
    path: Path
    size: int
    checked_images: int
    """How many of the run's own images were compared. If 0, none were left and test patterns were used."""
    largest_difference: float
    """Between onnxruntime's and torch's probabilities and LSD, on those images."""


class Served(nn.Module):
    """The whole network as it is exported: decoded images in; probabilities, LSD and embedding out."""

    def __init__(self, trained: Trained) -> None:
        super().__init__()
        self.backbone, self.head = Prefix(*trained.network.backbone.stages), trained.network.head
        self.epsilon = trained.epsilon

    def forward(self, images: Tensor) -> list[Tensor]:
        return readout(self.head, self.backbone(images), self.epsilon)


def export(
    model: Model | None = None, out: Location | None = None, *, precision: str = "fp32", reporter: Reporter = SILENT
) -> Exported:
    """Export the run `model`, by default the latest, to `out`, by default `model.onnx` in its folder."""
    if precision != "fp32":
        raise InputError(f"Cannot export in '{precision}': this version writes fp32 only.")
    run = None
    if not isinstance(model, OwnModel):
        if is_model_file(model):
            raise InputError(f"{model} is a file, and export takes a run folder.")
        run = open_run(model)
        if is_latest(model):
            reporter.note(f"Model: {run.folder} (the latest run)")
    path = (run.folder if run else Path()) / EXPORTED if out is None else Path(out)
    if path.is_dir() or path.suffix.lower() != ".onnx":
        raise InputError(f"Cannot export to {path}. Give --out the name of a file that ends in .onnx.")
    trained = Trained.of(model, reporter) if isinstance(model, OwnModel) else Trained.load(model)
    return write_onnx(trained, path, _run_images(run, trained.metadata.resize) if run else [], reporter)


def write_onnx(trained: Trained, path: Path, real: list[NDArray[np.uint8]], reporter: Reporter = SILENT) -> Exported:
    """Write the fp32 graph, if it agrees with torch on the `real` images or, with none, on test patterns."""
    with reporter.task("Converting to ONNX"):
        served, resize = Served(trained).eval(), trained.metadata.resize
        graph = to_onnx(served, resize.size, OUTPUTS, any_batch=True)
        onnx.helper.set_model_props(graph, trained.metadata.entries())
        content = graph.SerializeToString()
        del graph
    with reporter.task("Checking it against torch"):
        difference = _largest_difference(content, served, np.stack(real) if real else probe_images(resize.size, 4))
    if not difference <= TOLERANCE:
        raise RunError(
            f"The exported model differs from torch by {difference:.2g}, over the limit of {TOLERANCE}, "
            "so nothing was written. This backbone may not convert faithfully: try another."
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_path(path) as temporary:
        temporary.write_bytes(content)
    return Exported(path, len(content), len(real), difference)


def _run_images(run: Run, resize: Resize) -> list[NDArray[np.uint8]]:
    for role in ("target", "source"):
        with suppress(InputError, RunError):  # the run may have been moved away from its images
            local = [location for location in run.inputs(role) if Path(location).exists()]  # never the network
            images = open_images(local, labels=False, options=run.read_options)
            spread = islice(images, 0, None, min(100, max(1, (images.count or 0) // _CHECKED_IMAGES)))
            records = (load(sample, resize) for sample in islice(spread, _CHECKED_IMAGES))
            if pixels := [record.pixels for record in records if record.pixels is not None]:
                return pixels
    return []


@torch.no_grad()
def _largest_difference(content: bytes, served: Served, images: NDArray[np.uint8]) -> float:
    """Over the first image alone and the rest in batches, since the graph must take any number."""
    session = Session(content, "cpu")
    differences = [
        np.abs(ours - theirs.numpy()).max()
        for batch in np.split(images, range(1, len(images), 5))
        for ours, theirs in zip(session(batch)[:2], served(torch.from_numpy(batch)), strict=False)
    ]
    return float(np.max(differences))
