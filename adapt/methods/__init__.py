"""The methods, by name, and what a method of your own needs: `Method`, `Setup`, `Step` and `Phase`."""

from collections.abc import Callable
from functools import partial

from uda.adapt.config.settings import SOURCE_ONLY
from uda.adapt.methods.base import Method, Output, Phase, Setup, Step
from uda.adapt.methods.cdan import Cdan
from uda.adapt.methods.daln import Daln, frobenius_wasserstein
from uda.adapt.methods.dann import Dann
from uda.adapt.methods.mcc import Mcc
from uda.adapt.methods.mcd import Mcd
from uda.adapt.methods.mdd import Mdd
from uda.adapt.methods.srda import NOISES, Srda
from uda.errors import InputError

__all__ = ["METHODS", "Method", "MethodFactory", "Output", "Phase", "Setup", "Step", "find_methods"]

MethodFactory = Callable[[Setup], Method]

AUTO = "srda-g+daln"  # they err differently, and together are steadier than either
AUTO_WITHOUT_SOURCE, AUTO_WITHOUT_EXTRACTOR = "srda-g", "mcc"

METHODS: dict[str, MethodFactory] = {
    **{f"srda-{letter}": partial(Srda, noise=noise) for letter, noise in NOISES.items()},
    **{f"srda-{letter}-image": partial(Srda, noise=noise, on_inputs=True) for letter, noise in NOISES.items()},
    "daln": Daln,
    "daln-frobenius": partial(Daln, gap=frobenius_wasserstein),
    "dann": Dann,
    "cdan": Cdan,
    "mdd": Mdd,
    "mcc": Mcc,
    "mcd": Mcd,
    "nwd": Daln,
}


def find_methods(name: str) -> list[MethodFactory]:
    """The methods that a name such as `srda-g` or `mcc+nwd` adds to the source loss."""
    if name == SOURCE_ONLY:
        return []
    if name == "auto":
        return find_methods(AUTO)
    for part in name.split("+"):
        if part not in METHODS:
            raise InputError(
                f"Unknown method '{part}'. Choose auto, {SOURCE_ONLY}, or any of {', '.join(METHODS)}, joined with '+'."
            )
    return [METHODS[part] for part in name.split("+")]
