"""`uda train`."""

import typer

from uda.cli import options


def train(
    context: typer.Context,
    source: options.Source = None,
    out: options.RunOut = None,
    recipe: options.RecipeName = None,
    config: options.Config = None,
    backbone: options.Backbone = None,
    backbone_weights: options.BackboneWeights = None,
    tune: options.Tune = None,
    image_size: options.ImageSize = None,
    steps: options.Steps = None,
    batch_size: options.BatchSize = None,
    epsilon: options.Epsilon = None,
    seed: options.Seed = None,
    device: options.Device = "auto",
    resume: options.Resume = False,
    overwrite: options.Overwrite = False,
    image_column: options.ImageColumn = None,
    label_column: options.LabelColumn = None,
    dataset_config: options.DatasetConfig = None,
    revision: options.Revision = None,
    image_root: options.ImageRoot = None,
    json: options.Json = False,
) -> None:
    """Train on labelled images alone, with no adaptation.

    \b
    Example:
      uda train --source synthetic/ --out runs/baseline
    """
    from uda.adapt import train
    from uda.cli.results import show_result
    from uda.cli.terminal import Terminal

    terminal = Terminal()
    show_result(train(source or None, **options.training(context, terminal)), terminal, json)
