"""What one student learns from: the target, augmented views of it, and the source, all through its frozen prefix."""

import io
import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

import torch
from PIL import Image
from torch import Tensor

from uda.adapt.data.domains import Domain
from uda.adapt.data.features import Features, collect
from uda.adapt.data.frozen_pass import FrozenPass
from uda.adapt.data.survey import Survey
from uda.adapt.distillation.teacher import Teacher
from uda.adapt.training.augment import AUGMENTATIONS
from uda.adapt.training.loop import Trainer
from uda.errors import RunError
from uda.images import Resize, Sample
from uda.infer.label_free.statistics import Indices
from uda.infer.stream import load, stream

TARGET_IMAGES, SOURCE_IMAGES = 4000, 800
_EXAMPLES, _MOST_VIEWS = 2400, 4
"""Views make a small target up to about this many examples."""


@dataclass(frozen=True)
class Lessons:
    examples: Features
    """The target's images in the teacher's order, and then each round of views in the same order."""
    goals: Tensor
    """The teacher's (images, classes) probabilities. A view has those of its image."""
    source: Features | None

    def only(self, rows: Indices) -> "Lessons":
        """These images of the target, with their views."""
        places = torch.arange(len(self.examples)).view(-1, len(self.goals))[:, rows].flatten()
        return Lessons(self.examples.subset(places), self.goals[rows], self.source)


def prepare(
    teacher: Teacher, seen: Survey, found: Survey | None, resize: Resize, frozen: FrozenPass, trainer: Trainer
) -> tuple[Lessons, Domain | None, Domain]:
    """The lessons, and the source and the target that they were made from."""
    processes, reporter = trainer.processes, trainer.reporter
    target, source = Domain.read(seen, "target", TARGET_IMAGES, frozen, processes, reporter), None
    if found:
        source = Domain.read(found, "source", SOURCE_IMAGES, frozen, processes, reporter)
        source = source.with_classes(teacher.metadata.classes[: len(found.members)])
    examples = _checked(target.features, teacher)
    rounds = min(_MOST_VIEWS, math.ceil(_EXAMPLES / len(examples)) - 1)
    if rounds and not examples.holds_images:  # pixels are augmented afresh at each step
        decoded = stream(seen.sample(TARGET_IMAGES), lambda one: load(one, resize), lambda same: same, on_gpu=False)
        views = frozen(_views(_checked(collect(decoded, "the target"), teacher), rounds))
        tracked = reporter.track(views, "Making views of the target", rounds * len(examples))
        store = torch.cat([examples.store[examples.rows], collect(tracked, "the views").store])
        examples = Features(store, torch.arange(len(store)), examples.labels)
    goals = torch.from_numpy(teacher.outputs.probabilities)
    return Lessons(examples, goals, source.features if source else None), source, target


def _views(images: Features, rounds: int) -> Iterator[Sample]:
    """As files, so that their features are cached like any image's. Colour is left alone: it is the target's own."""
    torch.manual_seed(0)
    numbers = count()
    for _ in range(rounds):
        for batch in images.batches(torch.device("cpu")):
            for view in (255 * AUGMENTATIONS["framing"](batch)).round().byte().permute(0, 2, 3, 1):
                file = io.BytesIO()
                Image.fromarray(view.numpy()).save(file, "bmp")
                yield Sample(f"view {next(numbers)}", None, file.getvalue())


def _checked(images: Features, teacher: Teacher) -> Features:
    if images.ordered_digests != teacher.digests:
        raise RunError("The target changed while it was being read, so nothing was written. Repeat the command.")
    return images
