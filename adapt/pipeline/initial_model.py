"""What a run starts from: a new network, a finished run's, or the user's own classifier."""

from dataclasses import dataclass, replace

import torch

from uda.adapt.config.own_model import OwnModel
from uda.adapt.config.recipes import FINE_TUNING, WITHOUT_SOURCE
from uda.adapt.config.settings import Recipe
from uda.adapt.data.survey import Survey
from uda.adapt.methods import AUTO, AUTO_WITHOUT_EXTRACTOR, AUTO_WITHOUT_SOURCE
from uda.adapt.pipeline.backbone_choice import choose, describe
from uda.adapt.pipeline.job import Job
from uda.adapt.storage.trained import Trained
from uda.adapt.training.loop import Trainer
from uda.errors import InputError
from uda.images import Resize, class_names, fit_depth, match_classes
from uda.infer.label_free.statistics import ClassStatistics
from uda.infer.metadata import Metadata
from uda.models.architecture import Architecture, Depth
from uda.models.heads import BottleneckHead
from uda.models.network import Network
from uda.models.small import SMALL_NETWORKS
from uda.progress import Reporter
from uda.text import listed

_DEPTH_IMAGES = 200


@dataclass(frozen=True)
class Start:
    recipe: Recipe
    """With nothing left on `auto`."""
    network: Network
    classes: list[str]
    choice: str
    """Which network is trained, and why."""
    statistics: ClassStatistics | None = None
    """Those that a finished run kept of its source."""

    def trained(self, statistics: ClassStatistics | None) -> Trained:
        """The network as it stands now."""
        metadata = Metadata(self.classes, self.network.architecture.resize, statistics)
        return Trained(self.network, metadata, self.recipe.epsilon)


def new_network(job: Job, source: Survey, target: Survey | None, trainer: Trainer) -> Start:
    classes = class_names(map(str, source.members))
    at_hand = [target.kept[digest] for digest in sorted(target.kept)[:_DEPTH_IMAGES]] if target else []
    depth = fit_depth(source.sample(_DEPTH_IMAGES), at_hand)
    job = _sparing_the_level(job, Resize(1, depth=depth))

    def build(recipe: Recipe) -> Network:
        assert recipe.image_size and recipe.tune != "auto"
        if recipe.backbone in SMALL_NETWORKS and recipe.tune != "all":
            raise InputError(f"{recipe.backbone} has no pretrained weights, so it needs --tune all.")
        torch.manual_seed(recipe.seed)
        resize = Resize(recipe.image_size, depth=depth)
        architecture = Architecture(recipe.backbone, recipe.head, resize, recipe.tune, recipe.crop_fraction)
        return Network(architecture, len(classes), pretrained=True, weights=job.backbone_weights)

    recipe, network, choice = choose(job, source, build, trainer)
    return Start(recipe, network, classes, choice)


def given_model(job: Job, source: Survey | None, reporter: Reporter) -> Start:
    assert job.model
    trained = Trained.of(job.model, reporter) if isinstance(job.model, OwnModel) else Trained.load(job.model)
    network, classes, statistics = trained.network, trained.metadata.classes, trained.metadata.statistics
    job = _sparing_the_level(job, trained.metadata.resize)
    if source:
        present = match_classes(class_names(map(str, source.members)), classes).values()
        if absent := [name for index, name in enumerate(classes) if index not in present]:
            raise InputError(
                f"The source has no image of the model's class {listed(absent)}. Add some, or no --source."
            )

    # Class statistics describe a frozen backbone's embeddings, at the unit length that only this head takes.
    can_draw = bool(statistics) and isinstance(network.head, BottleneckHead)
    tune: Depth = network.architecture.tune if job.recipe.tune == "auto" else job.recipe.tune
    if tune == "head" and not (source or can_draw):
        if job.recipe.tune == "head":
            raise InputError("With no source this model's classifier stays frozen, so --tune head would train nothing.")
        tune = "all"
    network.cut(tune)
    torch.manual_seed(job.recipe.seed)

    recipe, anchored = job.recipe, bool(source) or tune == "head"
    if job.recipe_name == "default" and tune != "head":
        recipe = (FINE_TUNING if anchored else WITHOUT_SOURCE).updated(job.settings)
    shape, automatic = network.architecture, AUTO if anchored else AUTO_WITHOUT_SOURCE
    if not network.tail().extractor_parameters():
        automatic = AUTO_WITHOUT_EXTRACTOR
    recipe = replace(
        recipe,
        method=automatic if recipe.method == "auto" else recipe.method,
        backbone=shape.backbone,
        head=shape.head,
        tune=tune,
        image_size=shape.resize.size,
        crop_fraction=shape.crop_fraction,
        epsilon=job.settings.get("epsilon", trained.epsilon),
    )
    how = ""
    if anchored and not source:
        how = ", with features drawn from its class statistics in place of the source"
    elif not anchored and list(network.head.classifier.parameters()):
        how = " but the classifier, which stays as it is"
    return Start(recipe, network, classes, f"{job.model}: {describe(recipe)}{how}.", statistics)


def _sparing_the_level(job: Job, resize: Resize) -> Job:
    """Varying the exposure would turn one class into another."""
    spare = resize.level_matters and job.recipe.augment == "jitter"
    return replace(job, settings={"augment": "framing", **job.settings}) if spare else job
