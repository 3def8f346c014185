import dataclasses
import io
import json
import struct
import subprocess
import sys
import zlib

import numpy as np
import pillow_heif
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps, PngImagePlugin

from uda.images import InputError, Resize, UnreadableImage, decode, prepare

SAME = Resize(16)
RGB = np.random.default_rng(0).integers(0, 256, (16, 16, 3), dtype=np.uint8)
GREY = RGB[..., 0]
RED, BLUE = (200, 30, 30), (30, 30, 200)
HALVES = np.array([[RED] * 32 + [BLUE] * 32] * 64, np.uint8)


def saved(image, format="PNG", **options):
    file = io.BytesIO()
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(file, format, **options)
    return file.getvalue()


def heic(pixels):
    pillow_heif.from_pillow(Image.fromarray(pixels)).save(file := io.BytesIO(), quality=95)
    return file.getvalue()


def raw_png(width, height, depth, colour_type, rows):
    """For files that Pillow cannot write."""

    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0)
    pixels = zlib.compress(b"".join(b"\0" + row for row in rows))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")


def colour_tiff(values, compressed):
    pixels = values.astype("<u2").tobytes()
    pixels = zlib.compress(pixels) if compressed else pixels
    tags = {256: 16, 257: 16, 258: 16, 259: 8 if compressed else 1, 262: 2, 273: 8, 277: 3, 278: 16, 279: len(pixels)}
    directory = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    return b"II*\0" + struct.pack("<I", 8 + len(pixels)) + pixels + struct.pack("<H", len(tags)) + directory + bytes(4)


def as_rgb(grey):
    return np.dstack([grey] * 3)


def assert_halves(pixels):
    assert_allclose(pixels[8, [2, 13]].astype(int), [RED, BLUE], atol=8)


@pytest.mark.parametrize(
    "format", ["PNG", "BMP", "PPM", "TIFF", "WEBP", "TGA", "JPEG2000", "PCX", "SGI", "QOI", "DDS", "ICO"]
)
def test_lossless_formats_give_the_same_pixels(format):
    assert_array_equal(decode(saved(RGB, format, lossless=True), SAME), RGB, strict=True)


@pytest.mark.parametrize(
    "data",
    [
        pytest.param(saved(HALVES, "JPEG", progressive=True), id="progressive"),
        pytest.param(saved(Image.fromarray(HALVES).convert("CMYK"), "JPEG"), id="cmyk"),
        pytest.param(saved(Image.fromarray(HALVES).convert("CMYK"), "JPEG", icc_profile=b"junk"), id="bad-profile"),
        pytest.param(saved(HALVES, "AVIF"), id="avif"),
        pytest.param(heic(HALVES), id="heic"),
    ],
)
def test_lossy_formats_look_right(data):
    assert_halves(decode(data, SAME))


@pytest.mark.parametrize("format", ["GIF", "WEBP", "MPO", "PNG", "TIFF"])
def test_the_first_of_several_frames_is_read(format):
    assert_halves(decode(saved(HALVES, format, save_all=True, append_images=[Image.new("RGB", (64, 64))]), SAME))


def test_a_tga_whose_fourth_byte_is_not_opacity():
    data = bytearray(saved(np.dstack([RGB, 0 * GREY]), "TGA"))
    assert (decode(bytes(data), SAME) == 255).all()
    data[17] &= 0xF0
    assert_array_equal(decode(bytes(data[:-26]), SAME), RGB)


def test_grey_and_one_bit():
    assert_array_equal(decode(saved(GREY), SAME), as_rgb(GREY))
    assert_array_equal(decode(saved(GREY > 127), SAME), as_rgb((GREY > 127) * 255))


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P", "I;16"])
def test_transparent_pixels_are_white(mode):
    hidden = np.equal(GREY, GREY[0, 0])
    if mode == "P":
        data = saved(Image.fromarray(GREY).convert("P"), transparency=int(GREY[0, 0]))
    elif mode == "I;16":
        data = saved(GREY.astype(np.uint16) * 257, transparency=int(GREY[0, 0]) * 257)
    else:
        data = saved(Image.fromarray(np.dstack([GREY, ~hidden * np.uint8(255)])).convert(mode))
    assert_array_equal(decode(data, SAME), as_rgb(np.where(hidden, 255, GREY)))


def test_half_transparent_pixels_blend():
    assert (decode(saved(Image.new("RGBA", (3, 3), (0, 0, 0, 51))), SAME) == 204).all()


def test_the_varied_background_follows_the_visible_pixels_only():
    def render(visible, hidden):
        image = Image.new("RGBA", (40, 40), (hidden, 0, 0, 0))
        image.paste((visible, 0, 0, 255), (10, 10, 30, 30))
        return decode(saved(image), SAME, vary_background=True)

    assert_array_equal(render(1, hidden=0), render(1, hidden=255))
    assert len({tuple(render(visible, 0)[0, 0]) for visible in range(20)}) == 20
    assert tuple(render(7, 0)[8, 8]) == (7, 0, 0)
    assert_array_equal(decode(saved(RGB), SAME, vary_background=True), RGB)


@pytest.mark.parametrize("format", ["PNG", "TIFF", "PPM"])
@pytest.mark.parametrize("top", [255, 1023, 4095, 65535])
def test_deep_grey_keeps_its_contrast(format, top):
    assert_array_equal(decode(saved(np.rint(GREY / 255 * top).astype(np.uint16), format), SAME), as_rgb(GREY))


@pytest.mark.parametrize("top", [4095, 65535])
def test_deep_colour_keeps_its_contrast(top):
    values = np.rint(RGB / 255 * top)
    assert_array_equal(decode(raw_png(16, 16, 16, 2, [row.astype(">u2").tobytes() for row in values]), SAME), RGB)
    assert_array_equal(decode(colour_tiff(values, compressed=False), SAME), RGB)
    assert_array_equal(decode(colour_tiff(values, compressed=True), SAME), RGB)


def test_a_dark_picture_widened_to_16_bits_stays_dark():
    assert_array_equal(decode(saved((GREY // 16).astype(np.uint16) * 257), SAME), as_rgb(GREY // 16))


@pytest.mark.parametrize("scale", [1 / 255, 1])
def test_float_tiff(scale):
    assert_array_equal(decode(saved((GREY * scale).astype(np.float32), "TIFF"), SAME), as_rgb(GREY))


def test_floats_of_any_other_range_are_stretched():
    values = np.array([[-1, 0], [4, np.nan]], np.float32)
    assert decode(saved(values, "TIFF"), Resize(2))[..., 0].tolist() == [[0, 51], [255, 0]]


@pytest.mark.parametrize("format", ["PNG", "JPEG", "TIFF", "WEBP", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation(format, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    data = saved(RGB[:12], format, exif=exif)
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    assert upright.size == ((12, 16) if orientation > 4 else (16, 12))
    assert_array_equal(decode(data, SAME), upright.resize((16, 16)))
    assert_array_equal(prepare(Image.open(io.BytesIO(data)), SAME), upright.resize((16, 16)))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("format", ["JPEG", "PNG"])
@pytest.mark.parametrize("exif", [b"Exif\0\0junk", b"Exif\0\0II*\0\x08\0\0\0\xff\xff\x12\x01"])
def test_broken_exif_is_ignored(format, exif):
    assert_halves(decode(saved(HALVES, format, exif=exif), SAME))


def test_png_with_megabytes_of_text():
    text = PngImagePlugin.PngInfo()
    text.add_text("scene", "x" * 5_000_000, zip=True)
    assert_array_equal(decode(saved(RGB, pnginfo=text), SAME), RGB)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        pytest.param(b"", "empty file", id="empty"),
        pytest.param(b"<!doctype html><title>404</title>", "not an image", id="html"),
        pytest.param(saved(RGB, "JPEG", quality=100)[:-200], "truncated", id="jpeg"),
        pytest.param(saved(RGB)[:-200], "truncated", id="png"),
        pytest.param(saved(RGB, "EPS"), "not an image in a supported format", id="would-run-a-program"),
        pytest.param(raw_png(13_300, 13_300, 8, 0, []), "175 megapixels", id="just-too-large"),
        pytest.param(raw_png(10**5, 10**5, 8, 0, []), "175 megapixels", id="far-too-large"),
    ],
)
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_unreadable_files_give_their_cause(data, cause):
    with pytest.raises(UnreadableImage, match=cause):
        decode(data, SAME)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_a_100_megapixel_photo_is_read_quietly_in_little_memory_without_heavy_imports():
    script = """
import re, sys
from uda.images import Resize, decode
assert (decode(sys.stdin.buffer.read(), Resize(224)) == 90).all()
assert not {"torch", "datasets", "pyarrow"} & set(sys.modules)
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""
    photo = saved(Image.new("L", (10_000, 10_000), 90), "JPEG")
    result = subprocess.run([sys.executable, "-c", script], input=photo, capture_output=True)
    assert result.stderr == b""
    assert int(result.stdout) < 120_000  # kB; the full picture alone would take 100 MB


def test_reduced_decoding_is_close_to_full_decoding():
    data = saved(Image.fromarray(RGB).resize((1001, 777)), "JPEG", quality=95)
    difference = decode(data, Resize(64)).astype(int) - decode(data, Resize(64, draft=False))
    assert 0 < np.abs(difference).mean() < 4


@pytest.mark.parametrize("shape", [(37, 91), (90, 41), (8, 13), (32, 32)])
@pytest.mark.parametrize(("fraction", "interpolation"), [(0.875, "bicubic"), (0.95, "bilinear"), (1.0, "bicubic")])
def test_crop_matches_torchvision(shape, fraction, interpolation):
    from torchvision.transforms import InterpolationMode, functional

    image = Image.fromarray(np.random.default_rng(1).integers(0, 256, (*shape, 3), dtype=np.uint8))
    expected = functional.center_crop(
        functional.resize(image, int(32 / fraction), InterpolationMode(interpolation)), 32
    )
    assert_array_equal(decode(saved(image), Resize(32, "crop", fraction, interpolation, draft=False)), expected)


def test_a_thin_strip_is_cropped_without_being_enlarged_whole():
    strip = np.zeros((1, 500_000), np.uint8)
    strip[0, 249_000:251_000] = 200
    assert (prepare(strip, Resize(224, "crop")) == 200).all()


@pytest.mark.parametrize("array", [RGB, RGB / 255, RGB.astype(np.int64), RGB.astype(np.uint16) * 257])
def test_arrays_of_any_type(array):
    before = array.copy()
    assert_array_equal(prepare(array, SAME), RGB)
    assert_array_equal(array, before)


@pytest.mark.parametrize("array", [RGB.transpose(2, 0, 1), RGB[None], RGB[:0], np.array([["a"]])])
def test_arrays_that_are_not_images(array):
    with pytest.raises(UnreadableImage, match="height, width"):
        prepare(array, SAME)


def test_resize_survives_json():
    resize = Resize(224, "crop", 0.875, "bilinear", draft=False)
    assert Resize.from_stored(json.loads(json.dumps(dataclasses.asdict(resize)))) == resize


@pytest.mark.parametrize(
    "wrong",
    [{"size": 0}, {"size": 10**5}, {"size": "8"}, {"rule": "pad"}, {"crop_fraction": float("nan")}, {"draft": 1}],
)
def test_resize_refuses_wrong_settings(wrong):
    with pytest.raises(InputError, match="must be"):
        Resize(**{"size": 8} | wrong)


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(st.tuples(st.integers(1, 40), st.integers(1, 40), st.integers(1, 4)), st.sampled_from(["stretch", "crop"]))
def test_a_file_and_its_array_agree(shape, rule):
    array = np.random.default_rng(shape).integers(0, 256, shape, dtype=np.uint8)
    pixels = decode(saved(array[..., 0] if shape[2] == 1 else array), Resize(9, rule, 0.9))
    assert pixels.shape == (9, 9, 3)
    assert_array_equal(pixels, prepare(array, Resize(9, rule, 0.9)), strict=True)


@pytest.mark.filterwarnings("ignore::UserWarning")
@settings(derandomize=True, deadline=None, database=None, max_examples=150)
@given(st.sampled_from(["JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP", "PPM"]), st.floats(0, 1))
def test_a_cut_file_is_refused_or_whole(format, fraction):
    data = saved(RGB, format)
    try:
        pixels = decode(data[: int(len(data) * fraction)], SAME)
    except UnreadableImage as error:
        assert error.cause
    else:
        assert_array_equal(pixels, decode(data, SAME))
