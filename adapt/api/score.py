"""`score`. An exported file needs no torch."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from uda.adapt.api.defaults import Inputs, find_model, open_classifier, unlabelled
from uda.adapt.config.own_model import Model, OwnModel
from uda.adapt.storage.record import open_run
from uda.images import ImageSet, ReadOptions
from uda.infer.label_free.scores import Score, Scored, ranked, score_records
from uda.progress import SILENT, Reporter


def score(
    models: Model | Sequence[Model] | None = None,
    target: Inputs | None = None,
    *,
    device: str = "auto",
    options: ReadOptions | None = None,
    reporter: Reporter = SILENT,
) -> list[Score]:
    """Score each model on unlabelled images, in order of `rank`. The defaults are the latest run and its target."""
    listed = models if isinstance(models, Sequence) and not isinstance(models, str) else [models]
    found = [model if isinstance(model, OwnModel) else find_model(model, reporter) for model in listed or [None]]
    images = unlabelled(target, [model for model in found if isinstance(model, Path)], options, reporter)
    scores = ranked(_score(model, images, device, reporter) for model in found)
    return [replace(one, unread=dict(images.unread)) for one in scores]


def _score(model: Path | OwnModel, images: ImageSet, device: str, reporter: Reporter) -> Scored:
    if isinstance(model, Path) and (model.is_file() or open_run(model).of_modules):
        predictor = open_classifier(model, device, reporter)
        metadata, records = predictor.metadata, predictor.records(images)
    else:
        from uda.adapt.storage.trained import Trained

        trained = Trained.load(model) if isinstance(model, Path) else Trained.of(model, reporter)
        metadata, records = trained.metadata, trained.records(images, device=device, reporter=reporter)
    tracked = reporter.track(records, "Scoring", images.count)
    return score_records(str(model), tracked, metadata.classes, metadata.statistics)
