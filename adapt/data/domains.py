"""The source and the target of a run, each as it was found and as training sees it."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import torch

from uda.adapt.config.settings import Recipe
from uda.adapt.data.features import Features, collect
from uda.adapt.data.frozen_pass import FrozenPass
from uda.adapt.data.survey import Survey
from uda.adapt.hardware.process_group import ProcessGroup
from uda.errors import InputError
from uda.images import match_classes
from uda.infer.label_free.estimate import Judge, classes_in_use
from uda.infer.label_free.pseudo_labels import MOST_IMAGES
from uda.infer.label_free.statistics import ClassStatistics
from uda.progress import Reporter

_FEW, _FEW_PER_CLASS = 1200, 40
_EVEN, _CLEAR = 0.9, 0.95


@dataclass(frozen=True)
class Domain:
    survey: Survey
    features: Features

    @classmethod
    def read(
        cls,
        survey: Survey,
        role: str,
        most: int | None,
        frozen: FrozenPass,
        processes: ProcessGroup,
        reporter: Reporter,
    ) -> "Domain":
        """Put a fair sample of about `most` images through the frozen pass."""
        images, what = survey.sample(most), f"the {role}"
        records = processes.share_out(partial(frozen, vary_background=role == "source"), images)
        domain = collect(reporter.track(records, f"Reading {what}", images.count), what, images.count)
        return cls(survey, replace(domain, skipped=survey.skipped + domain.skipped))

    def with_classes(self, classes: list[str]) -> "Domain":
        """With its labels as positions in a model's `classes`, each of which must have an image."""
        index = match_classes(self.features.classes, classes)
        if lost := set(range(len(classes))) - set(index.values()):
            name = classes[min(lost)]
            raise InputError(f"No image of the source's class '{name}' can be read. Repair or remove that class.")
        labels = torch.tensor([index[name] for name in self.features.classes])[self.features.labels]
        return replace(self, features=replace(self.features, labels=labels, classes=classes))

    @property
    def found(self) -> int:
        """How many images are not known to be unreadable."""
        return len(self.survey) + len(self.survey.skipped) - len(self.features.skipped)


def read_domains(
    found: Survey | None,
    seen: Survey | None,
    recipe: Recipe,
    classes: list[str],
    frozen: FrozenPass,
    processes: ProcessGroup,
    reporter: Reporter,
) -> tuple[Domain | None, Domain | None]:
    """Put as much of the source `found` and the target `seen` through the frozen pass as the run can use."""
    most = MOST_IMAGES if recipe.guard else None  # the guard works on a sample of a large target
    target = Domain.read(seen, "target", most, frozen, processes, reporter) if seen else None

    def read(most: int | None) -> Domain:
        assert found
        return Domain.read(found, "source", most, frozen, processes, reporter).with_classes(classes)

    source = enough_of_the_source(read, recipe, len(classes), target, processes) if found else None
    for line in _summary(source, target):
        reporter.note(line)
    return source, target


def enough_of_the_source(
    read: Callable[[int | None], Domain], recipe: Recipe, classes: int, target: Domain | None, processes: ProcessGroup
) -> Domain:
    """`read` as many source images as can help. Putting them through a frozen backbone is most of a run's time."""
    if recipe.source_images or not (target and recipe.guard and recipe.tune == "head"):
        return read(recipe.source_images)
    few = max(_FEW, _FEW_PER_CLASS * classes)
    side = read(few)
    if len(side.features) < side.found and not processes.broadcast(_settles(side.features, target.features)):
        return read(max(few, 2 * recipe.steps_for(side.found) * recipe.batch_size))  # all that training can draw
    return side


def _settles(source: Features, target: Features) -> bool:
    """Whether the target holds every class, so clearly that it teaches the head all that more source images would."""
    judge = Judge(ClassStatistics.of(source.values().numpy(), source.labels.numpy()), target.values().numpy(), None)
    labels = judge.pseudo_labels.probabilities.argmax(axis=1)
    return classes_in_use(labels) >= _EVEN * len(source.classes) and judge.estimate(labels).value >= _CLEAR


def _summary(source: Domain | None, target: Domain | None) -> Iterator[str]:
    """What was found, a line for each side."""
    if source:
        classes, unlabelled = source.features.classes, source.survey.images.unlabelled
        rarest, fewest = Counter(source.features.labels.tolist()).most_common()[-1]
        yield (
            f"Source: {source.found:,} images in {len(classes):,} classes{_used(source)}; "
            f"the rarest, '{classes[rarest]}', has {fewest:,}"
            + (f"; {unlabelled:,} more have no label" if unlabelled else "")
            + _skipped(source.features)
        )
    if target:
        shared = ""
        if source:
            shared = f"; {len(source.survey.digests() & target.survey.digests()) or 'none'} also in the source"
        yield f"Target: {target.found:,} images{_used(target)}{shared}{_skipped(target.features)}"


def _used(side: Domain) -> str:
    count = len(side.features)
    return f", of which a fair sample of {count:,} was decoded and is used" if count < side.found else ""


def _skipped(domain: Features) -> str:
    if not domain.skipped:
        return ""
    name, cause = domain.skipped[0]
    return f"; {len(domain.skipped):,} skipped, such as {name} ({cause})"
