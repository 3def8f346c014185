"""Adapting a network's batch-norm statistics to the target, which takes no source and no training."""

import math

import torch
from torch import Tensor

from uda.adapt.data.features import Features
from uda.adapt.training.loop import Trainer
from uda.models.network import Tail

_NORM_IMAGES, _NORM_BATCH = 512, 64
_DEPTHS = (0, 0.25, 0.5, 1)


@torch.no_grad()
def adopt_batch_norm(model: Tail, target: Features, trainer: Trainer) -> bool:
    """Give G the target's batch-norm statistics (Li et al. 2016), as deep as that helps. False if nothing changed.

    Early layers' statistics describe the images' look. Later ones describe the mix of classes too, and those of a
    skewed target would spread it over all the classes. The model shows that as doubt, so confidence picks the depth.
    """
    layers, sample, device = model.batch_norms(), target.sample(_NORM_IMAGES), trainer.device
    if not layers or len(sample) < 2:
        return False
    model.eval().to(device)
    statistics = [buffer for layer in layers for buffer in layer.buffers()]
    owners = [depth for depth, layer in enumerate(layers) for _ in layer.buffers()]
    original = [buffer.clone() for buffer in statistics]
    _measure(model, sample, device)
    measured = [buffer.clone() for buffer in statistics]

    def adopt(depth: int) -> None:
        """A layer's statistics depend only on the layers before it, so one measurement serves every depth."""
        for buffer, owner, old, new in zip(statistics, owners, original, measured, strict=True):
            buffer.copy_(new if owner < depth else old)

    def predictions(depth: int) -> tuple[float, Tensor]:
        adopt(depth)
        top = torch.cat([model(batch).softmax(dim=1) for batch in sample.batches(device)]).max(dim=1)
        return float(top.values.mean()), top.indices

    depths = sorted({math.ceil(share * len(layers)) for share in _DEPTHS})
    tracked = trainer.reporter.track(depths, "Trying the target's batch-norm statistics", len(depths))
    trials = {depth: predictions(depth) for depth in tracked}
    # A large shift can leave a model sure of one wrong class. Then even the early layers change most of its answers.
    if (trials[0][1] != trials[depths[1]][1]).float().mean() > 0.5:
        del trials[0]
    best = trainer.processes.broadcast(max(trials, key=lambda depth: trials[depth][0]))
    adopt(best)
    return best > 0


def _measure(model: Tail, images: Features, device: torch.device) -> None:
    layers = model.batch_norms()
    momenta, batches = [layer.momentum for layer in layers], math.ceil(len(images) / _NORM_BATCH)
    for seen, positions in enumerate(torch.arange(len(images)).tensor_split(batches), start=1):
        for layer in layers:
            layer.train().momentum = 1 / seen  # an even mean over the batches
        model.extract(images.take(positions, device))
    for layer, momentum in zip(layers, momenta, strict=True):
        layer.eval().momentum = momentum
