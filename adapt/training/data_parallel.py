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

from uda.adapt.hardware.process_group import ProcessGroup
from uda.adapt.methods.reversal import reverse_gradient


class Sharded:
    def __init__(self, stages: nn.Module, processes: ProcessGroup) -> None:
        self._stages, self._team = stages, processes

    def __call__(self, inputs: Tensor) -> Tensor:
        rank, size = self._team.rank, self._team.size
        start, end = len(inputs) * rank // size, len(inputs) * (rank + 1) // size
        if len(inputs) < size:  # the remainder of a pass over a domain; a training batch is never so small
            embeddings: Tensor = self._stages(inputs)
            return embeddings
        stages = self._parallel if torch.is_grad_enabled() else self._stages
        with torch.random.fork_rng(devices=[inputs.device] if inputs.is_cuda else []), _SharedBatchNorm():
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
    """Batch norm over every process's images. Unlike `nn.SyncBatchNorm` it swaps no layer, and works on a CPU too."""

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
    if values.is_cuda:
        group = distributed.group.WORLD, distributed.get_world_size()
        fused: Tensor = SyncBatchNorm.apply(values, weight, bias, running_mean, running_var, eps, momentum, *group)
        return fused
    channels = values.shape[1]
    variance, mean = (part.double() for part in torch.var_mean(values, [0, *range(2, values.ndim)], correction=0))
    moments = torch.stack([torch.ones_like(mean), mean, variance + mean.square()]) * (values.numel() // channels)
    count, total, squares = _Sum.apply(moments)
    mean = total / count
    variance = squares / count - mean.square()
    if running_mean is not None and running_var is not None:
        running_mean.lerp_(mean.detach().to(values), momentum)
        running_var.lerp_((variance * count / (count - 1)).detach().to(values), momentum)
    scale = (variance + eps).rsqrt() * (1 if weight is None else weight)
    offset = (0 if bias is None else bias) - mean * scale
    shape = (channels, *[1] * (values.ndim - 2))
    return torch.addcmul(offset.to(values).view(shape), values, scale.to(values).view(shape))


class _Sum(torch.autograd.Function):
    """Over the processes, forwards and backwards."""

    @staticmethod
    def forward(context: object, values: Tensor) -> Tensor:
        total = values.contiguous().clone()
        distributed.all_reduce(total)
        return total

    @staticmethod
    def backward(context: object, *gradients: Tensor) -> Tensor:
        return _Sum.forward(context, gradients[0])
