"""The target images that may be offered for labelling, and what a model makes of them."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from uda.adapt.storage.record import open_run
from uda.errors import InputError, UnreadableImage
from uda.images import ImageSet, Sample, check_readable, match_classes
from uda.infer.few_labels.picking import informative
from uda.infer.few_labels.posterior import Posterior, Prior
from uda.infer.label_free.estimate import Judge
from uda.infer.label_free.statistics import Indices
from uda.infer.outputs import concatenated
from uda.infer.predictor import Predictor
from uda.infer.runs.folder import SOURCE_ONLY_WEIGHTS
from uda.progress import Reporter

if TYPE_CHECKING:
    from uda.adapt.storage.trained import Trained

POOL_IMAGES = 4000
"""A larger target is sampled. A class of one image in a thousand is still likely to be among these."""


@dataclass(frozen=True)
class Offer:
    position: int
    """In the input."""
    original: Sample
    """Its content is None unless that is the path of a file."""
    image: Sample
    """Can be read at any time."""


class Pool:
    """A fair sample of the images, each once, by content hash. `spool` is a folder to keep those with no file in."""

    def __init__(
        self, model: Path, images: ImageSet, spool: Path, reporter: Reporter, *, added: Sequence[str] = ()
    ) -> None:
        """The classes are the model's and then any of `added` that it lacks."""
        network, named = _untaught(model), open_run(model).record.taught if model.is_dir() else {}
        self.metadata = network.metadata
        self.classes = list(self.metadata.classes)
        for name in added:
            if self.class_named(name) is None:
                self.classes.append(name)
        self.taught = {bytes.fromhex(digest): name for digest, name in named.items()}
        self.skipped: list[tuple[str, str]] = []
        self.offers: dict[bytes, Offer] = {}

        drawn, outputs = list(self._draw(images, spool)), {}
        records = reporter.track(network.records(one.image for one in drawn), "Looking at the images", len(drawn))
        for record, offer in zip(records, drawn, strict=True):
            if record.outputs is None:
                self.skipped.append(record.failure)
            elif self.offers.setdefault(record.digest, offer) is offer:
                outputs[record.digest] = record.outputs.map(lambda values: values[None])
        check_readable(len(self.offers), self.skipped, "the images to label")
        self._digests = sorted(self.offers)  # so that the order of the files has no say
        self._rows = {digest: row for row, digest in enumerate(self._digests)}
        with reporter.task("Working out which images are alike"):
            seen, statistics = concatenated([outputs[digest] for digest in self._digests]), self.metadata.statistics
            guess = Judge(statistics, seen.embedding, seen.probabilities).pseudo_labels
            priors = [seen.probabilities, *guess.readings.values(), guess.probabilities]
            self._prior = Prior(seen.embedding, priors, len(self.classes), statistics)

    def class_named(self, name: str) -> str | None:
        try:
            return self.classes[match_classes([name], self.classes)[name]]
        except InputError:
            return None

    def pick(
        self,
        count: int,
        answers: Mapping[bytes, str] | None = None,
        asked: Collection[bytes] = (),
        *,
        seed: int = 0,
        random: bool = False,
    ) -> list[bytes]:
        """Images that were not taught, answered or `asked` about, best first. Fewer than `count` if they run out."""
        known, pending = self._given(answers or {}), self._rows_of(asked)
        allowed = np.setdiff1d(known.unlabelled, [*pending, *self._rows_of(self.metadata.taught)])
        if random:
            order = np.random.default_rng(seed).permutation(len(self._digests))
            rows: Indices = order[np.isin(order, allowed)][:count]
        else:
            rows = informative(known, allowed, count, pending, seed)
        return [self._digests[row] for row in rows]

    def doubted(self, answers: Mapping[bytes, str]) -> set[bytes]:
        return {self._digests[row] for row in self._given(answers).doubted}

    def _given(self, answers: Mapping[bytes, str]) -> Posterior:
        names = {digest: name for digest, name in {**self.taught, **answers}.items() if digest in self._rows}
        index = match_classes(names.values(), self.classes)
        return self._prior.given(self._rows_of(names), np.array([index[name] for name in names.values()], int))

    def _rows_of(self, digests: Iterable[bytes]) -> Indices:
        return np.array([self._rows[digest] for digest in digests if digest in self._rows], int)

    def _draw(self, images: ImageSet, spool: Path) -> Iterator[Offer]:
        """Always the start of one shuffle, so that it holds the images that earlier rounds offered."""
        total = sum(1 for _ in images) if images.count is None else images.count
        chosen = set(np.random.default_rng(0).permutation(total)[: POOL_IMAGES + len(self.taught)].tolist())
        for position, image in enumerate(islice(images, max(chosen, default=-1) + 1)):
            if position in chosen:
                try:
                    kept = spooled(image, spool / f"target-{position}")
                except UnreadableImage as error:
                    self.skipped.append((image.name, str(error)))
                    continue
                yield Offer(position, image if kept is image else replace(image, content=None), kept)


def spooled(image: Sample, file: Path) -> Sample:
    """The image in a form that holds no bytes in memory."""
    if isinstance(image.content, str):
        return image
    file.write_bytes(image.read())
    return replace(image, content=str(file))


def _untaught(model: Path) -> "Predictor | Trained":
    """The model from before adapting, if there is one: the adapted one is as sure of its mistakes as of the rest."""
    if model.is_file() or open_run(model).of_modules:
        return Predictor(model)
    from uda.adapt.storage.trained import Trained

    return Trained.load(model, source_only=(model / SOURCE_ONLY_WEIGHTS).is_file())
