"""Arguments for a run's report that take no training."""

import io

import numpy as np
import pytest
import torch
from PIL import Image

from uda.adapt.data.domains import Domain
from uda.adapt.data.features import collect
from uda.adapt.data.survey import survey
from uda.images import ImageSet, Sample
from uda.infer.stream import Record, content_digest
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
        figures = {
            "lsd": 0.25,
            "source_only_lsd": 1.5,
            "estimated_accuracy": {"value": 0.9, "low": 0.85, "high": 0.95},
            "source_only_estimated_accuracy": {"value": 0.7, "low": 0.6, "high": 0.8},
        }
        record = {
            "classes": source.features.classes,
            "architecture": {"backbone": "some-net", "resize": {"size": 16}, "crop_fraction": 1.0},
            "settings": {"epsilon": 0.5, "seed": 0},
            "inputs": {"source": [f"/{stem}-source"], "target": [f"/{stem}-target"]},
            "result": {"method": "daln", "shipped": "daln", "verdict": "improved"} | figures | result,
            "command": f"uda adapt --source {stem}",
        }
        return {
            "record": record,
            "history": {"Adapting": [{"step": step, "target_loss": 1 / step - 0.5} for step in range(1, 400)]},
            "skipped": [{"file": f"{stem}-empty.png", "cause": "empty file"}],
            "before": Tail(stages(), BottleneckHead(WIDTH, len(classes))).eval(),
            "after": Tail(stages(), BottleneckHead(WIDTH, len(classes))).eval(),
            "source": source,
            "target": target,
            "device": torch.device("cpu"),
        }

    return arguments
