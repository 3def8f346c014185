"""Quick measurements of how well a network suits the images, with no target label."""

import hashlib
from contextlib import closing

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics import cohen_kappa_score, recall_score
from sklearn.neighbors import NearestNeighbors

from uda import __version__
from uda.adapt.config.settings import Recipe
from uda.adapt.data.cache import Cache
from uda.adapt.data.features import Features
from uda.adapt.data.frozen_pass import weights_digest
from uda.adapt.storage.trained import weights_file
from uda.adapt.training.loop import Trainer
from uda.infer.label_free.statistics import Floats, Indices, unit
from uda.models.network import Tail
from uda.models.small import SMALL_CNN

_FOLDS, _FEWEST = 5, 20
_TWINS = 0.99


def carries_over(predictions: Indices, source: Features, target: Floats) -> bool:
    """Whether a network's `predictions` follow the `target`'s frozen features better than a probe on those does.

    The network never saw these features, so it cannot have made its own mistakes look tidy in them.
    """
    _, distinct = np.unique(scenes(target), return_index=True)
    if len(distinct) < _FEWEST:
        return False
    search = NearestNeighbors(n_neighbors=5).fit(_about_mean(unit(target[distinct])))
    neighbours = search.kneighbors(return_distance=False)

    def consistency(labels: Indices) -> float:
        pairs = labels.repeat(neighbours.shape[1]), labels[neighbours].ravel()
        return float(cohen_kappa_score(*pairs)) if len(set(labels)) > 1 else 0.0

    probed = _probe(source.values().numpy(), source.labels.numpy(), target[distinct])
    return consistency(predictions[distinct]) > consistency(probed)


def scenes(vectors: Floats) -> Indices:
    """A number for each row. Near-identical rows, such as frames of one video, share theirs."""
    directions = _about_mean(vectors)
    return connected_components(directions @ directions.T > _TWINS, directed=False)[1]


def probe_accuracy(source: Features) -> float | None:
    """Cross-validated, and a mean over the classes."""
    values, labels = source.values().numpy(), source.labels.numpy()
    fold, truth, predicted = scenes(values) % _FOLDS, [], []
    for index in range(_FOLDS):
        known, held = _split(labels, fold == index)
        if len(held) and len(set(labels[known])) > 1:
            truth += labels[held].tolist()
            predicted += _probe(values[known], labels[known], values[held]).tolist()
    return _mean_class_accuracy(np.array(truth), np.array(predicted))


def _probe(values: Floats, labels: Indices, others: Floats) -> Indices:
    centre = unit(values).mean(axis=0)
    ridge = RidgeClassifier(0.3, class_weight="balanced").fit(unit(unit(values) - centre), labels)
    return ridge.predict(unit(unit(others) - centre))


def trial_accuracy(model: Tail, source: Features, recipe: Recipe, trainer: Trainer) -> float | None:
    pixels, labels = source.values().flatten(1).numpy(), source.labels.numpy()
    known, held = _split(labels, scenes(pixels - pixels.mean(axis=1, keepdims=True)) % _FOLDS == 0)
    if not len(held):
        return None
    _train_once(model, source.subset(torch.from_numpy(known)), recipe, trainer)
    return _mean_class_accuracy(labels[held], predictions_of(model, source.subset(torch.from_numpy(held)), trainer))


def _train_once(model: Tail, source: Features, recipe: Recipe, trainer: Trainer) -> None:
    """Through the cache, since a source is usually adapted again: to another target, or with a few more labels."""
    digest = hashlib.sha256(weights_digest(model, repr((__version__, recipe, trainer.device.type))))
    for part in (source.store[source.rows], source.labels):
        digest.update(part.numpy().data)
    with closing(Cache()) as cache:
        if weights := trainer.processes.broadcast(cache.get(digest.digest())):
            model.to(trainer.device).load_state_dict(safetensors.torch.load(weights))
        else:
            trainer.fit(f"Trying {SMALL_CNN}", model, recipe, source)
            cache.put(digest.digest(), weights_file(model.state_dict()))


@torch.no_grad()
def predictions_of(model: Tail, images: Features, trainer: Trainer) -> Indices:
    return torch.cat([model(batch).argmax(dim=1) for batch in images.batches(trainer.device)]).cpu().numpy()


def _about_mean(vectors: Floats) -> Floats:
    return unit(vectors - vectors.mean(axis=0))


def _split(labels: Indices, held: NDArray[np.bool_]) -> tuple[Indices, Indices]:
    """The positions to learn from, and the held-out ones whose class is among them."""
    return np.flatnonzero(~held), np.flatnonzero(held & np.isin(labels, labels[~held]))


def _mean_class_accuracy(truth: Indices, predicted: Indices) -> float | None:
    if len(truth) < _FEWEST:
        return None
    return float(recall_score(truth, predicted, labels=np.unique(truth), average="macro"))
