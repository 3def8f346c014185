"""A run's answers from its network in torch, with the labels that its fp32 file would give."""

from collections.abc import Iterable, Iterator
from itertools import tee
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from uda.adapt.data.features import as_inputs
from uda.adapt.data.frozen_pass import FrozenPass
from uda.adapt.storage.trained import Trained, readout
from uda.images import Sample
from uda.infer.label_free.statistics import Floats, Indices
from uda.infer.metrics.paired import BeforeAndAfter, Paired
from uda.infer.outputs import ArrayOutputs, rows
from uda.infer.stream import batched
from uda.models.network import Tail
from uda.progress import Reporter

_BATCH = 64
# int8 seldom moves the odds between two classes by more than this factor.
_CLOSE_ODDS = 2.0


def close_calls(probabilities: Floats) -> Indices:
    """The rows in which a second class is so likely that rounding may have chosen the first."""
    rivals = _CLOSE_ODDS * probabilities > probabilities.max(axis=1, keepdims=True)
    return np.flatnonzero(rivals.sum(axis=1) > 1)


def answer(
    samples: Iterable[Sample], trained: Trained, source_only: Tail | None, device: torch.device, reporter: Reporter
) -> Iterator[Paired]:
    """Close calls are embedded again in fp32. The `source_only` model has the same prefix, and sees the same output."""
    tail, earlier = trained.network.tail().to(device), source_only and source_only.eval().to(device)
    frozen, exact = (FrozenPass(trained.network, device, reporter, exact=exact) for exact in (False, True))

    def outputs(inputs: torch.Tensor) -> ArrayOutputs:
        return readout(tail.head, tail.embed(inputs), trained.epsilon).map(lambda values: values.cpu().numpy())

    @torch.no_grad()
    def classify(read: list[tuple[Sample, NDArray[Any]]]) -> Iterable[tuple[ArrayOutputs, BeforeAndAfter | None]]:
        features = np.stack([one for _, one in read])
        found = outputs(inputs := as_inputs(torch.from_numpy(features).to(device)))
        if frozen.rounds and len(close := close_calls(found.probabilities)):
            for row, record in zip(close, exact([read[row][0] for row in close]), strict=True):
                features[row] = features[row] if record.outputs is None else record.outputs
            found = outputs(inputs := as_inputs(torch.from_numpy(features).to(device)))
        if earlier is None:
            return [(one, None) for one in rows(found)]
        classes = earlier(inputs).argmax(dim=1).tolist(), found.probabilities.argmax(axis=1).tolist()
        return zip(rows(found), map(BeforeAndAfter, *classes), strict=True)

    samples, again = tee(samples)
    for batch in batched(zip(frozen(samples), again, strict=True), _BATCH):
        read = [(sample, record.outputs) for record, sample in batch if record.outputs is not None]
        results = iter(classify(read) if read else ())
        for one, _ in batch:
            found, both = (None, None) if one.outputs is None else next(results)
            yield one.with_outputs(found), both
