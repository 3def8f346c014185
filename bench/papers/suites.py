"""The benchmarks: their pairs of domains, the settings that they are run with, and the published accuracies."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from .lab import Pair


@dataclass(frozen=True)
class Suite:
    pairs: Sequence[Pair]
    recipe: str
    """`{method}` in it stands for the method's name."""
    settings: Mapping[str, Any]
    published: Mapping[str, Mapping[str, float]]
    """By method, then by the pair's name or `Mean`."""
    epoch_steps: int | None = None
    """Where the published figures are for the best epoch, how long one is."""


_DIGIT_PAIRS = [
    Pair(
        f"{source.upper()}→{target.upper()}",
        f"digits/{source}-train",
        f"digits/{target}-train",
        f"digits/{target}-test",
    )
    for source, target in (("mnist", "usps"), ("usps", "mnist"))
]
_OFFICE_DOMAINS = {"A": "office31/amazon", "D": "office31/dslr", "W": "office31/webcam"}
_OFFICE_PAIRS = [
    Pair(f"{source}→{target}", _OFFICE_DOMAINS[source], _OFFICE_DOMAINS[target], _OFFICE_DOMAINS[target])
    for source, target in ("AW", "DW", "WD", "AD", "DA", "WA")
]

# Source only and SRDA are from table I of Cai et al. The baselines are the Transfer Learning Library's.
_PUBLISHED_DIGITS = {
    method: {pair.name: figure for pair, figure in zip(_DIGIT_PAIRS, figures, strict=True)}
    for method, figures in {
        "source-only": (76.7, 63.4),
        "srda-g": (94.76, 95.03),
        "srda-f": (85.00, 95.78),
        "srda-v": (84.64, 95.49),
        "srda-g-image": (93.25, 95.95),
        "srda-f-image": (32.73, 85.37),
        "srda-v-image": (88.49, 92.17),
        "dann": (91.7, 95.2),
        "cdan": (96.0, 97.7),
        "mdd": (94.8, 97.8),
        "mcc": (95.1, 94.6),
        "mcd": (94.1, 97.6),
    }.items()
}
# All fine-tuned. SRDA is from table III of Cai et al., with ResNet-101. DALN is the mean that later papers quote.
# The rest are the Transfer Learning Library's.
_PUBLISHED_OFFICE = {
    "srda-g": {"A→W": 83.2, "A→D": 78.8, "D→A": 67.3, "W→A": 64.8},
    "srda-f": {"A→W": 84.7, "A→D": 82.5, "D→A": 62.5, "W→A": 61.0},
    "daln": {"Mean": 90.4},
} | {
    method: dict(zip([*(pair.name for pair in _OFFICE_PAIRS), "Mean"], figures, strict=True))
    for method, figures in {
        "source-only": (75.8, 95.5, 99.0, 79.3, 63.6, 63.8, 79.5),
        "dann": (91.4, 97.9, 100.0, 83.6, 73.3, 70.4, 86.1),
        "cdan": (93.8, 98.5, 100.0, 89.9, 73.4, 70.4, 87.7),
        "mdd": (95.6, 98.6, 100.0, 94.4, 76.6, 72.2, 89.6),
        "mcc": (94.1, 98.4, 99.8, 95.6, 75.5, 74.2, 89.6),
        "mcd": (90.4, 98.5, 100.0, 87.3, 68.3, 67.6, 85.4),
    }.items()
}

DIGITS = Suite(_DIGIT_PAIRS, "srda-digits", {"steps": 2000}, _PUBLISHED_DIGITS)
DIGITS_TLLIB = Suite(_DIGIT_PAIRS, "{method}-digits", {}, _PUBLISHED_DIGITS, epoch_steps=2500)
OFFICE_FULL = Suite(_OFFICE_PAIRS, "daln", {}, _PUBLISHED_OFFICE)
OFFICE = replace(
    OFFICE_FULL,
    settings={"tune": "head", "image_size": 224, "crop_fraction": 1.0, "steps": 1000, "discriminator_width": 256},
)
OFFICE_GUARDED = replace(OFFICE_FULL, recipe="default", settings={"backbone": "resnet50.tv_in1k", "tune": "head"})

SUITES = {
    "digits": DIGITS,
    "digits-tllib": DIGITS_TLLIB,
    "office": OFFICE,
    "office-guarded": OFFICE_GUARDED,
    "office-full": OFFICE_FULL,
}
