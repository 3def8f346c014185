"""Files that Pillow would refuse or cut down to 8 bits: deep colour, and deep, planar or many-band TIFF."""

import functools
import io
import logging
import re
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

if TYPE_CHECKING:
    import tifffile

Alpha: TypeAlias = Literal["straight", "premultiplied"] | None

_TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_CODESTREAM = b"\xff\x4f\xff\x51"
_GAP = rb"(?:\s|#[^\n]*\n)+"
_COLOUR_PPM = re.compile(rb"P6" + 3 * (_GAP + rb"(\d{1,9})") + rb"\s")
_FEW_BANDS = 16


@dataclass(frozen=True)
class Raster:
    """What a file's header says. `read` gives (height, width, bands) values, the last band being any opacity."""

    format: str
    size: tuple[int, int]
    stored_bytes: int
    read: Callable[[], NDArray[Any]]
    alpha: Alpha = None
    orientation: int = 1
    was_left_to_pillow: bool = False
    """By release 0.1.0, whose models must go on seeing what they saw."""


def open_raster(data: bytes) -> Raster | None:
    """None for a file that Pillow reads in full. Raises errors of any type on damaged data."""
    if data.startswith(b"\x89PNG"):
        return _png(data) if data[24:26] in (b"\x10\x02", b"\x10\x04", b"\x10\x06") else None
    if data.startswith(_TIFF):
        return _tiff(data)
    if data.startswith((b"\0\0\0\x0cjP  ", _CODESTREAM)):
        return _jpeg_2000(data)
    return _ppm(data) if data.startswith(b"P6") else None


def orientation(exif: Callable[[], Image.Exif]) -> int:
    try:
        return int(exif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # broken EXIF must not cost a good picture
        return 1


def _png(data: bytes) -> Raster:
    header = Image.open(io.BytesIO(data), formats=["PNG"])
    turn = orientation(lambda: Image.Image.getexif(header))  # PNG's own method would decode the whole picture
    alpha: Alpha = "straight" if header.has_transparency_data else None
    stored = 8 * header.width * header.height
    return Raster("PNG", header.size, stored, lambda: _codecs().png_decode(data), alpha, turn, data[25] == 4)


def _jpeg_2000(data: bytes) -> Raster | None:
    right, bottom, left, top, bands, depth = struct.unpack_from(">4I16xHB", data, data.index(_CODESTREAM) + 8)
    if depth < 8 and bands <= 4:  # stored less one, with the top bit for a sign
        return None
    width, height = right - left, bottom - top
    alpha: Alpha = "straight" if bands in (2, 4) and b"cdef" in data[:1000] else None
    return Raster(
        "JPEG2000",
        (width, height),
        4 * bands * width * height,
        lambda: _codecs().jpeg2k_decode(data, planar=False),
        alpha,
    )


def _ppm(data: bytes) -> Raster | None:
    header = _COLOUR_PPM.match(data[:1000])
    if not header or int(header[3]) < 256:
        return None
    width, height, start = int(header[1]), int(header[2]), header.end()

    def read() -> NDArray[Any]:
        return np.frombuffer(data, ">u2", 3 * width * height, start).reshape(height, width, 3)

    return Raster("PPM", (width, height), 6 * width * height, read, was_left_to_pillow=True)


def _tiff(data: bytes) -> Raster | None:
    from tifffile import EXTRASAMPLE, PHOTOMETRIC, TiffFile

    _silence_libraries()
    try:
        file = TiffFile(io.BytesIO(data), _multifile=False)  # an OME header can name other files to open
        page = file.pages.first
    except Exception:  # Pillow may still read it, or else names the fault
        return None
    grey = page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
    if not (grey or page.photometric == PHOTOMETRIC.RGB) or page.dtype is None:
        return None
    part, axes = _bands_of(file) if page.samplesperpixel == 1 else (page, page.axes)
    shallow = page.dtype.kind in "bu" and page.bitspersample <= 8
    first_extra = page.extrasamples[0] if page.extrasamples else EXTRASAMPLE.UNSPECIFIED
    colours = page.samplesperpixel - len(page.extrasamples)
    plain = page.samplesperpixel == 1 or (page.planarconfig == 1 and page.samplesperpixel <= (1 if grey else 4))
    if shallow and plain and part is page:
        return None
    alpha: Alpha = None
    if first_extra in (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA) and page.samplesperpixel > colours:
        alpha = "premultiplied" if first_extra == EXTRASAMPLE.ASSOCALPHA else "straight"

    def read() -> NDArray[Any]:
        if max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))) > len(data):
            raise ValueError("image file is truncated")
        values = part.asarray(maxworkers=1)[tuple(slice(None) if axis in "YXS" else 0 for axis in axes)]
        values = np.moveaxis(values, 0, -1) if re.sub("[^YXS]", "", axes) == "SYX" else np.atleast_3d(values)
        values = values[..., : colours + 1] if alpha else values[..., :3]
        if page.photometric == PHOTOMETRIC.MINISWHITE:
            values[..., 0] = (2**page.bitspersample - 1 if values.dtype.kind == "u" else 0) - values[..., 0]
        return values

    size = part.shape[axes.index("X")], part.shape[axes.index("Y")]
    turn = int(page.tags.valueof("Orientation", 1))
    return Raster("TIFF", size, part.nbytes, read, alpha, turn, grey or shallow)


def _bands_of(file: "tifffile.TiffFile") -> tuple["tifffile.TiffPage | tifffile.TiffPageSeries", str]:
    """The part that holds the first picture, and its axes, with `S` for bands. Microscopes keep a band to a page."""
    page = file.pages.first
    if file.is_ome or file.is_imagej or file.is_shaped:
        series = file.series[0]
        if "C" in series.axes:
            return series, series.axes.replace("C", "S")
        # Given a (height, width, bands) array and no more, tifffile writes each row as a page.
        if series.axes == "QYX" and _ends_in_bands(*series.shape):
            return series, "YXS"
    return page, page.axes


def _ends_in_bands(first: int, second: int, third: int) -> bool:
    """Or else it is a stack of pictures. Of many bands and two sides, the sides are the more alike."""
    if third < min(first, second):
        return third <= _FEW_BANDS or abs(first - second) < second - third
    return first == second != third


def _codecs() -> Any:
    import imagecodecs

    _silence_libraries()
    return imagecodecs


@functools.cache
def _silence_libraries() -> None:
    """Their warnings name no file, and concern images that are read all the same."""
    for name in ("tifffile", "imagecodecs"):
        logging.getLogger(name).addHandler(logging.NullHandler())
