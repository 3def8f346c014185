"""`--class-mix`: roughly how common each class is in the target."""

import math
from collections.abc import Mapping, Sequence
from itertools import compress

import numpy as np

from uda.errors import InputError
from uda.images import match_classes
from uda.infer.label_free.statistics import Floats
from uda.text import listed

_HOW = "Give 'even', or NAME=SHARE,... in percentages or ratios, such as ok=90,crack=10."


def parse_class_mix(given: str | Mapping[str, float], classes: Sequence[str], added: int = 0) -> Floats:
    """A share for each class, adding up to 1. Classes that are left out share what remains of 100.

    The last `added` classes are not the source's, so a mix that names all the others is whole without them.
    """
    if isinstance(given, str) and given.strip().casefold() == "even":
        return np.full(len(classes), 1 / len(classes), np.float32)
    pairs = _pairs(given) if isinstance(given, str) else [(str(name), str(share)) for name, share in given.items()]
    if not pairs:
        raise InputError(f"--class-mix is empty. {_HOW}")
    shares = np.full(len(classes), np.nan)
    for name, share in pairs:
        try:
            index = match_classes([name], classes)[name]
        except InputError:
            raise InputError(f"--class-mix names {listed([name])}, but the classes are {listed(classes)}.") from None
        if not np.isnan(shares[index]):
            raise InputError(f"--class-mix names {listed([name])} twice. Give each class one share.")
        shares[index] = _share(name, share)
    if (left_out := np.isnan(shares))[: len(classes) - added].any():
        names, total = listed(compress(classes, left_out)), float(np.nansum(shares))
        if total > 100 + 1e-6:
            raise InputError(f"--class-mix adds up to {total:g}, over 100, and leaves out {names}. Name every class.")
        if total <= 1 and (shares % 1 > 0).any():
            raise InputError(
                f"--class-mix adds up to {total:g}, so the other {100 - total:g}% would go to {names}. "
                "Give percentages, such as 90 for 0.9, or name every class."
            )
        shares[left_out] = max(0, 100 - total) / left_out.sum()
    if not np.nan_to_num(shares, copy=False).any():
        raise InputError("--class-mix gives every class a share of 0. At least one must be more.")
    shares /= shares.max()  # or their sum could overflow
    return (shares / shares.sum()).astype(np.float32)


def _pairs(text: str) -> list[tuple[str, str]]:
    """A comma ends a pair only after an `=`, so a class's name may hold commas."""
    pairs, pending = [], ""
    for part in text.split(","):
        name, equals, share = (pending + part).rpartition("=")
        pending = "" if equals else f"{share},"
        if equals:
            pairs.append((name.strip(), share.strip()))
    if pending.strip(", "):
        raise InputError(f"--class-mix has no share for {listed([pending.strip(', ')])}. {_HOW}")
    return pairs


def _share(name: str, text: str) -> float:
    try:
        share = float(text.removesuffix("%"))
    except ValueError:
        share = math.nan
    if not 0 <= share < math.inf:
        raise InputError(
            f"--class-mix gives {listed([name])} the share {listed([text])}. It must be a number, 0 or more."
        )
    return share
