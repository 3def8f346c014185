"""The source and the target of a run, each as it was found and as training sees it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import torch

from ..images import InputError, match_classes
from ..infer.progress import Reporter
from .domain import Domain, collect
from .frozen import FrozenPass
from .settings import Recipe
from .survey import Survey
from .team import Team


@dataclass(frozen=True)
class Side:
    survey: Survey
    domain: Domain

    @classmethod
    def read(
        cls, survey: Survey, role: str, most: int | None, frozen: FrozenPass, team: Team, reporter: Reporter
    ) -> "Side":
        """Put a fair sample of about `most` images through the frozen pass."""
        images, what = survey.sample(most), f"the {role}"
        records = team.share_out(partial(frozen, vary_background=role == "source"), images)
        domain = collect(reporter.track(records, f"Reading {what}", images.count), what, images.count)
        return cls(survey, replace(domain, skipped=survey.skipped + domain.skipped))

    def with_classes(self, classes: list[str]) -> "Side":
        """With its labels as positions in a model's `classes`, each of which must have an image."""
        index = match_classes(self.domain.classes, classes)
        if lost := set(range(len(classes))) - set(index.values()):
            name = classes[min(lost)]
            raise InputError(f"No image of the source's class '{name}' can be read. Repair or remove that class.")
        labels = torch.tensor([index[name] for name in self.domain.classes])[self.domain.labels]
        return replace(self, domain=replace(self.domain, labels=labels, classes=classes))

    @property
    def found(self) -> int:
        """How many images are not known to be unreadable."""
        return len(self.survey) + len(self.survey.skipped) - len(self.domain.skipped)


def source_images(recipe: Recipe, classes: int, target: Side | None, device: torch.device) -> int | None:
    """How much of the source to use. A guarded head learns most from the target, and on a CPU each image costs."""
    if recipe.source_images or not (target and recipe.guard and recipe.tune == "head" and device.type == "cpu"):
        return recipe.source_images
    return max(1500, 50 * classes, 2 * len(target.domain))


def summary(source: Side | None, target: Side | None) -> Iterator[str]:
    """What was found, a line for each side."""
    if source:
        classes, unlabelled = source.domain.classes, source.survey.images.unlabelled
        rarest, fewest = Counter(source.domain.labels.tolist()).most_common()[-1]
        yield (
            f"Source: {source.found:,} images in {len(classes):,} classes{_used(source)}; "
            f"the rarest, '{classes[rarest]}', has {fewest:,}"
            + (f"; {unlabelled:,} more have no label" if unlabelled else "")
            + _skipped(source.domain)
        )
    if target:
        shared = ""
        if source:
            shared = f"; {len(source.survey.digests() & target.survey.digests()) or 'none'} also in the source"
        yield f"Target: {target.found:,} images{_used(target)}{shared}{_skipped(target.domain)}"


def _used(side: Side) -> str:
    count = len(side.domain)
    return f", of which a fair sample of {count:,} was decoded and is used" if count < side.found else ""


def _skipped(domain: Domain) -> str:
    if not domain.skipped:
        return ""
    name, cause = domain.skipped[0]
    return f"; {len(domain.skipped):,} skipped, such as {name} ({cause})"
