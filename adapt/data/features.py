"""A domain as training sees it: the frozen pass's output for every image, in an order that depends on content alone."""

import hashlib
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from rich.filesize import decimal
from torch import Tensor

from uda.adapt.data.cache import cache_folder
from uda.adapt.hardware.devices import send
from uda.errors import RunError
from uda.images import check_readable, class_names
from uda.infer.stream import Record
from uda.models.network import Tail, to_unit_range


@dataclass(frozen=True)
class Features:
    """Position `i` is the image with the `i`th smallest content hash, so any first few are a fair sample."""

    store: Tensor
    rows: Tensor
    """Each image's row in `store`."""
    labels: Tensor
    """Class indices. Empty for a target, whose labels are never read."""
    digests: list[bytes] = field(default_factory=list)
    """By row of `store`."""
    classes: list[str] = field(default_factory=list)
    skipped: list[tuple[str, str]] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def holds_images(self) -> bool:
        return self.store.dtype == torch.uint8

    @property
    def ordered_digests(self) -> list[bytes]:
        return [self.digests[row] for row in self.rows.tolist()]

    @property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(self.labels.numpy().tobytes())
        digest.update(b"".join(self.ordered_digests))
        return digest.hexdigest()

    def take(self, positions: Tensor, device: torch.device) -> Tensor:
        return as_inputs(send(self.store[send(self.rows[positions], self.store.device)], device))

    def resident(self, device: torch.device) -> "Features":
        """With its store on a GPU, if that takes no more than a quarter of the memory that is free there."""
        fits = device.type == "cuda" and self.store.nbytes < torch.cuda.mem_get_info(device)[0] / 4
        return replace(self, store=self.store.to(device)) if fits else self

    def subset(self, positions: Tensor) -> "Features":
        return replace(self, rows=self.rows[positions], labels=self.labels[positions] if self.classes else self.labels)

    def sample(self, most: int) -> "Features":
        """About `most` images: the first ones or, where there are labels, an equal share of each class's first."""
        if not self.classes:
            return self.subset(torch.arange(min(most, len(self))))
        share = fair_share(most, len(self), len(self.classes))
        members = [(self.labels == label).nonzero()[:share, 0] for label in range(len(self.classes))]
        return self.subset(torch.cat(members).sort().values)

    def batches(self, device: torch.device) -> Iterator[Tensor]:
        values = 500_000 if device.type == "cpu" else 16_000_000  # a CPU is fastest on what fits its cache
        size = min(1024, max(16, values // self.store[0].numel()))
        for positions in torch.arange(len(self)).split(size):
            yield self.take(positions, device)

    @torch.no_grad()
    def embeddings(self, model: Tail, device: torch.device) -> Tensor:
        model.eval().to(device)
        return torch.cat([model.embed(batch).cpu() for batch in self.batches(device)])

    def values(self) -> Tensor:
        return self.take(torch.arange(len(self)), torch.device("cpu"))


def fair_share(most: int, images: int, classes: int) -> int:
    """How many to take from each class for a sample of about `most` images."""
    return max(5, most // classes) if images > most else most


def as_inputs(outputs: Tensor) -> Tensor:
    """What a tail takes, from a batch of the frozen pass's outputs."""
    return to_unit_range(outputs) if outputs.dtype == torch.uint8 else outputs.float()


def collect(records: Iterable[Record[NDArray[Any]]], what: str, expected: int | None = None) -> Features:
    """Gather the frozen pass's outputs in a nameless file, so that they need not fit in memory or be cleaned up."""
    digests: list[bytes] = []
    labels, skipped = [], []
    with tempfile.TemporaryFile(dir=cache_folder()) as file:
        for record in records:
            if record.outputs is None:
                skipped.append(record.failure)
                continue
            output = record.outputs
            if not digests and expected:
                _check_room(expected * output.nbytes, what)
            file.write(output.tobytes())
            digests.append(record.digest)
            if record.label is not None:
                labels.append(record.label)
        check_readable(len(digests), skipped, what)
        file.flush()
        store = torch.from_numpy(np.memmap(file, output.dtype, "r+", shape=(len(digests), *output.shape)))
    classes = class_names(labels) if labels else []
    index = {name: position for position, name in enumerate(classes)}
    rows = sorted(range(len(digests)), key=lambda row: (digests[row], labels[row : row + 1]))
    ordered = torch.tensor([index[labels[row]] for row in rows] if labels else [], dtype=torch.long)
    return Features(store, torch.tensor(rows), ordered, digests, classes, skipped)


def _check_room(needed: int, what: str) -> None:
    if needed > (free := shutil.disk_usage(cache_folder()).free):
        raise RunError(
            f"Training on {what} needs {decimal(needed)} in {cache_folder()}, and {decimal(free)} are free. "
            "Set UDA_CACHE to a folder on a larger disk, or use --tune head or a smaller --image-size."
        )
