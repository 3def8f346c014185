"""A first look at an input, before any network runs: its classes, and a fair sample of it."""

import heapq
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from itertools import chain

from uda.adapt.data.features import fair_share
from uda.errors import UnreadableImage
from uda.images import ImageSet, Sample, check_readable, ordered_map
from uda.infer.label_free.pseudo_labels import MOST_IMAGES
from uda.infer.stream import content_digest
from uda.progress import Reporter

KEPT_BYTES = 64 * 2**20


@dataclass(frozen=True)
class Survey:
    images: ImageSet
    members: dict[str | None, list[tuple[bytes, int]]]
    """For each label, its images' content hashes and positions in the input, by hash."""
    skipped: list[tuple[str, str]]
    kept: dict[bytes, Sample] = field(default_factory=dict)
    """By content hash, the images with the smallest ones. The report shows these, and so never walks the input."""

    def __len__(self) -> int:
        return sum(map(len, self.members.values()))

    def with_at_most(self, classes: int) -> "Survey":
        """Only the largest classes."""
        names = sorted(self.members, key=lambda name: (-len(self.members[name]), name))[:classes]
        return replace(self, members={name: self.members[name] for name in names})

    def led_by(self, first: Collection[bytes], more: "Survey | None") -> "Survey":
        """This unlabelled input and the images of `more` that it lacks, with those hashed `first` in every sample."""
        entries, images, kept, skipped = list(self.members[None]), self.images, self.kept, self.skipped
        if more:
            offset, present = len(self) + len(self.skipped), self.digests()
            places = {digest: offset + place for members in more.members.values() for digest, place in members}
            entries += [(digest, place) for digest, place in places.items() if digest not in present]
            blind = ImageSet(lambda: (replace(sample, label=None) for sample in more.images), None, [])
            images = replace(images, samples=lambda: chain(self.images, blind), count=None, seek=None)
            kept = {digest: replace(sample, label=None) for digest, sample in more.kept.items()} | kept
            skipped = list(dict.fromkeys(skipped + more.skipped))
        return Survey(images, {None: sorted(entries, key=lambda entry: (entry[0] not in first, entry))}, skipped, kept)

    def digests(self) -> set[bytes]:
        return {digest for entries in self.members.values() for digest, _ in entries}

    def sample(self, most: int | None = None) -> ImageSet:
        """About `most` images, an equal share from each class, chosen by content and not by name or order."""
        share = None if most is None else fair_share(most, len(self), len(self.members))
        wanted = {position for entries in self.members.values() for _, position in entries[:share]}
        return ImageSet(lambda: (s for position, s in enumerate(self.images) if position in wanted), len(wanted), [])


class _Smallest:
    """The samples with the smallest hashes, as many as fit. Which they are does not depend on the order of offers."""

    def __init__(self) -> None:
        self.samples: dict[bytes, Sample] = {}
        self._heap: list[tuple[int, bytes, int]] = []
        self._bytes = 0
        self._dropped: bytes | None = None

    def offer(self, digest: bytes, sample: Sample) -> None:
        if digest in self.samples or (self._dropped is not None and digest >= self._dropped):
            return
        size = len(sample.content) if isinstance(sample.content, bytes) else 0
        self.samples[digest] = sample
        self._bytes += size
        heapq.heappush(self._heap, (-int.from_bytes(digest), digest, size))
        while self._bytes > KEPT_BYTES or len(self._heap) > MOST_IMAGES:
            _, self._dropped, size = heapq.heappop(self._heap)
            self._bytes -= size
            del self.samples[self._dropped]


def survey(images: ImageSet, what: str, reporter: Reporter) -> Survey:
    def identify(sample: Sample) -> tuple[Sample, bytes | UnreadableImage]:
        try:
            data = sample.read()
        except UnreadableImage as error:
            return sample, error
        # A file is cheap to read again. Anything else may be a download.
        return sample if isinstance(sample.content, str) else replace(sample, content=data), content_digest(data)

    found, skipped, smallest = defaultdict(list), [], _Smallest()
    identified = reporter.track(ordered_map(identify, images), f"Looking at {what}", images.count)
    for position, (sample, digest) in enumerate(identified):
        if isinstance(digest, UnreadableImage):
            skipped.append((sample.name, str(digest)))
        else:
            found[sample.label].append((digest, position))
            smallest.offer(digest, sample)
    check_readable(sum(map(len, found.values())), skipped, what)
    return Survey(images, {label: sorted(entries) for label, entries in found.items()}, skipped, smallest.samples)
