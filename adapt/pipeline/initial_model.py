"""What a run starts from: a new network, a finished run's, or the user's own classifier."""

from dataclasses import dataclass, replace
from pathlib import Path

import torch

from uda.adapt.config.own_model import OwnModel
from uda.adapt.config.recipes import FINE_TUNING, WITHOUT_SOURCE
from uda.adapt.config.settings import SOURCE_ONLY, Recipe
from uda.adapt.data.survey import Survey
from uda.adapt.methods import AUTO, AUTO_WITHOUT_EXTRACTOR, AUTO_WITHOUT_SOURCE
from uda.adapt.pipeline.backbone_choice import choose, describe
from uda.adapt.pipeline.hints import Hints
from uda.adapt.pipeline.job import Job
from uda.adapt.pipeline.problem import Unadapted
from uda.adapt.storage.record import open_run
from uda.adapt.storage.trained import Trained
from uda.adapt.training.loop import Trainer
from uda.errors import InputError
from uda.images import Resize, class_names, fit_depth, match_classes
from uda.infer.label_free.statistics import ClassStatistics
from uda.infer.metadata import Metadata
from uda.infer.runs.folder import SOURCE_ONLY_WEIGHTS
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
    hints: Hints
    choice: str
    """Which network is trained, and why."""
    statistics: ClassStatistics | None = None
    """Those that a finished run kept."""
    unadapted: Unadapted | None = None
    specialised: bool = False
    """Whether the backbone has been trained on these classes."""
    draws_source: bool = False
    """Whether features drawn from the statistics stand in for the source."""

    @property
    def source_classes(self) -> list[str]:
        """The first classes, of which a source has images."""
        return self.hints.classes[: self.network.source_classes]

    def trained(self, statistics: ClassStatistics | None) -> Trained:
        """The network as it stands now."""
        hints, resize = self.hints, self.network.architecture.resize
        metadata = Metadata(hints.classes, resize, statistics, unknown=hints.unknown, taught=frozenset(hints.taught))
        return Trained(self.network, metadata, self.recipe.epsilon)


def new_network(job: Job, source: Survey, target: Survey | None, told: Survey | None, trainer: Trainer) -> Start:
    classes = class_names(map(str, source.members))
    hints = Hints.of(job, classes, told, len(classes))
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

    recipe, network, choice = choose(job, source, target, build, trainer)
    return Start(recipe, network, hints, choice)


def given_model(job: Job, source: Survey | None, target: Survey, told: Survey | None, reporter: Reporter) -> Start:
    assert job.model
    trained = Trained.of(job.model, reporter) if isinstance(job.model, OwnModel) else Trained.load(job.model)
    network, classes, statistics = trained.network, trained.metadata.classes, trained.metadata.statistics
    job = _sparing_the_level(job, trained.metadata.resize)
    unknown, taught = trained.metadata.unknown, open_run(job.model).record.taught if isinstance(job.model, Path) else {}
    named = classes[: len(classes) - unknown]
    hints = Hints.of(job, named, told, network.source_classes, unknown=unknown).after(taught, target)
    specialised = network.architecture.tune != "head" or bool(statistics and statistics.specialised)
    if source:
        needed = classes[: network.source_classes]
        present = match_classes(class_names(map(str, source.members)), needed).values()
        if absent := [name for index, name in enumerate(needed) if index not in present]:
            raise InputError(
                f"The source has no image of the model's class {listed(absent)}. Add some, or no --source."
            )

    # Class statistics describe a frozen backbone's embeddings, at the unit length that only this head takes.
    can_draw = bool(statistics) and isinstance(network.head, BottleneckHead)
    tune: Depth = network.architecture.tune if job.recipe.tune == "auto" else job.recipe.tune
    if hints.labels and not source and job.recipe.tune == "auto":
        tune = "head"  # labels can hold a head in place, and it trains in seconds
    if tune == "head" and not (source or can_draw or hints.labels):
        if job.recipe.tune == "head":
            raise InputError("With no source this model's classifier stays frozen, so --tune head would train nothing.")
        tune = "all"
    # What labels taught a run is given up only if they are there to teach it again.
    before = (
        _unadapted(job.model, network, tune) if isinstance(job.model, Path) and (hints.labels or not taught) else None
    )
    network.cut(tune)
    for model in (network, before.network) if before else (network,):
        model.head.confidence = None
        model.head.add_classes(len(hints.classes) - len(classes), before_last=unknown)
    unadapted = Unadapted(before.network.tail(), before.metadata.statistics) if before else None
    if unadapted and tune == "head":  # one backbone, so the source's statistics serve both
        statistics = unadapted.statistics or statistics
    torch.manual_seed(job.recipe.seed)

    recipe, anchored = job.recipe, bool(source) or (tune == "head" and can_draw)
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
    elif not anchored and tune != "head" and list(network.head.classifier.parameters()):
        how = " but the classifier, which stays as it is"
    choice = f"{job.model}: {describe(recipe)}{how}."
    return Start(recipe, network, hints, choice, statistics, unadapted, specialised, anchored and not source)


def _sparing_the_level(job: Job, resize: Resize) -> Job:
    """Varying the exposure would turn one class into another."""
    spare = resize.level_matters and job.recipe.augment == "jitter"
    return replace(job, settings={"augment": "framing", **job.settings}) if spare else job


def _unadapted(folder: Path, network: Network, tune: Depth) -> Trained | None:
    """The source-only model of an adapted run, if it differs from the adapted one only in layers that will train."""
    record = open_run(folder).record
    if not (folder / SOURCE_ONLY_WEIGHTS).is_file() or (record.result.shipped == SOURCE_ONLY and not record.taught):
        return None
    trained = Trained.load(folder, source_only=True)
    trained.network.cut(tune)
    return trained if trained.network.frozen <= network.frozen else None
