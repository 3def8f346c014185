"""From the bytes of an image file, or an image in memory, to the square of RGB pixels that a network takes."""

import functools
import io
import re
import threading
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from uda.errors import UnreadableImage
from uda.images.depth import eight_bits
from uda.images.resize import Resize

DECODER_VERSION = 1  # part of cache keys: raise it whenever some file would give other pixels
MAX_PIXELS = 175_000_000  # just under the point at which Pillow itself refuses
BACKGROUND = (255, 255, 255)

_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "BMP", "GIF", "PPM", "TIFF")
_USUAL = {b"\xff\xd8\xff": "JPEG", b"\x89PNG": "PNG"}
_TOO_LARGE = f"larger than the limit of {MAX_PIXELS // 10**6} megapixels"
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# Huge images take turns, so that peak memory does not grow with the number of threads.
_HUGE_PIXELS = 25_000_000
_HUGE_TURN = threading.Lock()


def decode(data: bytes, resize: Resize, *, vary_background: bool = False) -> NDArray[np.uint8]:
    """The (size, size, 3) pixels of an image file, or `UnreadableImage`. Safe to call from many threads.

    Transparent parts are white, or with `vary_background` a colour that depends only on the visible pixels.
    """
    with _opened(data) as image:
        if resize.draft:
            image.draft(None, (resize.draft_side, resize.draft_side))
        with _HUGE_TURN if image.width * image.height > _HUGE_PIXELS else nullcontext():
            return _square(_load(image, data), resize, vary_background)


def dimensions(data: bytes) -> tuple[int, int]:
    """The stored width and height of an image file, from its header alone, or `UnreadableImage`."""
    with _opened(data) as image:
        return image.size


def may_be_transparent(data: bytes) -> bool:
    """Whether `vary_background` could change an image file's pixels, from its header alone."""
    with _opened(data) as image:
        return image.has_transparency_data


@contextmanager
def _opened(data: bytes) -> Iterator[ImageFile.ImageFile]:
    if not data:
        raise UnreadableImage("empty file")
    _set_up_pillow()
    formats = next(((name,) for start, name in _USUAL.items() if data.startswith(start)), None) or _all_formats()
    try:
        image = Image.open(io.BytesIO(data), formats=formats)
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        yield image
    except UnidentifiedImageError:
        raise UnreadableImage("not an image in a supported format") from None
    except Image.DecompressionBombError:
        raise UnreadableImage(_TOO_LARGE) from None
    except MemoryError:
        raise  # the machine's fault, not the file's: skipping the image would change the result silently
    except Exception as error:  # Pillow's parsers raise errors of almost any type on damaged data
        raise UnreadableImage(f"damaged image: {error}") from error


def prepare(image: Image.Image | NDArray[Any], resize: Resize) -> NDArray[np.uint8]:
    """What `decode` gives, for a Pillow image or a (height, width[, channels]) array, which is left unchanged."""
    if isinstance(image, np.ndarray):
        if image.ndim not in (2, 3) or not image.size or image[0, 0].size > 4 or image.dtype.kind not in "buif":
            raise UnreadableImage(
                f"an array of {image.dtype} with shape {image.shape} is not an image: "
                "pass numbers shaped (height, width) or (height, width, channels), with 1 to 4 channels"
            )
        image = _from_array(image)
    if not isinstance(image, Image.Image):
        raise UnreadableImage(f"a {type(image).__name__} is not an image: pass a Pillow image or a NumPy array")
    if not 0 < image.width * image.height <= MAX_PIXELS:
        raise UnreadableImage(_TOO_LARGE if all(image.size) else "image with no pixels")
    try:
        image.load()
        return _square(image, resize, vary_background=False)
    except (OSError, SyntaxError, ValueError) as error:
        raise UnreadableImage(f"damaged image: {error}") from error


@functools.cache
def _set_up_pillow() -> None:
    """Done at the first image and not on import, because it is slow and Pillow has only process-wide settings."""
    from PIL import PngImagePlugin

    PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, PngImagePlugin.MAX_TEXT_MEMORY)
    # These name no file, and concern images that are read correctly all the same.
    warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
    warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.(Tiff|Jpeg)ImagePlugin")


@functools.cache
def _all_formats() -> tuple[str, ...]:
    """Loading their plugins takes as long as predicting for an image, so the usual formats go without."""
    import pi_heif  # type: ignore[import-untyped]

    Image.init()
    if "HEIF" not in Image.OPEN:
        pi_heif.register_heif_opener()
    return _FORMATS


def _load(image: ImageFile.ImageFile, data: bytes) -> Image.Image:
    """Pillow keeps only the high byte of 16-bit colour, which for 12-bit data is nearly black.

    Decoding such a file again with the opposite byte order gives the low bytes.
    """
    tiles = image.tile
    layout = tiles and (tiles[0].args[0] if isinstance(tiles[0].args, tuple) else tiles[0].args)
    image.load()
    if not isinstance(layout, str) or not re.fullmatch("RGBA?;16[BLN]", layout):
        return image
    high = np.asarray(image)
    if high[..., :3].max() >= 64:
        return image
    swapped = layout[:-1] + ("L" if layout.endswith("B") else "B")
    again = Image.open(io.BytesIO(data), formats=_all_formats())
    again.tile = [t._replace(args=(swapped, *t.args[1:]) if isinstance(t.args, tuple) else swapped) for t in again.tile]
    whole = _from_array(high.astype(np.uint16) << 8 | np.asarray(again))
    whole.info = image.info
    return whole


def _from_array(values: NDArray[Any]) -> Image.Image:
    values = np.atleast_3d(values)
    if values.shape[2] in (2, 4):  # opacity has a range of its own
        return Image.fromarray(np.dstack([eight_bits(values[..., :-1]), eight_bits(values[..., -1])]))
    return Image.fromarray(eight_bits(values[..., 0] if values.shape[2] == 1 else values))


def _square(image: Image.Image, resize: Resize, vary_background: bool) -> NDArray[np.uint8]:
    turn = None
    with suppress(Exception):  # broken EXIF must not cost a good picture
        turn = _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    image = _opaque(_displayable(image), vary_background)
    image = resize.apply(image if turn is None else image.transpose(turn))
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def _displayable(image: Image.Image) -> Image.Image:
    if image.mode == "F" or image.mode.startswith("I"):
        values = np.asarray(image)
        grey = Image.fromarray(eight_bits(values))
        if "transparency" in image.info:
            grey.putalpha(Image.fromarray(values != image.info["transparency"]))
        return grey
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        from PIL import ImageCms

        with suppress(ImageCms.PyCMSError):  # viewers ignore a broken profile too
            screen = ImageCms.createProfile("sRGB")
            return ImageCms.profileToProfile(image, io.BytesIO(profile), screen, outputMode="RGB") or image
    return image


def _opaque(image: Image.Image, vary_background: bool) -> Image.Image:
    if not image.has_transparency_data:
        return image if image.mode in ("RGB", "L") else image.convert("RGB")
    if image.mode != "RGBA":
        image = image.convert("RGBA")
    colour: tuple[int, ...] = BACKGROUND
    if vary_background:  # premultiplying zeroes the hidden pixels, so they have no say in the colour
        colour = tuple(zlib.crc32(image.convert("RGBa").tobytes()).to_bytes(4)[:3])
    canvas = Image.new("RGB", image.size, colour)
    canvas.paste(image, mask=image)
    return canvas
