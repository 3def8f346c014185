"""Serving and scoring exported models with onnxruntime. Never imports torch."""

from uda.infer.classifier import Written
from uda.infer.label_free.estimate import Estimate
from uda.infer.label_free.scores import Score
from uda.infer.metrics.evaluation import Evaluation
from uda.infer.output.formats import Prediction
from uda.infer.predictor import Predictor
from uda.progress import Reporter

__all__ = ["Estimate", "Evaluation", "Prediction", "Predictor", "Reporter", "Score", "Written"]
