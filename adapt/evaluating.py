"""`evaluate`."""

from ..images import ReadOptions, open_images
from ..infer.evaluation import Evaluation, evaluate_records
from ..infer.progress import SILENT, Reporter
from .locating import Inputs, find_model, open_predictor
from .own import Model, OwnModel


def evaluate(
    data: Inputs,
    model: Model | None = None,
    *,
    device: str = "auto",
    options: ReadOptions | None = None,
    reporter: Reporter = SILENT,
) -> Evaluation:
    """The exported model's accuracy on labelled images, whose classes are matched to the model's by name."""
    found = model if isinstance(model, OwnModel) else find_model(model, reporter)
    images = open_images(data, labels=True, options=options or ReadOptions())
    if isinstance(found, OwnModel):
        from .trained import Trained

        trained = Trained.of(found, reporter)
        metadata, records = trained.metadata, trained.records(images, device=device)
    else:
        predictor = open_predictor(found, device, reporter)
        metadata, records = predictor.metadata, predictor.records(images)
    return evaluate_records(str(found), reporter.track(records, "Evaluating", images.count), metadata.classes)
