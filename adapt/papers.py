"""The papers' protocols, as recipes. None has the guard. docs/methods.md lists where they depart from the papers."""

from dataclasses import replace

from .settings import Recipe

SRDA_DIGITS = Recipe(
    method="srda-g",
    guard=False,
    backbone="digits-cnn",
    tune="all",
    head="digits",
    steps=None,
    epochs=150,
    batch_size=128,
    balance_source=False,
    joint_batches=False,
    augment="none",
    optimiser="adam",
    learning_rate=1e-3,
    backbone_rate=1.0,
    weight_decay=5e-4,
    schedule="constant",
    label_smoothing=0.0,
    method_weight=1.0,
    ramp_start=0.0,
    ramp_end=0.0,
    epsilon=0.5,
    two_phase=True,
)

PAPER_RECIPES = {
    "srda-digits": SRDA_DIGITS,
    "srda-svhn": replace(SRDA_DIGITS, backbone="svhn-cnn", head="svhn"),
    "srda-signs": replace(SRDA_DIGITS, backbone="signs-cnn", head="signs"),
}
