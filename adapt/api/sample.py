"""`sample`: random images for a person to label, in a manifest that `evaluate` reads. It needs no torch."""

import csv
import io
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from shutil import rmtree

import numpy as np

from uda.adapt.api.defaults import Inputs, find_model, unlabelled
from uda.adapt.storage.record import open_run
from uda.errors import InputError, UnreadableImage
from uda.images import ImageSet, ReadOptions, Resize, Sample, check_readable, decode, usual_suffix
from uda.infer.predictor import Predictor
from uda.infer.runs.folder import Location
from uda.progress import SILENT, Reporter
from uda.text import printable

_LISTED_CLASSES = 50


@dataclass(frozen=True)
class Sampled:
    path: Path
    count: int
    model: Path | None
    classes: list[str]
    """The names to label with. Empty if there is no model to take them from."""
    classes_file: Path | None
    """Lists them, where they are too many for a terminal."""
    images_folder: Path | None
    """Holds the images that have no file of their own."""
    skipped: list[tuple[str, str]]
    """Images that were drawn but cannot be read. Others took their places."""


def sample(
    inputs: Inputs | None = None,
    model: Location | None = None,
    out: Location = "sample.csv",
    *,
    count: int = 100,
    seed: int = 0,
    options: ReadOptions | None = None,
    reporter: Reporter = SILENT,
) -> Sampled:
    """Write `count` random images to the new file `out`, each with an empty label. The default is the run's target.

    The rows are in random order, so the first few are a fair sample too, and a larger `count` only adds rows.
    """
    path = Path(out)
    folder, listing = (path.parent / f"{path.stem}-{ending}" for ending in ("images", "classes.txt"))
    if count < 1 or seed < 0:
        raise InputError(f"The count must be 1 or more and the seed 0 or more, not {count} and {seed}.")
    if path.suffix.lower() != ".csv" or not _fits_a_cell(path.name):
        raise InputError(f"Cannot write the sample to {path}. Give --out a plain file name that ends in .csv.")
    if path.exists():
        raise _in_the_way(path)
    try:
        found = find_model(model, reporter)
    except InputError:
        if model is not None or inputs is None:
            raise
        found = None  # the latest run would only have given the class names
    classes = _classes(found) if found else []
    images = unlabelled(inputs, [found] if found else [], options, reporter)

    files: dict[int, str] = {}
    skipped: list[tuple[str, str]] = []
    copied, long = False, len(classes) > _LISTED_CLASSES
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with ExitStack() as undo, reporter.task("Drawing the sample", count) as advance:
            for turn, position, chosen, data in _draw(images, count, seed, skipped):
                if (file := _own_file(chosen)) is None:
                    if not copied:
                        folder.mkdir()
                        copied = bool(undo.callback(rmtree, folder))
                    file = _write_image(folder, position, data)
                files[turn] = file
                advance(1)
            if long:
                _create(listing, "".join(f"{printable(name)}\n" for name in classes), undo)
            _create(path, _manifest([files[turn] for turn in sorted(files)]), undo)
            undo.pop_all()
    except FileExistsError as error:
        raise _in_the_way(Path(error.filename)) from error
    return Sampled(path, len(files), found, classes, listing if long else None, folder if copied else None, skipped)


def _draw(
    images: ImageSet, count: int, seed: int, skipped: list[tuple[str, str]]
) -> Iterator[tuple[int, int, Sample, bytes]]:
    """The first `count` readable images of a shuffle, in the input's order: each with its turn, position and bytes."""
    total = sum(1 for _ in images) if images.count is None else images.count
    shuffled, read = enumerate(np.random.default_rng(seed).permutation(total)), 0
    while turns := {int(position): turn for turn, position in islice(shuffled, count - read)}:
        for position, chosen in enumerate(islice(images, max(turns) + 1)):
            if position in turns:
                try:
                    decode(data := chosen.read(), Resize(1))
                except UnreadableImage as error:
                    skipped.append((chosen.name, str(error)))
                    continue
                read += 1
                yield turns[position], position, chosen, data
        if len(skipped) > max(read, 20):  # a few may be bad luck
            break
    if read < count:
        check_readable(read, skipped, "the sample")


def _classes(model: Path) -> list[str]:
    return Predictor(model, device="cpu").classes if model.is_file() else open_run(model).record.classes


def _own_file(chosen: Sample) -> str | None:
    """Its absolute path, which holds wherever the manifest is saved. None if it has none that a cell can hold."""
    file = chosen.content
    return file if isinstance(file, str) and _fits_a_cell(file) else None


def _fits_a_cell(path: str) -> bool:
    return path == printable(path).strip()


def _write_image(folder: Path, position: int, data: bytes) -> str:
    """Named by its row in the input, since a dataset's own name for an image may give its label away."""
    file = folder.absolute() / f"row-{position}.{usual_suffix(data)}"
    file.write_bytes(data)
    return str(file) if _fits_a_cell(str(file)) else f"./{folder.name}/{file.name}"


def _manifest(files: list[str]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([("file", "label"), *((file, "") for file in files)])
    return text.getvalue()


def _create(path: Path, text: str, undo: ExitStack) -> None:
    # Excel reads UTF-8 only after a byte order mark, which many scripts trip over, so it is there only if needed.
    with path.open("x", encoding="utf-8" if text.isascii() else "utf-8-sig", newline="") as file:
        undo.callback(path.unlink)
        file.write(text)


def _in_the_way(path: Path) -> InputError:
    return InputError(f"{path} already exists, and is never replaced: it may hold your labels. Choose another --out.")
