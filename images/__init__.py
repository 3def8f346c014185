"""Finding, decoding and preprocessing images from every kind of input. Never imports torch."""

from .classes import MAX_CLASSES, class_names, match_classes
from .decoding import BACKGROUND, DECODER_VERSION, MAX_PIXELS, decode, dimensions, may_be_transparent, prepare
from .errors import InputError, RunError, UnreadableImage
from .inputs import Input, open_images
from .parallel import cpu_count, ordered_map
from .resize import Resize
from .samples import ImageSet, ReadOptions, Sample, check_readable
from .text import printable, valid_unicode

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
    "UnreadableImage",
    "check_readable",
    "class_names",
    "cpu_count",
    "decode",
    "dimensions",
    "match_classes",
    "may_be_transparent",
    "open_images",
    "ordered_map",
    "prepare",
    "printable",
    "valid_unicode",
]
