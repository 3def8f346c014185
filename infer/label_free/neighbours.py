"""Each image's nearest others, found a block at a time so that no matrix of all pairs is ever held."""

from dataclasses import dataclass

import numpy as np

from uda.infer.label_free.statistics import Floats, Indices, unit

_BLOCK = 512


@dataclass(frozen=True)
class Neighbours:
    index: Indices
    """(images, count), nearest first. A lone image is its own neighbour."""
    cosines: Floats

    @classmethod
    def of(cls, values: Floats, count: int) -> "Neighbours":
        """By cosine, about the images' own mean."""
        directions = unit(values - values.mean(axis=0))
        count = max(1, min(count, len(values) - 1))
        index, cosines = [], []
        for start in range(0, len(values), _BLOCK):
            block = directions[start : start + _BLOCK] @ directions.T
            np.fill_diagonal(block[:, start:], -2)
            near = np.argpartition(block, -count, axis=1)[:, -count:]
            near = np.take_along_axis(near, np.argsort(-np.take_along_axis(block, near, 1), axis=1), 1)
            index.append(near)
            cosines.append(np.take_along_axis(block, near, 1))
        return cls(np.concatenate(index), np.concatenate(cosines))

    def weights(self) -> Floats:
        """Zero unless the choice is mutual. Otherwise the squared cosine, relative to a typical nearest one."""
        mutual = (self.index[self.index] == np.arange(len(self.index))[:, None, None]).any(axis=2)
        near = self.cosines.clip(0)
        weights: Floats = mutual * (near / max(float(np.median(near[:, 0])), 1e-6)) ** 2
        return weights

    def smooth(self, votes: Floats, rounds: int = 6) -> Floats:
        """Label propagation, in which an image's own vote counts as much as one close neighbour's."""
        weights, result = self.weights(), votes
        total = 1 + weights.sum(axis=1, keepdims=True)
        for _ in range(rounds):
            heard = votes.copy()
            for column, weight in zip(self.index.T, weights.T, strict=True):
                heard += weight[:, None] * result[column]
            result = heard / total
        return result
