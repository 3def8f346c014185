"""Images of more than 8 bits, and the files that hold them."""

import dataclasses
import io
import json

import imagecodecs
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from uda.images import (
    Resize,
    Sample,
    Scale,
    UnreadableImage,
    decode,
    decoding_key,
    dimensions,
    fit_depth,
    prepare,
    usual_suffix,
)

SAME = Resize(48)
ROWS, COLUMNS = np.mgrid[:48, :48]
WAVE = 0.5 + 0.42 * np.sin(COLUMNS / 2) + np.random.default_rng(0).uniform(-0.03, 0.03, (48, 48))
BANDS = np.dstack([WAVE, WAVE.T, 1 - WAVE, WAVE[::-1], WAVE[:, ::-1]])


def tiff(values, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, values, **options)
    return file.getvalue()


def png(values):
    return imagecodecs.png_encode(np.ascontiguousarray(values, np.uint16))


def grey(data, depth="auto"):
    return decode(data, Resize(48, depth=depth))[..., 0].astype(float)


def samples(*files):
    return [Sample("", None, data) for data in files]


def assert_shows(pixels, picture=WAVE, contrast=0.7):
    assert np.corrcoef(pixels.ravel(), picture.ravel())[0, 1] > 0.99
    assert np.percentile(pixels, 99) - np.percentile(pixels, 1) > 255 * contrast


@pytest.mark.parametrize(
    ("low", "span", "kind"),
    [
        (29_000, 200, "u2"),
        (7_000, 2_000, ">u2"),
        (65_000, 400, "u2"),
        (-1_000, 300, "i2"),
        (3_000_000_000, 200, "u4"),
        (293.0, 1.5, "f4"),
        (0.44, 0.003, "f4"),
        (0, 1e-7, "f8"),
    ],
)
def test_a_narrow_band_keeps_its_contrast(low, span, kind):
    values = (low + span * WAVE).astype(kind)
    assert_shows(grey(tiff(values)))
    assert_array_equal(prepare(values, SAME), decode(tiff(values), SAME))


def test_an_image_alone_keeps_some_of_its_level():
    assert grey(png(20_000 + 200 * WAVE)).mean() + 20 < grey(png(60_000 + 200 * WAVE)).mean()


@pytest.mark.parametrize("values", [4095 * WAVE, 29_000 + 200 * WAVE, np.full((48, 48), 2000), 4095 * BANDS[..., :3]])
@pytest.mark.parametrize(
    ("where", "value"),
    [((3, 5), 65_535), ((3, 5), 0), ((slice(None), 7), 65_535), ((slice(9), slice(9)), 65_535)],
    ids=["hot", "dead", "column", "patch"],
)
def test_faulty_pixels_leave_the_others_alone(values, where, value):
    faulty, sound = values.copy(), np.ones((48, 48), bool)
    faulty[where], sound[where] = value, False
    assert_allclose(grey(png(faulty))[sound], grey(png(values))[sound], atol=3)


def test_outliers_of_any_value_and_missing_pixels_are_ignored():
    values = (20 + 5 * WAVE).astype("f4")
    values[:, :30], values[5, 40], values[9:11, 35:37], values[20, 40] = -9999, 900, np.nan, -3.4e38
    assert_shows(grey(tiff(values))[24:, 30:], WAVE[24:, 30:])


def test_a_small_object_is_not_an_outlier():
    values = 100 + 20 * WAVE
    values[21:27, 21:27] = np.linspace(30_000, 60_000, 6)
    assert len(np.unique(grey(png(values))[22, 21:27])) == 6


def test_a_faint_picture_in_fractions_is_left_as_it_is():
    picture = (100 + 9 * WAVE).astype(np.uint8)
    assert_array_equal(prepare(picture / 255, SAME), prepare(picture, SAME))


@pytest.mark.parametrize(("cold", "hot"), [(1000 * WAVE, 4000 * WAVE), (29_000 + 200 * WAVE, 29_300 + 200 * WAVE)])
def test_a_stored_scale_keeps_the_level(cold, hot):
    spiked = cold.copy()
    spiked[3, 5] = 60_000
    scale = fit_depth(samples(png(spiked), png(hot), b"damaged"))
    assert grey(png(cold), scale).mean() + 80 < grey(png(hot), scale).mean()
    assert_shows(grey(png(cold), scale), contrast=0.2)


def test_a_stored_scale_keeps_the_contrast_of_a_camera_that_drifts():
    files = [png(offset + 200 * WAVE) for offset in range(20_000, 40_001, 5_000)]
    pictures = [grey(data, fit_depth(samples(*files))) for data in files]
    assert (np.diff([picture.mean() for picture in pictures]) > 40).all()
    for picture in pictures:
        assert_shows(picture, contrast=0.23)


@pytest.mark.parametrize("target", [7_000 + 200 * WAVE, 50_000 + 9_000 * WAVE, 20 + 3 * WAVE])
def test_a_camera_with_another_offset_or_gain_looks_like_the_source(target):
    source, target = png(29_000 + 200 * WAVE), tiff(target.astype("f4"))
    scale = fit_depth(samples(source), samples(target))
    assert_allclose(grey(target, scale), grey(source, scale), atol=3)


def test_the_level_counts_only_where_it_follows_the_class():
    def tells(tops):
        return fit_depth(Sample("", "ab"[place % 2], png(top * WAVE)) for place, top in enumerate(tops)).tells_classes

    assert tells([1000, 4000, 1200, 3500])
    assert not tells([1000, 1200, 4000, 3500])
    assert not tells([4000, 4050, 4000, 4050])


def test_a_deep_target_follows_an_8_bit_source():
    dark, bright = (tiff((top * WAVE).astype("u1")) for top in (64, 255))
    target = samples(png(1000 * WAVE), png(4000 * WAVE))
    assert fit_depth(samples(dark), samples(bright)) == "auto"
    assert_allclose(grey(target[0].content, fit_depth(samples(dark, bright), target)), grey(dark), atol=6)
    assert_shows(grey(target[0].content, fit_depth(samples(bright), target)))


def test_a_stored_resize_without_a_rule_keeps_the_old_one():
    resize = Resize(48, depth=Scale(0.0, 4095.0, 4095.0, 10.0))
    stored = json.loads(json.dumps(dataclasses.asdict(resize)))
    assert Resize.from_stored(stored) == resize
    del stored["depth"]
    for values in ((29_000 + 200 * WAVE).astype("u2"), (29_000 + 200 * BANDS[..., :3]).astype("u2")):
        expected = np.broadcast_to(np.atleast_3d(values >> 8), (48, 48, 3))
        for data in (png(values), tiff(values)):
            assert_array_equal(decode(data, Resize.from_stored(stored)), expected)
    channels = LAYOUTS["ome"](first(5, 255, "u1"))
    assert_array_equal(decode(channels, Resize.from_stored(stored)), np.dstack([first(1, 255, "u1")] * 3))


def test_only_deep_images_are_keyed_by_their_rule():
    resizes = [Resize(48, depth=rule) for rule in ("auto", "bits", Scale(0, 9, 9, 0), Scale(0, 99, 9, 0))]
    assert len(set(map(repr, resizes))) == 1
    for data in (png(WAVE * 999), png(BANDS[..., :3] * 999), tiff(WAVE)):
        assert len({decoding_key(data, resize, False) for resize in resizes}) == 4
    for format in ("JPEG", "PNG", "TIFF", "BMP"):
        Image.new("RGB", (4, 4)).save(file := io.BytesIO(), format)
        assert {decoding_key(file.getvalue(), resize, vary) for resize in resizes for vary in (False, True)} == {b"\0"}


def first(count, top, kind):
    return (top * BANDS[..., :count]).astype(kind)


LAYOUTS = {
    "planar": lambda v: tiff(np.moveaxis(v[..., :3], 2, 0), photometric="rgb", planarconfig="separate"),
    "lzw": lambda v: tiff(v[..., :3], photometric="rgb", compression="lzw", byteorder=">", tile=(16, 16)),
    "four bands": lambda v: tiff(v[..., :4], photometric="minisblack", planarconfig="contig"),
    "five planes": lambda v: tiff(np.moveaxis(v, 2, 0), photometric="minisblack", planarconfig="separate"),
    "a page a channel": lambda v: tiff(np.moveaxis(np.stack([v, 0 * v]), 3, 1), imagej=True, metadata={"axes": "ZCYX"}),
    "ome": lambda v: tiff(np.moveaxis(v, 2, 0), ome=True, metadata={"axes": "CYX"}),
    "a bare array": tiff,
}


@pytest.mark.parametrize(("top", "kind"), [(255, "u1"), (4095, "u2"), (1, "f4")])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_first_three_bands_are_red_green_and_blue(layout, top, kind):
    data = LAYOUTS[layout](first(5, top, kind)[:40])
    assert (dimensions(data), usual_suffix(data)) == ((48, 40), "tiff")
    assert_allclose(decode(data, SAME).astype(int), prepare(first(3, 255, "u1")[:40], SAME), atol=2)


def test_deep_colour_in_other_formats():
    values = (29_000 + 200 * BANDS[..., :3]).astype("u2")
    ppm = b"P6\n# a comment\n48 48\n65535\n" + values.astype(">u2").tobytes()
    for data in (png(values), ppm, imagecodecs.jpeg2k_encode(values, reversible=True)):
        assert_shows(decode(data, SAME), BANDS[..., :3])


def test_two_bands_opacity_inversion_and_rotation():
    two = decode(tiff(first(2, 65_535, "u2"), photometric="minisblack", planarconfig="contig"), SAME)
    assert_allclose(two.astype(int), 255 * BANDS[..., :3] * [1, 1, 0], atol=1)
    deep, opacity = (65_535 * WAVE).astype("u2"), np.where(ROWS < 8, 0, 65_535).astype("u2")
    for data in (png(np.dstack([deep, opacity])), tiff(np.dstack([deep] * 3 + [opacity]), photometric="rgb")):
        assert_allclose(grey(data), np.where(ROWS < 8, 255, 255 * WAVE), atol=1)
    half = np.dstack([deep // 2] * 3 + [np.full_like(deep, 32_768)])
    assert_allclose(grey(tiff(half, photometric="rgb", extrasamples=["assocalpha"])), 127.5 * (1 + WAVE), atol=2)
    assert_allclose(grey(tiff(deep, photometric="miniswhite")), 255 * (1 - WAVE), atol=1)
    assert_allclose(grey(tiff(deep, extratags=[(274, "H", 1, 6)])), np.rot90(255 * WAVE, -1), atol=1)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_damaged_and_oversized_files_give_their_cause():
    whole = LAYOUTS["planar"](first(3, 4095, "u2"))
    for data in (whole[:-500], whole[:40], png(4095 * BANDS[..., :3])[:-500]):
        with pytest.raises(UnreadableImage):
            decode(data, SAME)
    with tifffile.TiffFile(file := io.BytesIO(tiff(np.zeros((1, 1, 200), "f4"), planarconfig="contig"))) as huge:
        for tag in ("ImageWidth", "ImageLength", "RowsPerStrip"):
            huge.pages.first.tags[tag].overwrite(10_000)
    with pytest.raises(UnreadableImage, match="2 GiB when decoded"):
        decode(file.getvalue(), SAME)


@pytest.mark.parametrize(("top", "kind"), [(4095, "u2"), (1, "f4")])
def test_a_fourth_band_that_the_writer_marked_as_opacity(top, kind):
    data = tiff(first(4, top, kind), photometric="rgb")
    assert_allclose(decode(data, SAME).astype(int), prepare(first(3, 255, "u1"), SAME), atol=2)


@pytest.mark.parametrize("bands", [31, 200])
def test_a_hyperspectral_cube_is_told_from_a_stack_of_pictures(bands):
    cube = np.dstack([(4095 * WAVE).astype("u2")] * bands)
    for values in (cube, np.moveaxis(cube, 2, 0)):
        assert_allclose(grey(tiff(values)), 255 * WAVE, atol=1)


@pytest.mark.parametrize("fill", [0, 65_535])
def test_a_narrow_band_that_is_mostly_masked(fill):
    assert_shows(grey(png(np.where(ROWS < 30, fill, 29_000 + 200 * WAVE)))[30:], WAVE[30:])
