"""What takes the source's place beside a frozen backbone when its images are gone."""

import numpy as np
import torch

from uda.adapt.data.features import Features
from uda.infer.label_free.statistics import ClassStatistics

_DRAWN, _LEAST_PER_CLASS = 8000, 10


def drawn_source(statistics: ClassStatistics, classes: list[str], seed: int) -> Features:
    """Embeddings drawn about each class's mean, with the covariance that the classes share."""
    classes = classes[: len(statistics.means)]
    labels = torch.arange(len(classes)).repeat(max(_LEAST_PER_CLASS, _DRAWN // len(classes)))
    variances, axes = np.linalg.eigh(statistics.covariance)  # it is singular when the source was small
    root = torch.from_numpy((axes * np.sqrt(variances.clip(0))).T)
    noise = torch.randn(len(labels), len(root), generator=torch.Generator().manual_seed(seed))
    values = torch.tensor(statistics.means)[labels] + noise @ root
    return Features(values, torch.arange(len(labels)), labels, classes=classes)
