"""A run's exported files, one for each model and precision, and which of them the run is served from."""

from pathlib import Path

from uda.atomic import atomic_path
from uda.errors import InputError
from uda.infer.runs.folder import EXPORTED, SOURCE_ONLY_EXPORTED

FILES = {"fp32": EXPORTED, "fp16": "model.fp16.onnx", "int8": "model.int8.onnx"}
SOURCE_ONLY_FILES = {"fp32": SOURCE_ONLY_EXPORTED, "fp16": "source-only.fp16.onnx", "int8": "source-only.int8.onnx"}
_CHOICE = "exported"
"""A text file that says what was last exported. File times would not survive a copy of the run."""
CHOICES = FILES | {f"source-only {precision}": name for precision, name in SOURCE_ONLY_FILES.items()}
EXPORT_FILES = (_CHOICE, *CHOICES.values())
"""All that exporting may add to a run folder."""


def served_file(run: Path) -> Path:
    """The file last exported into the run or, if that is gone, the fp32 one, which need not exist."""
    try:
        chosen = run / CHOICES[(run / _CHOICE).read_text().strip()]
    except (FileNotFoundError, ValueError, KeyError):
        return run / EXPORTED
    if is_source_only(chosen) and not chosen.is_file():  # the model that the user turned down must not stand in
        raise InputError(
            f"The run {run} was set back to its source-only model, but {chosen.name} is gone. "
            "Repeat `uda export --source-only`, or go back to the adapted model with `uda export`."
        )
    return chosen if chosen.is_file() else run / EXPORTED


def is_source_only(file: Path) -> bool:
    return file.name in SOURCE_ONLY_FILES.values()


def serve(file: Path) -> None:
    """Make one of a run's exported files the one that it is served from."""
    if file.name == EXPORTED:
        file.with_name(_CHOICE).unlink(missing_ok=True)
        return
    with atomic_path(file.with_name(_CHOICE)) as temporary:
        temporary.write_text(next(choice for choice, name in CHOICES.items() if name == file.name) + "\n")
