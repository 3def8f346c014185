"""Which files are images, which only go with them, and which hold data that cannot be read."""

from collections import Counter
from collections.abc import Iterable

# Pillow's names, in the order to try them: the last has no signature. Its other formats run another program
# (EPS), need a handler (WMF, HDF5), are deprecated, are not still pictures, or come out with wrong values (FITS).
FORMATS = {
    "JPEG": (".jpg", ".jpeg", ".jpe", ".jfif", ".mpo"),
    "PNG": (".png", ".apng"),
    "WEBP": (".webp",),
    "AVIF": (".avif",),
    "HEIF": (".heic", ".heif", ".hif"),
    "BMP": (".bmp",),
    "GIF": (".gif",),
    "PPM": (".ppm", ".pgm", ".pbm", ".pnm", ".pfm"),
    "TIFF": (".tiff", ".tif", ".btf"),
    "JPEG2000": (".jp2", ".j2k", ".jpc", ".jpf", ".jpx", ".j2c"),
    "BLP": (".blp",),
    "DCX": (".dcx",),
    "DDS": (".dds",),
    "DIB": (".dib",),
    "ICNS": (".icns",),
    "ICO": (".ico",),
    "MSP": (".msp",),
    "PCX": (".pcx",),
    "PIXAR": (".pxr",),
    "PSD": (".psd",),
    "QOI": (".qoi",),
    "SGI": (".sgi", ".rgb", ".rgba", ".bw"),
    "SUN": (".ras",),
    "XBM": (".xbm",),
    "XPM": (".xpm",),
    "TGA": (".tga", ".icb", ".vda", ".vst"),
}
IMAGE_SUFFIXES = tuple(suffix for suffixes in FORMATS.values() for suffix in suffixes)
NO_SUFFIX = "no suffix"

_SIDECARS = frozenset(
    """txt md rst json jsonl ndjson xml yaml yml toml ini cfg conf csv tsv xls xlsx ods parquet pq log db sqlite xmp aae
    thm tfw jgw pgw prj ovr aux html htm css js py pyc ipynb sh bat lnk url lock cache tmp bak md5 sha1 sha256 names pt
    pth ckpt onnx safetensors readme license licence notice copying changelog makefile dockerfile md5sums sha256sums
    cff dvc identifier
    """.split()  # noqa: SIM905
)
_PICTURES = frozenset("dcm dicom exr hdr npy npz raw dng cr2 cr3 nef arw orf raf rw2 jxl fits czi nd2".split())  # noqa: SIM905


def is_image_name(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def count_unread(others: Iterable[str], images: Iterable[str]) -> Counter[str]:
    """By suffix, the `others` that may be data: all but notes, settings, tables and the annotations of an image."""
    doubtful = []
    for file in others:
        name = file.rpartition("/")[2].lower()
        if (ending := name.rpartition(".")[2]) not in _SIDECARS:
            doubtful.append((file.rpartition(".")[0], ending) if "." in name else (None, None))
    annotated = {name for image in images for name in (image, image.rpartition(".")[0])} if doubtful else set()
    return Counter(
        # The parts of a DICOM file's name are numbers.
        f".{ending}" if ending and not ending.isdigit() else NO_SUFFIX
        for stem, ending in doubtful
        if stem not in annotated or ending in _PICTURES
    )
