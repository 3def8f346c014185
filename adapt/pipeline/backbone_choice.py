"""`--tune auto`: choosing the backbone, image size and depth from the source alone."""

import statistics
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from scipy.sparse.csgraph import connected_components
from torch import Tensor
from torch.nn import functional

from uda.adapt.config.recipes import FINE_TUNING, FROM_SCRATCH
from uda.adapt.config.settings import Recipe
from uda.adapt.data.features import Features, collect
from uda.adapt.data.frozen_pass import FrozenPass
from uda.adapt.data.survey import Survey
from uda.adapt.methods import AUTO
from uda.adapt.pipeline.job import Job
from uda.adapt.training.loop import Trainer
from uda.errors import UnreadableImage
from uda.images import dimensions
from uda.models.backbones import DEFAULT_BACKBONE, default_image_size
from uda.models.network import Network
from uda.models.small import SMALL_CNN, SMALL_NETWORKS

# Up to this size a network that looks at 32 pixels sees most of what there is.
SMALL_IMAGE = 64
# Below this, frozen features are missing what tells the classes apart, whatever the image size.
POOR_ACCURACY = 0.7
# Pretrained features carry over to a new domain better, so the small network must do more than draw level.
ERROR_RATIO = 0.6
_PROBE_IMAGES, _TRIAL_IMAGES, _TRIAL_STEPS, _FOLDS = 500, 4000, 300, 5
_CLASSES = 100  # keeps the comparison small, however many there are
_TWINS = 0.99


def settle(job: Job, backbone: str) -> Recipe:
    """The job's recipe for `backbone`, with nothing left on `auto`."""
    recipe = job.recipe
    tune = recipe.tune if recipe.tune != "auto" else "all" if backbone in SMALL_NETWORKS else "head"
    if job.recipe_name == "default" and tune != "head":
        recipe = (FROM_SCRATCH if backbone in SMALL_NETWORKS else FINE_TUNING).updated(job.settings)
    method, size = AUTO if recipe.method == "auto" else recipe.method, recipe.image_size or default_image_size(backbone)
    return replace(recipe, method=method, backbone=backbone, tune=tune, image_size=size)


def choose(
    job: Job, source: Survey, build: Callable[[Recipe], Network], trainer: Trainer
) -> tuple[Recipe, Network, str]:
    """The recipe, its untrained network, and a sentence that says why."""
    asked = job.recipe
    recipe = settle(job, DEFAULT_BACKBONE if asked.backbone == "auto" else asked.backbone)
    network = build(recipe)
    if asked.backbone != "auto" or asked.tune != "auto" or asked.image_size or job.backbone_weights:
        return recipe, network, f"{describe(recipe)}."

    source = source.with_at_most(_CLASSES)

    def embed(network: Network, most: int) -> Features:
        images = source.sample(most)
        frozen = partial(FrozenPass(network, trainer.device, trainer.reporter), vary_background=True)
        records = trainer.processes.share_out(frozen, images)
        return collect(trainer.reporter.track(records, "Trying a network", images.count), "the source")

    frozen, side = trainer.processes.broadcast(probe_accuracy(embed(network, _PROBE_IMAGES))), _median_side(source)
    if frozen is None:
        return recipe, network, f"{describe(recipe)}: the source has too few distinct images to compare networks."
    reason = f"its features get {frozen:.0%} of held-out source images right"
    if side > SMALL_IMAGE and frozen >= POOR_ACCURACY:
        return recipe, network, f"{describe(recipe)}: the images are {side} px across, and {reason}."

    rival = settle(job, SMALL_CNN)
    trial = replace(FROM_SCRATCH, steps=_TRIAL_STEPS, seed=rival.seed)
    small = _trial_accuracy(candidate := build(rival), embed(candidate, _TRIAL_IMAGES), trial, trainer)
    small = trainer.processes.broadcast(small)  # rounding must not lead the processes to different networks
    if small is not None and 1 - small < ERROR_RATIO * (1 - frozen):
        reason = f"a short trial got {small:.0%} of held-out source images right, and frozen DINOv2 {frozen:.0%}"
        return rival, build(rival), f"{describe(rival)}: the images are {side} px across, {reason}."
    against = "" if small is None else f", and a small network trained from scratch {small:.0%}"
    return recipe, network, f"{describe(recipe)}: {reason}{against}."


def folds(vectors: Tensor) -> Tensor:
    """A fold for each row. Near-identical rows, such as frames of one video, share theirs."""
    directions = functional.normalize(vectors - vectors.mean(dim=0))
    _, groups = connected_components((directions @ directions.T > _TWINS).numpy(), directed=False)
    return torch.from_numpy(groups.astype(np.int64)) % _FOLDS


def probe_accuracy(source: Features) -> float | None:
    """Cross-validated accuracy of ridge regression from embeddings to classes."""
    values = source.values()
    values, fold = functional.normalize(values - values.mean(dim=0)), folds(values)
    goals = functional.one_hot(source.labels).float()
    right = []
    for index in range(_FOLDS):
        known, held = _split(source, fold == index)
        gram = values[known].T @ values[known] + 0.3 * torch.eye(values.shape[1])
        weights = torch.linalg.solve(gram, values[known].T @ goals[known])
        right.append((values[held] @ weights).argmax(dim=1) == source.labels[held])
    return _share(torch.cat(right))


def _trial_accuracy(network: Network, source: Features, recipe: Recipe, trainer: Trainer) -> float | None:
    pixels = source.values()
    known, held = _split(source, folds((pixels - pixels.mean(dim=(1, 2, 3), keepdim=True)).flatten(1)) == 0)
    if not len(held):
        return None
    model = network.tail()
    trainer.fit(f"Trying {SMALL_CNN}", model, recipe, source.subset(known))
    with torch.no_grad():
        predictions = torch.cat([model(batch).argmax(dim=1) for batch in source.subset(held).batches(trainer.device)])
    return _share(predictions.cpu() == source.labels[held])


def _split(source: Features, held: Tensor) -> tuple[Tensor, Tensor]:
    """The positions to learn from, and the held-out ones whose class is among them."""
    return (~held).nonzero()[:, 0], (held & torch.isin(source.labels, source.labels[~held])).nonzero()[:, 0]


def _share(right: Tensor) -> float | None:
    return float(right.float().mean()) if len(right) >= 20 else None


def _median_side(source: Survey) -> int:
    sides = []
    for sample in source.sample(_PROBE_IMAGES):
        with suppress(UnreadableImage):
            sides.append(max(dimensions(sample.read())))
    return statistics.median_low(sides)


def describe(recipe: Recipe) -> str:
    depth = {"head": "frozen", "all": "all layers trained"}.get(str(recipe.tune), f"last {recipe.tune} blocks trained")
    return f"{recipe.backbone} at {recipe.image_size} px, {depth}"
