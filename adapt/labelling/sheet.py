"""The CSV file of images and their labels that `sample` and `label` write. It is an ordinary manifest."""

import codecs
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

from uda.atomic import atomic_path, locked
from uda.errors import InputError
from uda.images import Sample, open_images, usual_suffix
from uda.infer.output.formats import csv_cell
from uda.text import listed, printable

_HEADER = b"file,label"


def check_name(path: Path) -> None:
    if path.suffix.lower() != ".csv" or not _fits_a_cell(path.name):
        raise InputError(f"Cannot write the labels to {path}. Give --out a plain file name that ends in .csv.")


def check_label(label: str) -> None:
    if not (label and _fits_a_cell(label)):
        raise InputError(f"A CSV file cannot hold the name {listed([label])} as it is. Rename that class.")


def images_folder(sheet: Path) -> Path:
    """Where the images go that have no file of their own."""
    return sheet.parent / f"{sheet.stem}-images"


def own_file(image: Sample) -> str | None:
    """Its absolute path, which holds wherever the sheet is saved. None if it has none that a cell can hold."""
    file = image.content
    return file if isinstance(file, str) and _fits_a_cell(file) else None


def write_image(folder: Path, stem: str, data: bytes) -> str:
    """Returns its cell. The dataset's own name for an image is not used, since it may give the label away."""
    file = folder.absolute() / f"{stem}.{usual_suffix(data)}"
    with atomic_path(file, durable=False) as temporary:
        temporary.write_bytes(data)
    return str(file) if _fits_a_cell(str(file)) else f"./{folder.name}/{file.name}"


def blank(files: Iterable[str]) -> bytes:
    return marked(_HEADER + b"\n" + b"".join(_row(file, "") for file in files))


def marked(text: bytes) -> bytes:
    """Excel reads UTF-8 only after a byte order mark, which many scripts trip over, so it is there only if needed."""
    return text if text.isascii() else codecs.BOM_UTF8 + text.removeprefix(codecs.BOM_UTF8)


class Sheet:
    """A sheet that answers are added to. Rows that were there, or that others add meanwhile, stay as they are."""

    def __init__(self, path: Path) -> None:
        check_name(path)
        self.path = path
        lines = self._read().removeprefix(codecs.BOM_UTF8).splitlines()
        if lines[0] != _HEADER:
            raise InputError(
                f"{path} exists, and its first line is not '{_HEADER.decode()}', so no answers can be added to it. "
                "Choose another --out."
            )
        labelled = any(line.strip() and not line.endswith(b",") for line in lines[1:])
        self.earlier = list(open_images(path, labels=True)) if labelled else []
        """The labelled rows that it had when it was opened."""
        path.parent.mkdir(parents=True, exist_ok=True)

    def add(self, file: str, label: str) -> None:
        check_label(label)
        self._change(lambda text: text + b"\n" * (not text.endswith(b"\n")) + _row(file, label))

    def remove(self, file: str, label: str) -> None:
        """Take back a row that `add` wrote, and any copies of it."""

        def without(text: bytes) -> bytes:
            lines, row = text.splitlines(keepends=True), _row(file, label).rstrip(b"\n")
            kept = [line for line in lines if line.rstrip(b"\r\n") != row]
            if kept == lines:
                raise InputError(f"{self.path} has been edited since that answer. Change the answer there.")
            return b"".join(kept)

        self._change(without)

    def _read(self) -> bytes:
        return (self.path.read_bytes() if self.path.exists() else b"") or blank([])

    def _change(self, change: Callable[[bytes], bytes]) -> None:
        path = self.path.resolve()
        with locked(path.parent), atomic_path(path) as temporary:
            temporary.write_bytes(marked(change(self._read())))
            if path.exists():
                shutil.copymode(path, temporary)


def _row(file: str, label: str) -> bytes:
    return f"{csv_cell(file)},{csv_cell(label)}\n".encode()


def _fits_a_cell(path: str) -> bool:
    return path == printable(path).strip()
