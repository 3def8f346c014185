"""What a run's model gave for its own target, kept so that `predict` and `evaluate` need not compute it again."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from uda.errors import InputError
from uda.images import DECODER_VERSION
from uda.infer.label_free.statistics import Indices
from uda.infer.metadata import Metadata
from uda.infer.outputs import ArrayOutputs, Outputs
from uda.infer.runs.folder import SOURCE_ONLY_WEIGHTS, STATISTICS, WEIGHTS

ANSWERS = "answers.safetensors"
_KEPT = ("probabilities", "confidence", "lsd")
_MOST_PROBABILITIES = 2**24  # 67 MB. Images past that are computed when they are asked for.
_MODEL, _DIGESTS, _SOURCE_ONLY = "model", "digests", "source_only"


@dataclass(frozen=True)
class Answers:
    metadata: Metadata
    rows: dict[bytes, int]
    """By the digest of an image's content, so that an edited image has none and a renamed one keeps its own."""
    outputs: ArrayOutputs
    source_only: Indices | None
    """The class that the source-only model gave each image."""

    def outputs_for(self, digest: bytes) -> ArrayOutputs | None:
        row = self.rows.get(digest)
        return None if row is None else self.outputs.map(lambda values: values[row])


def model_digest(run: Path) -> str:
    """Of all that decides a run's answers."""
    digest = hashlib.sha256(str(DECODER_VERSION).encode())
    for name in (WEIGHTS, SOURCE_ONLY_WEIGHTS, STATISTICS):
        with suppress(FileNotFoundError), (run / name).open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def save_answers(
    run: Path, metadata: Metadata, digests: Sequence[bytes], outputs: ArrayOutputs, source_only: Indices | None
) -> None:
    """The run's weights and statistics must be in the folder already."""
    arrays: dict[str, NDArray[Any]] = {name: np.asarray(outputs.named()[name], np.float32) for name in _KEPT}
    arrays[_DIGESTS] = np.frombuffer(b"".join(digests), np.uint8).reshape(len(digests), -1)
    if source_only is not None:
        arrays[_SOURCE_ONLY] = np.asarray(source_only, np.int32)
    most = _MOST_PROBABILITIES // len(metadata.classes)
    kept = {name: np.ascontiguousarray(values[:most]) for name, values in arrays.items()}
    entries = replace(metadata, statistics=None).entries() | {_MODEL: model_digest(run)}
    (run / ANSWERS).write_bytes(safetensors.numpy.save(kept, entries))


def load_answers(run: Path, digest: str) -> Answers | None:
    """They only ever save time: None if they are missing, damaged, or not those of the model with that `digest`."""
    try:
        arrays = safetensors.numpy.load((run / ANSWERS).read_bytes())
        with safe_open(run / ANSWERS, "numpy") as file:
            entries = file.metadata() or {}
        if entries[_MODEL] != digest:
            return None
        rows = {digest.tobytes(): row for row, digest in enumerate(arrays[_DIGESTS])}
        outputs = Outputs(embedding=np.empty((len(arrays[_DIGESTS]), 0)), **{name: arrays[name] for name in _KEPT})
        return Answers(Metadata.from_entries(entries, run / ANSWERS), rows, outputs, arrays.get(_SOURCE_ONLY))
    except (OSError, ValueError, KeyError, SafetensorError, InputError):
        return None
