"""What the user knows about the target: its class mix, a few labels, and classes that the source lacks."""

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

from uda.adapt.data.survey import Survey
from uda.adapt.pipeline.job import Job
from uda.errors import InputError
from uda.images import match_classes
from uda.infer.label_free.class_mix import parse_class_mix
from uda.infer.label_free.statistics import Floats
from uda.text import listed

UNKNOWN = "unknown"
MOST_LABELS = 4000


@dataclass(frozen=True)
class Hints:
    classes: list[str]
    """The model's own, then any new ones, and `unknown` last."""
    unknown: bool = False
    class_mix: Floats | None = None
    labels: Mapping[bytes, int] = field(default_factory=dict)
    """From a target image's content hash to its class."""
    taught: Mapping[bytes, int] = field(default_factory=dict)
    """The same, and also the labels that an earlier run had for other images."""
    names: Mapping[bytes, str] = field(default_factory=dict)
    """Of the images in `--labels`."""

    @classmethod
    def of(
        cls, job: Job, named: Sequence[str], told: Survey | None, of_source: int, *, unknown: bool = False
    ) -> "Hints":
        """`named` are the classes so far, but for any `unknown` one, and the first are `of_source`.

        `told` is what `--labels` holds.
        """
        given = [str(label) for label in told.members] if told else []
        new = [name for name in dict.fromkeys(job.new_classes) if _find(name, [*named, UNKNOWN]) is None]
        if unlabelled := [name for name in new if not any(_find(label, [name]) == 0 for label in given)]:
            raise InputError(f"No image in --labels has the new class {listed(unlabelled)}. Label one or more with it.")
        classes = [*named, *new]
        if _find(UNKNOWN, classes) is None:
            unknown = unknown or job.unknown or any(_find(label, [UNKNOWN]) == 0 for label in given)
        elif job.unknown:
            raise InputError(f"--unknown adds a class named '{UNKNOWN}', and there is one already. Rename that class.")
        classes += [UNKNOWN] * unknown
        labels = _labels(told, classes) if told else {}
        if len(labels) > MOST_LABELS:
            raise InputError(
                f"--labels takes up to {MOST_LABELS:,} images, not {len(labels):,}. Add the rest to --source."
            )
        mix = None if job.class_mix is None else parse_class_mix(job.class_mix, classes, len(classes) - of_source)
        files = [image.name for image in told.images] if told else []
        names = {digest: files[place] for members in told.members.values() for digest, place in members} if told else {}
        return cls(classes, unknown, mix, labels, labels, names)

    def after(self, earlier: Mapping[str, str], target: Survey) -> "Hints":
        """With the labels that an `earlier` run was taught. A new label for the same image replaces the old."""
        index, present = {name: place for place, name in enumerate(self.classes)}, target.digests()
        taught = {bytes.fromhex(digest): index[name] for digest, name in earlier.items()} | dict(self.labels)
        labels = {digest: label for digest, label in taught.items() if digest in present or digest in self.labels}
        return replace(self, labels=labels, taught=taught)


def _labels(told: Survey, classes: Sequence[str]) -> dict[bytes, int]:
    labels: dict[bytes, int] = {}
    for label, members in told.members.items():
        if (index := _find(str(label), classes)) is None:
            [nearest] = difflib.get_close_matches(str(label), classes, 1, 0)
            raise InputError(
                f"The label {listed([str(label)])} is not one of the model's classes. "
                f"Did you mean {listed([nearest])}? To add it on purpose, name it with --new-class."
            )
        for digest, place in members:
            if labels.setdefault(digest, index) != index:
                both = listed([classes[labels[digest]], classes[index]])
                image = next(islice(told.images, place, None)).name
                raise InputError(f"The image {image} has two labels in --labels: {both}. Keep one.")
    return labels


def _find(label: str, classes: Sequence[str]) -> int | None:
    try:
        return match_classes([label], classes)[label]
    except InputError:
        return None
