"""Reading a user's file of weights, as training scripts really save them, and loading all of it or none."""

import pickle
import re
import zipfile
from collections import OrderedDict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from uda.text import listed

State = dict[str, Tensor]

# Averaged weights come first, as in timm's own loader: where a script kept them, they are what it evaluated.
_NESTS = ("state_dict_ema", "model_ema", "state_dict", "model", "model_state_dict")
# What a Lightning module or an average holds beside the network, and has no part in a prediction.
_BESIDE = re.compile("loss|criterion|metric|accuracy|n_averaged", re.IGNORECASE)


class _Inert:
    """Stands in for whatever a checkpoint holds beside its tensors, so that none of its code is imported or run."""

    def __new__(cls, *arguments: object) -> Any:
        # With no arguments it may be a kind of dictionary, and torch fills only the standard ones.
        return super().__new__(cls) if arguments else OrderedDict()

    def __setstate__(self, state: object) -> None:
        pass


_CONTAINERS: dict[str, Callable[..., object]] = {
    "collections.defaultdict": lambda *_: {},
    "collections.deque": lambda *_: [],
}


def read_state(path: Path) -> State:
    """The tensors of a safetensors or `torch.save` file, out of any nesting. Raises `ValueError` and others."""
    with path.open("rb") as file:
        if file.read(9)[8:] == b"{":
            return safetensors.torch.load_file(path)
    foreign = torch.serialization.get_unsafe_globals_in_checkpoint(path) if zipfile.is_zipfile(path) else []
    try:
        with torch.serialization.safe_globals([(_CONTAINERS.get(name, _Inert), name) for name in foreign]):
            content = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:  # torch's own message advises running the file's code
        raise ValueError(
            "it is damaged, or holds objects that only its own code can read. Save model.state_dict() on its own"
        ) from error
    if _is_state(content):
        return dict(content)
    entries = content if isinstance(content, Mapping) else {}
    nests = [name for name, value in entries.items() if _is_state(value)]
    nests = [name for name in _NESTS if name in nests][:1] or nests
    if len(nests) > 1:
        raise ValueError(f"it holds several sets of weights, {listed(map(str, nests))}. Save the one to use on its own")
    if not nests:
        raise ValueError(
            "it holds no state dictionary. A whole pickled model is never loaded, since that would run code from the "
            "file: save model.state_dict() instead"
        )
    return dict(entries[nests[0]])


def unwrapped(state: State, model: nn.Module) -> State:
    """`state` without the prefixes that DataParallel, `torch.compile` and Lightning put before the model's own keys."""
    state = {key.replace("_orig_mod.", ""): value for key, value in state.items()}
    wanted = model.state_dict().keys()
    prefixes = dict.fromkeys(["", *(key[: end + 1] for key in state for end, c in enumerate(key[:80]) if c == ".")])
    found = {prefix: sum(prefix + key in state for key in wanted) for prefix in prefixes}
    best, *rivals = (prefix for prefix, count in found.items() if count == max(found.values()))
    if rivals and 2 * found[best] > len(wanted):
        raise ValueError(f"it holds several such models, under {listed([best, *rivals])}. Save one on its own")
    inside = {key.removeprefix(best): value for key, value in state.items() if key.startswith(best)}
    outside = {key: value for key, value in state.items() if not key.startswith(best)}
    return inside | {key: value for key, value in outside.items() if not _BESIDE.search(key.partition(".")[0])}


def load_whole(model: nn.Module, state: State, dropped: tuple[str, ...] = ()) -> None:
    """Every weight of the model must be given, and nothing more but those whose keys begin with one of `dropped`."""
    wanted = model.state_dict()
    shapes = {key: (list(state[key].shape), list(value.shape)) for key, value in wanted.items() if key in state}
    faults = [f"'{key}' is {ours}, not {theirs}" for key, (ours, theirs) in shapes.items() if ours != theirs][:3]
    if missing := [key for key in wanted if key not in state and not key.endswith("num_batches_tracked")]:
        faults.append(f"it lacks {listed(missing, 4)}")
    if extra := [key for key in state if key not in wanted and not key.startswith(dropped)]:
        faults.append(f"the model has no place for {listed(extra, 4)}")
    if broken := [key for key in shapes if not state[key].isfinite().all()]:
        faults.append(f"there are values that are not finite in {listed(broken, 4)}")
    if faults:
        raise ValueError("; ".join(faults))
    model.load_state_dict(state, strict=False)


def _is_state(value: object) -> bool:
    return isinstance(value, Mapping) and bool(value) and all(isinstance(item, Tensor) for item in value.values())
