"""Charts as inline SVG and tables. Colours come from the stylesheet, so they follow light and dark."""

import base64
import io
import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from uda.adapt.report.markup import Html, name, tag
from uda.infer.label_free.statistics import Floats, Indices

MOST_CLASSES = 40
"""More rows than this cannot be read on a narrow screen."""
_CURVE_POINTS = 150
_SHADES = 9
_PICTURE_SIDE, _LOSSLESS_SIDE = 128, 64
_NUMBERED_CLASSES = 12  # up to here a matrix's cells have room for a count


def largest(weights: Floats | Indices) -> Indices:
    """The classes with the largest weights, as many as a chart takes, in their own order."""
    return np.sort(np.argsort(-weights, kind="stable")[:MOST_CLASSES])


def legend(entries: Iterable[tuple[str, str]]) -> Html:
    """Each entry is a colour's class in the stylesheet, and what it stands for."""
    return tag("p", *(tag("span", tag("i", kind=colour), name(text)) for colour, text in entries), kind="legend")


def curve(points: Sequence[tuple[float, float]], colour: str, description: str) -> Html:
    """A loss by step. A long one is averaged in equal stretches."""
    stretches = np.array_split(np.array(points), min(len(points), _CURVE_POINTS))
    means = np.array([stretch.mean(axis=0) for stretch in stretches])
    across, up = means[:, 0], means[:, 1]
    left, right, top, bottom, ticks = 44, 312, 10, 130, _ticks(min(0, up.min()), max(0, up.max()))
    xs = left + (right - left) * across / points[-1][0]
    scale = (bottom - top) / (ticks[-1] - ticks[0])
    ys, levels = (bottom - scale * (part - ticks[0]) for part in (up, np.array(ticks)))
    return tag(
        "svg",
        *(tag("line", x1=left, x2=right, y1=y, y2=y) for y in levels),
        *(tag("text", f"{t:g}", x=left - 6, y=y + 4, text_anchor="end") for t, y in zip(ticks, levels, strict=True)),
        tag("text", "0", x=left, y=bottom + 16),
        tag("text", f"step {points[-1][0]:,.0f}", x=right, y=bottom + 16, text_anchor="end"),
        tag("polyline", points=" ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs, ys, strict=True)), kind=colour),
        tag("circle", cx=xs[-1], cy=ys[-1], r=2.5, kind=colour),
        viewBox="0 0 320 150",
        role="img",
        aria_label=description,
        kind="curve",
    )


def scatter(points: Floats, colours: Sequence[str], tips: Sequence[str], description: str) -> Html:
    low, high = points.min(axis=0), points.max(axis=0)
    placed = (points - (low + high) / 2) / np.maximum(high - low, 1e-9) * (376, 276) + (200, 150)
    dots = (
        tag("circle", tag("title", tip), cx=x, cy=y, r=2.8, kind=colour)
        for (x, y), colour, tip in zip(placed.tolist(), colours, tips, strict=True)
    )
    return tag("svg", *dots, viewBox="0 0 400 300", role="img", aria_label=description, kind="scatter")


def bars(names: Sequence[str], series: dict[str, Floats], texts: Sequence[str], full: float) -> Html:
    """A row for each name, with a bar for each colour in `series`. A value of `full` fills the row."""

    def row(index: int) -> Html:
        drawn = (
            tag("rect", y=10 * place + 1, height=8, width=1000 * float(values[index]) / full, kind=colour)
            for place, (colour, values) in enumerate(series.items())
        )
        picture = tag("svg", *drawn, viewBox=f"0 0 1000 {10 * len(series)}", preserveAspectRatio="none")
        return tag("li", tag("span", name(names[index]), title=names[index]), picture, tag("span", texts[index]))

    return tag("ul", *map(row, range(len(names))), kind="bars short" if _short(names) else "bars")


def matrix(names: Sequence[str], values: Floats | Indices, shares: Floats, text: Callable[[float], str]) -> Html:
    """Classes by classes. `shares`, from 0 to 1, give the shade: by their square root, so that small ones show."""
    shades = np.rint(_SHADES * np.sqrt(shares)).astype(int)
    counts = np.issubdtype(values.dtype, np.integer)
    if counts:  # a single mistake must not vanish
        shades = np.maximum(shades, values > 0)

    def cell(row: int, column: int) -> Html:
        if not shades[row, column]:
            return tag("td")
        value = text(values[row, column])
        shown = value if counts and len(names) <= _NUMBERED_CLASSES and values.max() < 1000 else ""
        return tag("td", shown, kind=f"s{shades[row, column]}", title=f"{names[row]} → {names[column]}: {value}")

    def heading(label: str, scope: str) -> Html:
        return tag("th", tag("span", name(label)), title=label, scope=scope)

    indices = range(len(names))
    rows = (tag("tr", heading(names[row], "row"), *(cell(row, column) for column in indices)) for row in indices)
    top = tag("tr", tag("th"), *(heading(label, "col") for label in names))
    traits = {"matrix": True, "dense": len(names) > _NUMBERED_CLASSES, "short": _short(names)}
    return tag("table", top, *rows, kind=" ".join(trait for trait, holds in traits.items() if holds))


def picture(pixels: NDArray[np.uint8], description: str) -> Html:
    """A thumbnail of a decoded image, embedded in the page."""
    image, file = Image.fromarray(pixels), io.BytesIO()
    image.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE))
    kind = "png" if len(pixels) <= _LOSSLESS_SIDE else "jpeg"
    image.save(file, kind, quality=80)
    source = f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
    return tag("img", src=source, alt=description, kind="coarse" if kind == "png" else None)


def _short(names: Sequence[str]) -> bool:
    return max(map(len, names)) <= 3


def _ticks(low: float, high: float) -> list[float]:
    """A few round values that span the range."""
    span = (high - low) or 1.0
    unit = 10 ** math.floor(math.log10(span / 4))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= span / 4)
    return [step * index for index in range(math.floor(low / step), math.ceil((low + span) / step) + 1)]
