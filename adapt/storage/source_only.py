"""The source-only model of a run, made to classify the images that its shipped model has just seen."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
import torch

from uda.adapt.hardware.devices import pick_device
from uda.adapt.storage.trained import Trained
from uda.infer.metrics.paired import BeforeAndAfter, Paired
from uda.infer.outputs import Classified
from uda.infer.stream import batched
from uda.models.network import Prefix

_BATCH = 16


def with_baseline(records: Iterable[Classified], run: Path, precision: str, device: str) -> Iterator[Paired]:
    """Each record with both models' classes for it. No image is read again, and a frozen backbone is not run again.

    Rounding flips predictions by itself, so the two must be rounded alike. They share a frozen backbone's output,
    whatever its `precision`. Otherwise the source-only model runs in fp32, and so must the adapted one.
    """
    source_only, chosen = Trained.load(run, source_only=True), pick_device(device)
    before = _classifier(source_only, chosen)
    alike = precision == "fp32" or not len(source_only.network.tail().stages)
    after = _as_recorded if alike else _classifier(Trained.load(run), chosen)
    for batch in batched(records, _BATCH):
        read = [record for record in batch if record.error is None]
        both = map(BeforeAndAfter, before(read), after(read)) if read else iter(())
        yield from ((record, next(both) if record.error is None else None) for record in batch)


def _as_recorded(read: list[Classified]) -> list[int]:
    return [int(record.outputs.probabilities.argmax()) for record in read if record.outputs]


def _classifier(trained: Trained, device: torch.device) -> Callable[[list[Classified]], list[int]]:
    network = trained.network
    frozen = not len(network.tail().stages)
    backbone = torch.nn.Identity() if frozen else Prefix(*network.backbone.stages).eval().to(device)
    head = network.head.to(device)

    @torch.no_grad()
    def classify(read: list[Classified]) -> list[int]:
        inputs = [
            record.outputs.embedding if frozen and record.outputs else np.asarray(record.pixels) for record in read
        ]
        embeddings = backbone(torch.from_numpy(np.stack(inputs)).to(device)).float()
        return head.classifier(head.extract(embeddings)).argmax(dim=1).tolist()

    return classify
