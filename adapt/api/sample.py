"""`sample`: images for a person to label, in a manifest that `evaluate` and `adapt` read. Random ones need no torch."""

import shlex
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from shutil import rmtree
from tempfile import TemporaryDirectory
from typing import Literal, NamedTuple, get_args

import numpy as np

from uda.adapt.api.defaults import Inputs, find_model, unlabelled
from uda.adapt.labelling import sheet
from uda.adapt.pipeline.command_line import class_mix_flag, input_flags, reading_flags
from uda.adapt.storage.record import Run, open_run
from uda.errors import InputError, UnreadableImage
from uda.images import ImageSet, ReadOptions, Resize, Sample, check_readable, decode, open_images
from uda.infer.predictor import Predictor
from uda.infer.runs.folder import Location, nearby
from uda.progress import SILENT, Reporter
from uda.text import printable

Pick = Literal["random", "informative"]
MOST_INFORMATIVE = 1000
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
    target: list[str]
    """The inputs that the images came from."""
    command: str
    """What to run once the labels are filled in."""


class _Drawn(NamedTuple):
    turn: int
    position: int
    image: Sample
    data: bytes


def sample(
    inputs: Inputs | None = None,
    model: Location | None = None,
    out: Location = "sample.csv",
    *,
    count: int = 100,
    pick: Pick = "random",
    seed: int = 0,
    options: ReadOptions | None = None,
    reporter: Reporter = SILENT,
) -> Sampled:
    """Write `count` images to the new file `out`, each with an empty label. The default is the run's target.

    Random rows are in random order, so the first few are a fair sample too, and a larger `count` only adds rows.
    Informative rows come best first, and leave out the images that the model was taught.
    """
    path = Path(out)
    folder, listing = sheet.images_folder(path), path.parent / f"{path.stem}-classes.txt"
    check_pick(pick, count, seed)
    sheet.check_name(path)
    if path.exists():
        raise _in_the_way(path)
    try:
        found = find_model(model, reporter)
    except InputError:
        if model is not None or inputs is None or pick == "informative":
            raise
        found = None  # the latest run would only have given the class names
    classes = _classes(found) if found else []
    images = unlabelled(inputs, [found] if found else [], options, reporter)

    files: dict[int, str] = {}
    skipped: list[tuple[str, str]] = []
    copied, long = False, len(classes) > _LISTED_CLASSES
    drawn = _at_random(images, count, seed, skipped, reporter)
    if found and pick == "informative":
        drawn = _informative(found, images, count, seed, skipped, reporter)
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with ExitStack() as undo:
            for turn, position, image, data in drawn:
                if (file := sheet.own_file(image)) is None:
                    if not copied:
                        folder.mkdir()
                        copied = bool(undo.callback(rmtree, folder))
                    file = sheet.write_image(folder, f"row-{position}", data)
                files[turn] = file
            if long:
                _create(listing, sheet.marked("".join(f"{printable(name)}\n" for name in classes).encode()), undo)
            _create(path, sheet.blank(files[turn] for turn in sorted(files)), undo)
            undo.pop_all()
    except FileExistsError as error:
        raise _in_the_way(Path(error.filename)) from error
    target = list(map(nearby, images.locations))
    words = ["evaluate", str(path), *(["--model", str(found)] if found else [])]
    if found and pick == "informative":
        words = _teaching(found, images, path, options)
    written = listing if long else None, folder if copied else None
    return Sampled(path, len(files), found, classes, *written, skipped, target, shlex.join(["uda", *words]))


def remaining_source(run: Run) -> list[str]:
    """The run's source, or nothing if it had none, or that is on another machine by now."""
    try:
        return open_images(run.record.inputs.source, labels=True, options=run.record.inputs.options).locations
    except InputError:
        return []


def _teaching(model: Path, images: ImageSet, labels: Path, options: ReadOptions | None) -> list[str]:
    """The `adapt` command that learns these labels, and keeps what the run knew about the same target."""
    words, reading = [*input_flags(target=images.locations), "--labels", str(labels)], options or ReadOptions()
    if model.is_file() or (run := open_run(model)).of_modules:
        return ["adapt", "--source", "SOURCE", *words, *reading_flags(reading)]
    if (inputs := run.record.inputs).target == images.locations and reading in (ReadOptions(), inputs.options):
        reading = inputs.options
        words += [*input_flags(source=remaining_source(run)), *class_mix_flag(inputs.class_mix)]
    return ["adapt", "--model", str(model), *words, *reading_flags(reading)]


def check_pick(pick: Pick, count: int, seed: int = 0) -> None:
    if pick not in get_args(Pick):
        raise InputError(f"Images are picked as 'random' or 'informative', not {pick!r}.")
    if count < 1 or seed < 0:
        raise InputError(f"The count must be 1 or more and the seed 0 or more, not {count} and {seed}.")
    if pick == "informative" and count > MOST_INFORMATIVE:
        raise InputError(
            f"Up to {MOST_INFORMATIVE:,} informative images are picked at once, not {count:,}. Take turns."
        )


def _at_random(
    images: ImageSet, count: int, seed: int, skipped: list[tuple[str, str]], reporter: Reporter
) -> Iterator[_Drawn]:
    """The first `count` readable images of a shuffle, in the input's order."""
    total = sum(1 for _ in images) if images.count is None else images.count
    shuffled, read = enumerate(np.random.default_rng(seed).permutation(total)), 0
    with reporter.task("Drawing the sample", count) as advance:
        while turns := {int(position): turn for turn, position in islice(shuffled, count - read)}:
            for position, chosen in enumerate(islice(images, max(turns) + 1)):
                if position in turns:
                    try:
                        decode(data := chosen.read(), Resize(1))
                    except UnreadableImage as error:
                        skipped.append((chosen.name, str(error)))
                        continue
                    read += 1
                    advance(1)
                    yield _Drawn(turns[position], position, chosen, data)
            if len(skipped) > max(read, 20):  # a few may be bad luck
                break
    if read < count:
        check_readable(read, skipped, "the sample")


def _informative(
    model: Path, images: ImageSet, count: int, seed: int, skipped: list[tuple[str, str]], reporter: Reporter
) -> Iterator[_Drawn]:
    from uda.adapt.labelling.pool import Pool

    with TemporaryDirectory() as spool:
        pool = Pool(model, images, Path(spool), reporter)
        skipped += pool.skipped
        if not (picked := pool.pick(count, seed=seed)):
            raise InputError(f"{model} was taught every one of these images, so none is left to label.")
        for turn, offer in enumerate(pool.offers[digest] for digest in picked):
            yield _Drawn(turn, offer.position, offer.original, offer.image.read())


def _classes(model: Path) -> list[str]:
    return Predictor(model, device="cpu").classes if model.is_file() else open_run(model).record.classes


def _create(path: Path, data: bytes, undo: ExitStack) -> None:
    with path.open("xb") as file:
        undo.callback(path.unlink)
        file.write(data)


def _in_the_way(path: Path) -> InputError:
    return InputError(f"{path} already exists, and is never replaced: it may hold your labels. Choose another --out.")
