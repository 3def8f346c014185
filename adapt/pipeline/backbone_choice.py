"""`--tune auto`: choosing between frozen pretrained features and a small network trained from scratch."""

import statistics
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from uda.adapt.config.recipes import FINE_TUNING, FROM_SCRATCH
from uda.adapt.config.settings import Recipe
from uda.adapt.data.features import Features, collect
from uda.adapt.data.frozen_pass import FrozenPass
from uda.adapt.data.survey import Survey
from uda.adapt.methods import AUTO
from uda.adapt.pipeline.backbone_trials import carries_over, predictions_of, probe_accuracy, trial_accuracy
from uda.adapt.pipeline.job import Job
from uda.adapt.training.loop import Trainer
from uda.errors import UnreadableImage
from uda.images import dimensions
from uda.models.backbones import DEFAULT_BACKBONE, DEFAULT_IMAGE_SIZE, default_image_size
from uda.models.network import Network
from uda.models.small import SMALL_CNN, SMALL_NETWORKS

# Past this size a network that looks at 32 pixels misses most of what there is.
SMALL_IMAGE = 128
# Below this, frozen features are missing what tells the classes apart, whatever the image size.
POOR_ACCURACY = 0.7
# A smaller lead on a few hundred held-out images is noise.
LEAD = 0.03
_PROBE_IMAGES, _TRIAL_IMAGES, _TRIAL_STEPS = 500, 4000, 300
_CLASSES = 100  # keeps the comparison small, however many there are


def settle(job: Job, backbone: str) -> Recipe:
    """The job's recipe for `backbone`, with nothing left on `auto`."""
    recipe = job.recipe
    tune = recipe.tune if recipe.tune != "auto" else "all" if backbone in SMALL_NETWORKS else "head"
    if job.recipe_name == "default" and tune != "head":
        recipe = (FROM_SCRATCH if backbone in SMALL_NETWORKS else FINE_TUNING).updated(job.settings)
    method, size = AUTO if recipe.method == "auto" else recipe.method, recipe.image_size or default_image_size(backbone)
    return replace(recipe, method=method, backbone=backbone, tune=tune, image_size=size)


def choose(
    job: Job, source: Survey, target: Survey | None, build: Callable[[Recipe], Network], trainer: Trainer
) -> tuple[Recipe, Network, str]:
    """The recipe, its untrained network, and a sentence that says why."""
    asked = job.recipe
    recipe = settle(job, DEFAULT_BACKBONE if asked.backbone == "auto" else asked.backbone)
    if asked.backbone != "auto" or asked.tune != "auto" or asked.image_size or job.backbone_weights:
        return recipe, build(recipe), f"{describe(recipe)}."

    side = _median_side(source)
    # Half the side is a quarter of the work, and still shows the backbone every pixel of such images.
    if target and max(side, _median_side(target)) <= (half := default_image_size(recipe.backbone) // 2):
        recipe = replace(recipe, image_size=half)
    network, source = build(recipe), source.with_at_most(_CLASSES)

    def embed(network: Network, images: Survey, most: int) -> Features:
        sample, what = images.sample(most), "the source" if images is source else "the target"
        frozen = partial(FrozenPass(network, trainer.device, trainer.reporter), vary_background=images is source)
        records = trainer.processes.share_out(frozen, sample)
        return collect(trainer.reporter.track(records, "Trying a network", sample.count), what)

    agreed = trainer.processes.broadcast  # rounding must not lead the processes to different networks
    known = embed(network, source, _PROBE_IMAGES)
    if (frozen := agreed(probe_accuracy(known))) is None:
        return recipe, network, f"{describe(recipe)}: the source has too few distinct images to compare networks."
    reason = f"its features get {frozen:.0%} of held-out source images right"
    if (side > SMALL_IMAGE and frozen >= POOR_ACCURACY) or frozen >= 1 - LEAD:
        return recipe, network, f"{describe(recipe)}: the images are {side} px across, and {reason}."

    rival = settle(job, SMALL_CNN)
    trial, settings = build(rival), replace(FROM_SCRATCH, steps=_TRIAL_STEPS, seed=rival.seed)
    small = agreed(trial_accuracy(trial.tail(), embed(trial, source, _TRIAL_IMAGES), settings, trainer))
    if small is not None:
        reason += f", and a small network trained from scratch {small:.0%}"
    if small is None or small < frozen + LEAD:
        return recipe, network, f"{describe(recipe)}: {reason}."
    if target and frozen >= POOR_ACCURACY:
        features, pixels = (embed(one, target, _PROBE_IMAGES) for one in (network, trial))
        if not agreed(carries_over(predictions_of(trial.tail(), pixels, trainer), known, features.values().numpy())):
            return recipe, network, f"{describe(recipe)}: {reason}, but that does not carry over to the target."
    reason = f"a short trial got {small:.0%} of held-out source images right, and frozen DINOv2 {frozen:.0%}"
    return rival, build(rival), f"{describe(rival)}: the images are {side} px across, {reason}."


def _median_side(images: Survey) -> int:
    sides = []
    for digest in sorted(images.kept)[:_PROBE_IMAGES]:
        with suppress(UnreadableImage):
            sides.append(max(dimensions(images.kept[digest].read())))
    return statistics.median_low(sides or [DEFAULT_IMAGE_SIZE])  # images too large to keep are not small


def describe(recipe: Recipe) -> str:
    depth = {"head": "frozen", "all": "all layers trained"}.get(str(recipe.tune), f"last {recipe.tune} blocks trained")
    return f"{recipe.backbone} at {recipe.image_size} px, {depth}"
