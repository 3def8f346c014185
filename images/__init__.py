"""Finding, decoding and preprocessing images from every kind of input. Never imports torch."""

from uda.errors import InputError, RunError, UnreadableImage
from uda.images.classes import MAX_CLASSES, class_names, match_classes
from uda.images.decoding import (
    BACKGROUND,
    DECODER_VERSION,
    MAX_PIXELS,
    decode,
    decoding_key,
    dimensions,
    prepare,
    usual_suffix,
)
from uda.images.depth import Scale
from uda.images.depth_fitting import fit_depth
from uda.images.inputs import Input, open_images
from uda.images.parallel import cpu_count, ordered_map
from uda.images.resize import Resize
from uda.images.samples import ImageSet, ReadOptions, Sample, check_readable

__all__ = [
    "BACKGROUND",
    "DECODER_VERSION",
    "MAX_CLASSES",
    "MAX_PIXELS",
    "ImageSet",
    "Input",
    "InputError",
    "ReadOptions",
    "Resize",
    "RunError",
    "Sample",
    "Scale",
    "UnreadableImage",
    "check_readable",
    "class_names",
    "cpu_count",
    "decode",
    "decoding_key",
    "dimensions",
    "fit_depth",
    "match_classes",
    "open_images",
    "ordered_map",
    "prepare",
    "usual_suffix",
]
