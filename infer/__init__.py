"""Serving and scoring exported models with onnxruntime. Never imports torch."""

from .estimate import Estimate
from .evaluation import Evaluation
from .predictor import Predictor, Written
from .progress import Reporter
from .scores import Score
from .writers import Prediction

__all__ = ["Estimate", "Evaluation", "Prediction", "Predictor", "Reporter", "Score", "Written"]
