"""The processes that work on one run. All run the same code on the same batches, and share out only the backbone."""

import atexit
import gc
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed

from uda.adapt.hardware.launcher import local_rank, world_size

Item = TypeVar("Item")
Result = TypeVar("Result")

_CHUNK = 128


@dataclass(frozen=True)
class ProcessGroup:
    rank: int = 0
    size: int = 1

    def broadcast(self, value: Item) -> Item:
        held = [value]
        if self.size > 1:
            distributed.broadcast_object_list(held)
        return held[0]

    def share_out(self, work: Callable[[Iterable[Item]], Iterator[Result]], items: Iterable[Item]) -> Iterator[Result]:
        """Each process does `work` on its share of `items`, and gets everyone's results."""
        if self.size == 1:
            yield from work(items)
            return
        results = work(islice(items, self.rank, None, self.size))
        while True:
            chunks: list[Any] = [None] * self.size
            distributed.all_gather_object(chunks, list(islice(results, _CHUNK)))
            if not any(chunks):
                return
            yield from chain.from_iterable(chunks)

    def average(self, tensors: list[Tensor]) -> None:
        """In place, and in one message."""
        if self.size > 1 and tensors:
            flat = torch.cat([tensor.flatten() for tensor in tensors]) / self.size
            distributed.all_reduce(flat)
            for tensor, part in zip(tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True):
                tensor.copy_(part.view(tensor.shape))


SINGLE_PROCESS = ProcessGroup()


def join_process_group(device: torch.device) -> tuple[ProcessGroup, torch.device]:
    """Meet the other processes, if a launcher started any. Each takes a GPU of its own."""
    if world_size() == 1:
        return SINGLE_PROCESS, device
    if device.type == "cuda":
        device = torch.device("cuda", local_rank() % torch.cuda.device_count())
        torch.cuda.set_device(device)
    elif device.type == "mps":  # it has no collective operations
        device = torch.device("cpu")
    if not distributed.is_initialized():  # kept to the end, since a second meeting in one launch hangs
        distributed.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
        atexit.register(_leave)
    return ProcessGroup(distributed.get_rank(), distributed.get_world_size()), device


def _leave() -> None:
    if distributed.is_initialized():
        gc.collect()  # a dead model still holds the group, whose threads abort the process if they outlive Python
        distributed.destroy_process_group()


def barrier() -> None:
    if world_size() > 1:
        distributed.all_reduce(torch.zeros(1))
