"""Arguments for a run's report that take no training."""

import io

import numpy as np
import pytest
import torch
from PIL import Image

from uda.adapt.config.recipes import DEFAULT
from uda.adapt.data.domains import Domain
from uda.adapt.data.features import collect
from uda.adapt.data.survey import survey
from uda.adapt.storage.record import Inputs, RunRecord, Summary
from uda.images import ImageSet, ReadOptions, Resize, Sample
from uda.infer import Estimate
from uda.infer.stream import Record, content_digest
from uda.models.architecture import Architecture
from uda.models.heads import BottleneckHead
from uda.models.network import Tail
from uda.progress import SILENT

WIDTH = 12


def make_side(names, labels, size):
    """Its input can be walked once, by the survey."""
    random, samples = np.random.default_rng(len(names)), []
    for name, label in zip(names, labels, strict=True):
        Image.fromarray(random.integers(256, size=(2, 2, 3), dtype=np.uint8)).resize(size).save(
            file := io.BytesIO(), "png"
        )
        samples.append(Sample(name, label, file.getvalue()))
    walks = [iter(samples)]
    features = random.normal(size=(len(samples), WIDTH)).astype(np.float16)
    records = [
        Record(s.name, s.label, content_digest(s.content), outputs=f) for s, f in zip(samples, features, strict=True)
    ]
    return Domain(survey(ImageSet(walks.pop, len(samples), []), "it", SILENT), collect(records, "it"))


@pytest.fixture(scope="session")
def scene():
    def arguments(classes=("cat", "dog", "fox"), stem="image", images=30, size=(16, 16), stages=list, **result):
        torch.manual_seed(0)
        labels = [classes[number % len(classes)] for number in range(max(images + 1, len(classes)))]
        source = make_side([f"{stem}-s{number}.png" for number in range(len(labels))], labels, size)
        target = make_side([f"{stem}-t{number}.png" for number in range(images)], [None] * images, size)
        summary = {
            "method": "daln",
            "shipped": "daln",
            "verdict": "improved",
            "reason": "It is so.",
            "choice": "A net.",
        }
        summary |= {"lsd": 0.25, "estimated_accuracy": Estimate(0.9, 0.85, 0.95), "skipped": 1, "seconds": 1.0}
        summary |= {"source_only_lsd": 1.5, "source_only_estimated_accuracy": Estimate(0.7, 0.6, 0.8)}
        record = RunRecord(
            result=Summary(**summary | result),
            command=f"uda adapt --source {stem}",
            inputs=Inputs([f"/{stem}-source"], [f"/{stem}-target"], ReadOptions(), "default", {}),
            settings=DEFAULT,
            classes=source.features.classes,
            architecture=Architecture("some-net", "bottleneck", Resize(16), "head"),
            **{"device": "cpu", "processes": 1, "versions": {}, "fingerprints": {}, "frozen_precision": None},
            statistics=True,
        )
        return {
            "record": record,
            "history": {"Adapting": [{"step": step, "target_loss": 1 / step - 0.5} for step in range(1, 400)]},
            "skipped": [(f"{stem}-empty.png", "empty file")],
            "before": Tail(stages(), BottleneckHead(WIDTH, len(classes))).eval(),
            "after": Tail(stages(), BottleneckHead(WIDTH, len(classes))).eval(),
            "source": source,
            "target": target,
            "device": torch.device("cpu"),
        }

    return arguments
