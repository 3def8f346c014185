"""The source-only model of a run, made to classify the images that its exported model has just seen."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import torch

from uda.adapt.hardware.devices import pick_device
from uda.adapt.storage.trained import Trained
from uda.infer.outputs import Classified
from uda.infer.stream import batched
from uda.models.network import Prefix

_BATCH = 16


def with_baseline(records: Iterable[Classified], run: Path, device: str) -> Iterator[tuple[Classified, int | None]]:
    """Each record with that model's class for it. No image is read again, and a frozen backbone is not run again.

    Otherwise the whole network runs in fp32, as the export does: int8 features would flip predictions by themselves.
    """
    network, chosen = Trained.load(run, source_only=True).network, pick_device(device)
    frozen = not len(network.tail().stages)
    backbone = torch.nn.Identity() if frozen else Prefix(*network.backbone.stages).eval().to(chosen)
    head = network.head.to(chosen)

    @torch.no_grad()
    def classify(read: list[Classified]) -> list[int]:
        inputs = [
            record.outputs.embedding if frozen and record.outputs else np.asarray(record.pixels) for record in read
        ]
        embeddings = backbone(torch.from_numpy(np.stack(inputs)).to(chosen)).float()
        return head.classifier(head.extract(embeddings)).argmax(dim=1).tolist()

    for batch in batched(records, _BATCH):
        read = [record for record in batch if record.error is None]
        predicted = iter(classify(read) if read else ())
        yield from ((record, next(predicted) if record.error is None else None) for record in batch)
