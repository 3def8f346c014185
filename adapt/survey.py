"""A first look at the source, before any network runs: its classes, and a fair sample of it."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from ..images import ImageSet, Sample, UnreadableImage, check_readable, class_names, ordered_map
from ..infer.pipeline import content_digest
from ..infer.progress import Reporter
from .domain import Domain, fair_share


@dataclass(frozen=True)
class Survey:
    images: ImageSet
    members: dict[str, list[int]]
    """The positions of each class's images in the input, by content hash."""

    def count(self, most: int) -> int:
        return len(self._positions(most))

    def sample(self, most: int) -> Iterator[Sample]:
        """About `most` images, an equal share from each class, chosen by content and not by name or order."""
        wanted = self._positions(most)
        return (sample for position, sample in enumerate(self.images) if position in wanted)

    def _positions(self, most: int) -> set[int]:
        share = fair_share(most, sum(map(len, self.members.values())), len(self.members))
        return {position for positions in self.members.values() for position in positions[:share]}


def survey(images: ImageSet, reporter: Reporter) -> Survey:
    def identify(sample: Sample) -> tuple[Sample, bytes | str]:
        try:
            return sample, content_digest(sample.read())
        except UnreadableImage as error:
            return sample, str(error)

    found, skipped = defaultdict(list), []
    identified = reporter.track(ordered_map(identify, images), "Looking at the source", images.count)
    for position, (sample, digest) in enumerate(identified):
        if isinstance(digest, str):
            skipped.append((sample.name, digest))
        else:
            found[str(sample.label)].append((digest, position))
    check_readable(sum(map(len, found.values())), skipped, "the source")
    return Survey(images, {name: [position for _, position in sorted(found[name])] for name in class_names(found)})


def summary(source: Domain, target: Domain | None) -> Iterator[str]:
    """What was found, a line for each side."""
    rarest, fewest = Counter(source.labels.tolist()).most_common()[-1]
    yield (
        f"Source: {len(source):,} images in {len(source.classes):,} classes; "
        f"the rarest, '{source.classes[rarest]}', has {fewest:,}{_skipped(source)}"
    )
    if target:
        shared = len(set(source.digests) & set(target.digests))
        yield f"Target: {len(target):,} images; {shared or 'none'} also in the source{_skipped(target)}"


def _skipped(domain: Domain) -> str:
    if not domain.skipped:
        return ""
    name, cause = domain.skipped[0]
    return f"; {len(domain.skipped):,} skipped, such as {name} ({cause})"
