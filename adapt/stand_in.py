"""What takes the source's place when its images are gone."""

import math

import numpy as np
import torch

from ..infer.statistics import ClassStatistics
from ..models.network import Tail
from .domain import Domain

_DRAWN, _LEAST_PER_CLASS = 8000, 10
_NORM_IMAGES, _NORM_BATCH = 1024, 64


def drawn_source(statistics: ClassStatistics, classes: list[str], seed: int) -> Domain:
    """Embeddings drawn about each class's mean, with the covariance that the classes share."""
    labels = torch.arange(len(classes)).repeat(max(_LEAST_PER_CLASS, _DRAWN // len(classes)))
    variances, axes = np.linalg.eigh(statistics.covariance)  # it is singular when the source was small
    root = torch.from_numpy((axes * np.sqrt(variances.clip(0))).T)
    noise = torch.randn(len(labels), len(root), generator=torch.Generator().manual_seed(seed))
    values = torch.tensor(statistics.means)[labels] + noise @ root
    return Domain(values, torch.arange(len(labels)), labels, classes=classes)


@torch.no_grad()
def adopt_batch_norm(model: Tail, target: Domain, device: torch.device) -> bool:
    """Replace G's batch-norm statistics by the target's (Li et al. 2016). False if nothing changed."""
    layers = model.batch_norms()
    count = min(len(target), _NORM_IMAGES)
    if not layers or count < 2:
        return False
    model.eval().to(device)
    momenta = [layer.momentum for layer in layers]
    for seen, positions in enumerate(torch.arange(count).tensor_split(math.ceil(count / _NORM_BATCH)), start=1):
        for layer in layers:
            layer.train().momentum = 1 / seen  # an even mean over the batches
        model.extract(target.take(positions, device))
    for layer, momentum in zip(layers, momenta, strict=True):
        layer.eval().momentum = momentum
    return True
