"""A run's exported files, one for each precision, and which of them the run is served from."""

from pathlib import Path

from uda.atomic import atomic_path
from uda.infer.runs.folder import EXPORTED

FILES = {"fp32": EXPORTED, "fp16": "model.fp16.onnx", "int8": "model.int8.onnx"}
_CHOICE = "exported"
"""A text file that holds the precision last exported. File times would not survive a copy of the run."""
EXPORT_FILES = (_CHOICE, *FILES.values())
"""All that exporting may add to a run folder."""


def served_file(run: Path) -> Path:
    """The file last exported into the run or, if that is gone, the fp32 one, which need not exist."""
    try:
        chosen = run / FILES[(run / _CHOICE).read_text().strip()]
    except (OSError, ValueError, KeyError):
        return run / EXPORTED
    return chosen if chosen.is_file() else run / EXPORTED


def serve(run: Path, precision: str) -> None:
    if precision == "fp32":
        (run / _CHOICE).unlink(missing_ok=True)
        return
    with atomic_path(run / _CHOICE) as temporary:
        temporary.write_text(precision + "\n")
