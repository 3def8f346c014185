"""Each image's nearest others, found a block at a time so that no matrix of all pairs is ever held."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from uda.infer.label_free import tuned
from uda.infer.label_free.statistics import Floats, Indices, unit

if TYPE_CHECKING:
    from scipy.sparse import csr_array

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

    @cached_property
    def links(self) -> "csr_array":
        """(images, images). Zero unless the choice is mutual, else the squared cosine relative to a typical nearest."""
        from scipy.sparse import csr_array

        near, (images, count) = self.cosines.clip(0), self.index.shape
        weights = (near / max(float(np.median(near[:, 0])), 1e-6)) ** 2
        chosen = csr_array((weights.ravel(), self.index.ravel(), np.arange(images + 1) * count), (images, images))
        return chosen.minimum(chosen.T)

    def smooth(self, votes: Floats) -> Floats:
        """Label propagation, in which an image's own vote counts as much as one close neighbour's."""
        result, total = votes, 1 + self.links.sum(axis=1)[:, None]
        for _ in range(tuned.ROUNDS):
            result = (votes + self.links @ result) / total
        return result


def scenes(values: Floats, reach: float) -> Indices:
    """A number for each image, which it shares with an earlier one that lies within the squared distance `reach`.

    An image joins only the first of a scene, so a slow drift does not chain everything into one.
    """
    first, squares = np.full(len(values), -1), np.square(values).sum(axis=1)
    for start in range(0, len(values), _BLOCK):
        block = slice(start, start + _BLOCK)
        close = squares[block, None] + squares - 2 * values[block] @ values.T <= reach + 1e-6
        for row, others in enumerate(close, start):
            if first[row] < 0:
                first[others & (first < 0)] = first[row] = row
    return np.unique(first, return_inverse=True)[1]
