"""The papers' protocols, as recipes. None has the guard. docs/methods.md lists where they depart from the papers."""

from dataclasses import replace

from uda.adapt.config.settings import Recipe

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
    ramp_start=0.0,
    ramp_end=0.0,
    epsilon=0.5,
    two_phase=True,
)

# G is every convolution and C one dense layer. The paper names no optimiser for these, and SGD is usual for a ResNet.
SRDA_VISDA = replace(
    SRDA_DIGITS,
    backbone="resnet101.tv_in1k",
    image_size=224,
    head="linear",
    epochs=15,
    batch_size=32,
    optimiser="sgd",
    learning_rate=1e-4,
)

DALN = replace(
    SRDA_DIGITS,
    method="daln",
    backbone="resnet50.tv_in1k",
    image_size=256,
    crop_fraction=224 / 256,
    head="batch-norm",
    steps=10_000,
    epochs=1,
    batch_size=36,
    joint_batches=True,
    optimiser="sgd",
    learning_rate=5e-3,
    backbone_rate=0.1,
    weight_decay=1e-3,
    schedule="inverse",
    discriminator_width=1024,
)

# The Transfer Learning Library's, whose schedules count steps: a shorter run is the beginning of the full one.
DANN_DIGITS = replace(
    SRDA_DIGITS,
    method="dann",
    backbone="lenet",
    head="batch-norm",
    steps=50_000,
    epochs=1,
    joint_batches=True,
    joint_head=True,
    optimiser="sgd",
    learning_rate=0.01,
    weight_decay=1e-3,
    schedule="inverse",
    schedule_steps=10_000,
    discriminator_width=1024,
)

PAPER_RECIPES = {
    "srda-digits": SRDA_DIGITS,
    "srda-svhn": replace(SRDA_DIGITS, backbone="svhn-cnn", head="svhn"),
    "srda-signs": replace(SRDA_DIGITS, backbone="signs-cnn", head="signs"),
    "srda-visda": SRDA_VISDA,
    "srda-office": replace(SRDA_VISDA, epochs=50, learning_rate=1e-3),
    "daln": DALN,
    "dann-digits": DANN_DIGITS,
    "cdan-digits": replace(DANN_DIGITS, method="cdan"),
    "mdd-digits": replace(DANN_DIGITS, method="mdd", head="wide", weight_decay=5e-4, schedule="inverse-slow"),
}
