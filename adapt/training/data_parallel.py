"""Running a backbone's stages on a batch that is split over processes, with the result that one process would get.

Every process gets all the embeddings back. So the head and every method see the whole batch, and a loss such as NWD,
which is no sum over images, needs no code of its own.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.nn import functional
from torch.nn.modules._functions import SyncBatchNorm
from torch.nn.parallel import DistributedDataParallel
from torch.overrides import TorchFunctionMode

from uda.adapt.hardware.devices import own_generators
from uda.adapt.hardware.process_group import ProcessGroup
from uda.adapt.methods.reversal import reverse_gradient


class Sharded:
    def __init__(self, stages: nn.Module, processes: ProcessGroup) -> None:
        self._stages, self._processes = stages, processes

    def __call__(self, inputs: Tensor) -> Tensor:
        rank, size = self._processes.rank, self._processes.size
        start, end = len(inputs) * rank // size, len(inputs) * (rank + 1) // size
        if len(inputs) < size:  # the remainder of a pass over a domain; a training batch is never so small
            embeddings: Tensor = self._stages(inputs)
            return embeddings
        stages = self._parallel if torch.is_grad_enabled() else self._stages
        with own_generators(inputs.device), _SharedBatchNorm():
            # Dropout must differ between the shares, and the generator that draws the batches must not.
            torch.manual_seed(int(torch.randint(2**31, ())) + rank)
            own = stages(inputs[start:end]).float()
        whole = functional.pad(own.detach(), (0, 0, start, len(inputs) - end))
        distributed.all_reduce(whole)
        # The shares' gradients must add up, and DistributedDataParallel takes their mean.
        return torch.cat([whole[:start], reverse_gradient(own, -size), whole[end:]])

    @cached_property
    def _parallel(self) -> nn.Module:
        """Built at the first step, when the weights have their device and layout."""
        return DistributedDataParallel(self._stages, broadcast_buffers=False, find_unused_parameters=True)


class _SharedBatchNorm(TorchFunctionMode):
    """torch's batch norm over every GPU's images, with no layer swapped: the saved network shares these very layers."""

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        arguments: Sequence[Any] = (),
        keywords: Mapping[str, Any] | None = None,
    ) -> Any:
        if function is functional.batch_norm and keywords and keywords["training"]:
            return _batch_norm(*arguments, **keywords)
        return function(*arguments, **keywords or {})


def _batch_norm(
    values: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    *,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Tensor:
    group = distributed.group.WORLD, distributed.get_world_size()
    return SyncBatchNorm.apply(values, weight, bias, running_mean, running_var, eps, momentum, *group)
