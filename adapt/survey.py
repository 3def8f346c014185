"""A first look at an input, before any network runs: its classes, and a fair sample of it."""

from collections import defaultdict
from dataclasses import dataclass, replace

from ..images import ImageSet, Sample, UnreadableImage, check_readable, ordered_map
from ..infer.pipeline import content_digest
from ..infer.progress import Reporter
from .domain import fair_share


@dataclass(frozen=True)
class Survey:
    images: ImageSet
    members: dict[str | None, list[tuple[bytes, int]]]
    """For each label, its images' content hashes and positions in the input, by hash."""
    skipped: list[tuple[str, str]]

    def __len__(self) -> int:
        return sum(map(len, self.members.values()))

    def with_at_most(self, classes: int) -> "Survey":
        """Only the largest classes."""
        names = sorted(self.members, key=lambda name: (-len(self.members[name]), name))[:classes]
        return replace(self, members={name: self.members[name] for name in names})

    def digests(self) -> set[bytes]:
        return {digest for entries in self.members.values() for digest, _ in entries}

    def sample(self, most: int | None = None) -> ImageSet:
        """About `most` images, an equal share from each class, chosen by content and not by name or order."""
        share = None if most is None else fair_share(most, len(self), len(self.members))
        wanted = {position for entries in self.members.values() for _, position in entries[:share]}
        return ImageSet(lambda: (s for position, s in enumerate(self.images) if position in wanted), len(wanted), [])


def survey(images: ImageSet, what: str, reporter: Reporter) -> Survey:
    def identify(sample: Sample) -> tuple[str, str | None, bytes | UnreadableImage]:
        try:
            return sample.name, sample.label, content_digest(sample.read())
        except UnreadableImage as error:
            return sample.name, sample.label, error

    found, skipped = defaultdict(list), []
    identified = reporter.track(ordered_map(identify, images), f"Looking at {what}", images.count)
    for position, (name, label, digest) in enumerate(identified):
        if isinstance(digest, UnreadableImage):
            skipped.append((name, str(digest)))
        else:
            found[label].append((digest, position))
    check_readable(sum(map(len, found.values())), skipped, what)
    return Survey(images, {label: sorted(entries) for label, entries in found.items()}, skipped)
