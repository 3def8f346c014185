"""From the bytes of an image file, or an image in memory, to the square of RGB pixels that a network takes."""

import functools
import io
import math
import threading
import warnings
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile, UnidentifiedImageError

from uda.errors import RunError, UnreadableImage
from uda.images.depth import DepthRule, eight_bits
from uda.images.formats import FORMATS
from uda.images.rasters import Alpha, Raster, open_raster, orientation
from uda.images.resize import Resize
from uda.images.samples import MACHINE_LIMITS

DECODER_VERSION = 1  # part of cache keys: raise it whenever some file would give other pixels
MAX_PIXELS = 175_000_000  # just under the point at which Pillow itself refuses
BACKGROUND = (255, 255, 255)

_JPEG, _PNG = b"\xff\xd8\xff", b"\x89PNG"
_MAX_DECODED_BYTES = 2 * 2**30
_LEAST_OPAQUE = 0.1  # of the pixels that show at all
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
    with _opened(data, resize.depth) as image:
        if isinstance(image, Raster):
            with _turn_for(image.size):
                values, alpha = _read(image, resize.depth)
                picture = _from_array(values, resize.depth, alpha)
                return _square(picture, image.orientation, resize, vary_background)
        if resize.draft:
            image.draft(None, (resize.draft_side, resize.draft_side))
        with _turn_for(image.size):
            image.load()
            # Many renderers fill a TGA's fourth byte with zeros, and say in its header that it is not opacity.
            if image.format == "TGA" and image.mode == "RGBA" and not (data[17] & 15 or image.getbbox()):
                image.putalpha(255)
            return _square(image, orientation(image.getexif), resize, vary_background)


def decoding_key(data: bytes, resize: Resize, vary_background: bool) -> bytes:
    """What decides a file's pixels, beside its content, `DECODER_VERSION` and `repr(resize)`. From its header alone.

    So an opaque 8-bit image has one key as source and as target, and under every rule for deep images.
    """
    if data.startswith(_JPEG) or (data.startswith(_PNG) and not vary_background and data[24:25] != b"\x10"):
        return b"\0"
    with _opened(data) as image:
        transparent = image.alpha is not None if isinstance(image, Raster) else image.has_transparency_data
        rule = repr(resize.depth) if isinstance(image, Raster) or _is_deep(image) else ""
    return bytes([vary_background and transparent]) + rule.encode()


def deep_values(data: bytes) -> NDArray[Any] | None:
    """The visible bands of an image file as they are stored. None for an 8-bit image."""
    with _opened(data) as image:
        if not isinstance(image, Raster) and not _is_deep(image):
            return None
        with _turn_for(image.size):
            values = _parted(*_read(image))[0] if isinstance(image, Raster) else np.asarray(image)
    return None if values.dtype in (np.uint8, bool) else values


def dimensions(data: bytes) -> tuple[int, int]:
    """The stored width and height of an image file, from its header alone, or `UnreadableImage`."""
    with _opened(data) as image:
        return image.size


def usual_suffix(data: bytes) -> str:
    """For an image file's format, without the dot: `jpg`."""
    with _opened(data) as image:
        name = image.format or ""
    return FORMATS["JPEG" if name == "MPO" else name][0].removeprefix(".")


@contextmanager
def _opened(data: bytes, rule: DepthRule = "auto") -> Iterator[ImageFile.ImageFile | Raster]:
    if not data:
        raise UnreadableImage("empty file")
    _set_up_pillow()
    try:
        image = _open(data, rule)
        if math.prod(image.size) > MAX_PIXELS:
            raise Image.DecompressionBombError
        if isinstance(image, Raster) and image.stored_bytes > _MAX_DECODED_BYTES:
            raise UnreadableImage(f"larger than the limit of {_MAX_DECODED_BYTES // 2**30} GiB when decoded")
        yield image
    except UnidentifiedImageError:
        raise UnreadableImage("not an image in a supported format") from None
    except Image.DecompressionBombError:
        raise UnreadableImage(_TOO_LARGE) from None
    except (UnreadableImage, MemoryError):
        raise  # the second is the machine's fault, not the file's: skipping the image would change the result silently
    except ModuleNotFoundError as error:  # and so is this
        raise RunError(f"Reading these images needs the package '{error.name}'. Install it with pip.") from error
    except Exception as error:  # the parsers raise errors of almost any type on damaged data
        if isinstance(error, OSError) and error.errno in MACHINE_LIMITS:
            raise
        raise UnreadableImage(f"damaged image: {error}") from error


def _open(data: bytes, rule: DepthRule) -> ImageFile.ImageFile | Raster:
    raster = open_raster(data)
    if raster and not (rule == "bits" and raster.was_left_to_pillow):
        return raster
    usual = ("JPEG",) if data.startswith(_JPEG) else ("PNG",) if data.startswith(_PNG) else None
    try:
        return Image.open(io.BytesIO(data), formats=usual or _all_formats())
    except UnidentifiedImageError:
        if raster:
            return raster
        raise


def _turn_for(size: tuple[int, int]) -> AbstractContextManager[object]:
    return _HUGE_TURN if math.prod(size) > _HUGE_PIXELS else nullcontext()


def prepare(image: Image.Image | NDArray[Any], resize: Resize) -> NDArray[np.uint8]:
    """What `decode` gives, for a Pillow image or a (height, width[, channels]) array, which is left unchanged."""
    if isinstance(image, np.ndarray):
        if image.ndim not in (2, 3) or not image.size or image[0, 0].size > 4 or image.dtype.kind not in "buif":
            raise UnreadableImage(
                f"an array of {image.dtype} with shape {image.shape} is not an image: "
                "pass numbers shaped (height, width) or (height, width, channels), with 1 to 4 channels"
            )
        image = _from_array(image, resize.depth, "straight" if image[0, 0].size in (2, 4) else None)
    if not isinstance(image, Image.Image):
        raise UnreadableImage(f"a {type(image).__name__} is not an image: pass a Pillow image or a NumPy array")
    if not 0 < image.width * image.height <= MAX_PIXELS:
        raise UnreadableImage(_TOO_LARGE if all(image.size) else "image with no pixels")
    try:
        image.load()
        return _square(image, orientation(image.getexif), resize, vary_background=False)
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
    import pillow_heif

    Image.init()
    if "HEIF" not in Image.OPEN:
        pillow_heif.register_heif_opener()
    return tuple(name for name in FORMATS if name in Image.OPEN)


def _read(raster: Raster, rule: DepthRule = "auto") -> tuple[NDArray[Any], Alpha]:
    """TIFF writers mark any fourth band as opacity unless told otherwise. A real one is level where things are."""
    values = raster.read()
    if raster.format == "TIFF" and raster.alpha and values.dtype.itemsize > 1 and rule != "bits":
        band = values[..., -1]
        if np.count_nonzero(band == band.max()) < _LEAST_OPAQUE * np.count_nonzero(band):
            return values[..., :-1], None
    return values, raster.alpha


def _from_array(values: NDArray[Any], rule: DepthRule, alpha: Alpha) -> Image.Image:
    colours, opacity = _parted(values, alpha)
    bands = [eight_bits(colours, rule)]
    if colours.shape[2] == 2:
        bands.append(np.zeros(colours.shape[:2], np.uint8))
    if opacity is not None:
        bands.append(eight_bits(opacity, "bits"))  # opacity has a range of its own, and no outliers
    pixels = np.dstack(bands)
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def _parted(values: NDArray[Any], alpha: Alpha) -> tuple[NDArray[Any], NDArray[Any] | None]:
    """At most three bands of colour, and the opacity."""
    values = np.atleast_3d(values)
    if alpha is None:
        return values[..., :3], None
    colours, opacity = values[..., :-1], values[..., -1]
    if alpha == "premultiplied":
        share = np.maximum(eight_bits(opacity, "bits"), 1)[..., None] / np.float32(255)
        largest = np.iinfo(values.dtype).max if values.dtype.kind in "iu" else np.inf
        colours = np.minimum(colours / share, largest).astype(values.dtype)
    return colours, opacity


def _square(image: Image.Image, turn: int, resize: Resize, vary_background: bool) -> NDArray[np.uint8]:
    image = _opaque(_displayable(image, resize.depth), vary_background)
    image = resize.apply(image.transpose(_UPRIGHT[turn]) if turn in _UPRIGHT else image)
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def _is_deep(image: Image.Image) -> bool:
    return image.mode == "F" or image.mode.startswith("I")


def _displayable(image: Image.Image, rule: DepthRule) -> Image.Image:
    if _is_deep(image):
        values = np.asarray(image)
        grey = Image.fromarray(eight_bits(values, rule))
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
