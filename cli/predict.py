"""`uda predict`."""

import re
import sys
from pathlib import Path
from typing import Annotated

import typer

from uda.cli import options


def predict(
    context: typer.Context,
    inputs: Annotated[
        list[str] | None, typer.Argument(metavar="[INPUT]...", help="Images.  [default: the run's target]")
    ] = None,
    model: options.Model = None,
    out: Annotated[Path | None, typer.Option(help="A .csv, .jsonl or .parquet file.  [default: CSV on stdout]")] = None,
    min_confidence: Annotated[float, typer.Option(help="Leave the label empty below this confidence.")] = 0.0,
    top: Annotated[int, typer.Option(metavar="K", help="Also name the next likeliest classes, K in all.")] = 1,
    sort_into: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also copy the images into a folder for each class.")
    ] = None,
    shard: Annotated[str, typer.Option(metavar="I/N", help="Do only the Ith of N parts, counted from 1.")] = "1/1",
    resume: options.Resume = False,
    overwrite: options.Replace = False,
    device: options.Device = "auto",
    image_column: options.ImageColumn = None,
    dataset_config: options.DatasetConfig = None,
    revision: options.Revision = None,
    image_root: options.ImageRoot = None,
) -> None:
    """Label images: one row each, with its confidence and LSD.

    \b
    Examples:
      uda predict
      uda predict photos/ --model model.onnx --out predictions.csv
      uda predict photos/ --sort-into sorted/ --min-confidence 0.8
      uda predict photos/ --shard 2/4 --out part-2.parquet
    """
    if not (part := re.fullmatch("([0-9]{1,9})/([0-9]{1,9})", shard)):
        raise typer.BadParameter(
            f"write the part and the number of parts, as in 2/4, not {shard!r}.", param_hint="--shard"
        )
    from uda.adapt import predict
    from uda.cli.terminal import Terminal

    terminal = Terminal(bars=out is not None or not sys.stdout.isatty())  # a bar would tear through the rows
    written = predict(
        inputs or None,
        model,
        out,
        shard=(int(part[1]), int(part[2])),
        resume=resume,
        overwrite=overwrite,
        min_confidence=min_confidence,
        top=top,
        sort_into=sort_into,
        device=device,
        options=options.reading(context),
        reporter=terminal,
    )
    terminal.note(f"Wrote {written.rows:,} {'row' if written.rows == 1 else 'rows'} to {out or 'stdout'}.")
    if sort_into:
        terminal.note(f"Copied the images into {sort_into}, by class.")
    terminal.exit_if_unread(written.failed, "The `error` column says why.")
