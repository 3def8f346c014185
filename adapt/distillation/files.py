"""A student's ONNX files, which are made at once: one that does not hold in int8 is not kept."""

from dataclasses import dataclass, replace
from pathlib import Path

import onnx

from uda.adapt.distillation.timing import Runnable, speedup
from uda.adapt.onnx_export.reduced_precision import MOST_IMAGES, narrow
from uda.adapt.storage.onnx_file import converted, described, spread
from uda.adapt.storage.trained import Trained
from uda.errors import RunError
from uda.images import ImageSet
from uda.infer.runs.exports import FILES, serve
from uda.infer.session import Session
from uda.progress import Reporter
from uda.replacing import sealed_path

_CHECKED_IMAGES = 8
_WORTH_ROUNDING = 1.2  # how much faster int8 must be to be the file that the run is served from


@dataclass(frozen=True)
class Files:
    graphs: dict[str, bytes]
    """By precision."""
    served: str
    speedup: float
    """Of the `served` one over the teacher."""

    @classmethod
    def of(cls, trained: Trained, images: ImageSet, teacher: Runnable, reporter: Reporter) -> "Files":
        """Checked as `export` checks them, and on the same images."""
        metadata = trained.metadata
        real = spread(images, metadata.resize, MOST_IMAGES)
        graphs = {"fp32": converted(trained, real[:_CHECKED_IMAGES], reporter)[0]}
        try:
            content, _ = narrow(graphs["fp32"], "int8", real, reporter)
            graphs["int8"] = described(onnx.load_from_string(content), replace(metadata, precision="int8"))
        except RunError:
            reporter.note("It does not keep its answers in int8.")
        loaded = {name: Runnable(Session(graph, "cpu"), metadata.resize.size) for name, graph in graphs.items()}
        served = "int8" if "int8" in loaded and speedup(loaded["fp32"], loaded["int8"]) > _WORTH_ROUNDING else "fp32"
        return cls(graphs, served, speedup(teacher, loaded[served]))

    @property
    def holds_in_int8(self) -> bool:
        return "int8" in self.graphs

    def save(self, folder: Path) -> None:
        for precision, graph in self.graphs.items():
            with sealed_path(folder / FILES[precision], overwrite=True) as temporary:
                temporary.write_bytes(graph)
        serve(folder / FILES[self.served])
