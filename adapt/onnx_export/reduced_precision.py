"""Choosing how much of an exported model can go to int8 or fp16 without changing its answers."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from uda.adapt.onnx_export.calibration import Images
from uda.adapt.onnx_export.fp16 import HalfPrecision
from uda.adapt.onnx_export.int8 import FixedScales
from uda.adapt.onnx_export.int8_weights import StoredWeights, is_depthwise
from uda.errors import RunError
from uda.images import ordered_map
from uda.infer.label_free.statistics import Floats
from uda.infer.outputs import ArrayOutputs, Outputs, concatenated
from uda.infer.session import Session
from uda.progress import SILENT, Reporter

FEWEST_IMAGES, MOST_IMAGES = 16, 288
_CALIBRATION_IMAGES, _RANKING_IMAGES = 32, 6
_GROUPS = 18
_LEAST_AGREEMENT, _MOST_LOSS, _MOST_DRIFT = 0.95, 0.0025, 0.03


class Narrower(Protocol):
    parts: list[str]
    """What can be narrowed, in the order in which it runs."""

    def __call__(self, parts: Collection[str]) -> bytes: ...


def _int8(content: bytes, images: Images) -> Narrower:
    return StoredWeights(content) if is_depthwise(content) else FixedScales(content, images)


_NARROWERS: dict[str, Callable[[bytes, Images], Narrower]] = {"int8": _int8, "fp16": HalfPrecision}


@dataclass(frozen=True)
class Fidelity:
    """How a narrowed model's answers compare with fp32's, on images that played no part in making it."""

    images: int
    agreement: float
    """The share of the images that get the same label."""
    expected_loss: float
    """The accuracy that the changed labels cost, if fp32's probabilities are right. Breaking a tie costs nothing."""
    drift: float
    """The share of an image's probability that moves to other classes, on average. It shows harm before labels do."""
    largest_difference: float
    float_share: float
    """Of the layers that could have been narrowed, the share that was kept in fp32."""

    @property
    def is_enough(self) -> bool:
        return self.agreement >= _LEAST_AGREEMENT and self.expected_loss <= _MOST_LOSS and self.drift <= _MOST_DRIFT

    def __str__(self) -> str:
        return (
            f"{self.agreement:.1%} of {self.images} images keep their fp32 label, {self.drift:.1%} of the probability "
            f"moves, and the expected loss is {100 * self.expected_loss:.2f} points of accuracy"
        )


def narrow(content: bytes, precision: str, images: Images, reporter: Reporter) -> tuple[bytes, Fidelity]:
    """The fp32 graph in `precision`, but for as few sensitive layers as it takes to keep its answers."""
    stride = max(3, len(images) // _CALIBRATION_IMAGES)
    calibration, others = images[::stride], [image for place, image in enumerate(images) if place % stride]
    with reporter.task(f"Calibrating on {len(calibration)} images"):
        narrower = _NARROWERS[precision](content, calibration)
    if not narrower.parts:
        raise RunError(f"This network has no layer that can run in {precision}. Export it in fp32.")
    exact = _outputs(content, others, "Running fp32", reporter).probabilities
    for parts in _ever_fewer(narrower, content, calibration, reporter):
        narrowed = narrower(set(parts))
        ours = _outputs(narrowed, others, f"Checking {precision} against it", reporter).probabilities
        fidelity = compare(ours, exact, 1 - len(parts) / len(narrower.parts))
        if fidelity.is_enough:
            return narrowed, fidelity
        reporter.note(f"Not close enough with {fidelity.float_share:.0%} of the layers in fp32: {fidelity}.")
    raise RunError(
        f"This model loses too much in {precision}, so nothing was written. With {fidelity.float_share:.0%} of its "
        f"layers kept in fp32, {fidelity}; the limits are {_LEAST_AGREEMENT:.0%}, {_MOST_DRIFT:.0%} and "
        f"{100 * _MOST_LOSS:g} points. Use --precision {'fp16 or fp32' if precision == 'int8' else 'fp32'}."
    )


def _ever_fewer(narrower: Narrower, content: bytes, images: Images, reporter: Reporter) -> Iterator[list[str]]:
    """All the parts, then without the most sensitive 1, 2, 4... groups of them, up to half.

    Neighbours go together, since each border between precisions costs time.
    """
    yield narrower.parts
    groups = [group.tolist() for group in np.array_split(narrower.parts, min(_GROUPS, len(narrower.parts)))]
    images = images[:: max(1, len(images) // _RANKING_IMAGES)][:_RANKING_IMAGES]
    exact = _outputs(content, images).embedding
    harm = [
        np.square(_outputs(narrower(set(group)), images).embedding - exact).sum()
        for group in reporter.track(groups, "Finding the sensitive layers", len(groups))
    ]
    safest_first = np.argsort(harm, kind="stable")
    for power in range((len(groups) // 2).bit_length()):
        yield [part for index in safest_first[: -(2**power)] for part in groups[index]]


def _outputs(content: bytes, images: Images, task: str = "", reporter: Reporter = SILENT) -> ArrayOutputs:
    session = Session(content, "cpu")
    results = reporter.track(ordered_map(lambda image: Outputs(**session(image[None])), images), task, len(images))
    return concatenated(list(results))


def compare(ours: Floats, exact: Floats, float_share: float) -> Fidelity:
    labels, differences = ours.argmax(axis=1), np.abs(ours - exact)
    return Fidelity(
        images=len(exact),
        agreement=float(np.mean(labels == exact.argmax(axis=1))),
        expected_loss=float(np.mean(exact.max(axis=1) - exact[np.arange(len(exact)), labels])),
        drift=float(differences.sum(axis=1).mean() / 2),
        largest_difference=float(differences.max()),
        float_share=float_share,
    )
