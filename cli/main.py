"""The `uda` command."""

import atexit
import errno
import gc
import os
import signal
import sys
from typing import Annotated, NoReturn

import typer

from uda import __version__
from uda.cli import adapt, cache, demo, distil, evaluate, export, label, methods, predict, runs, sample, score, train
from uda.cli.limits import limit_reached
from uda.errors import InputError, RunError
from uda.text import printable

app = typer.Typer(
    help="Adapt an image classifier to unlabelled images from a new domain, score it, export it and predict.",
    epilog="Start with: uda demo",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
app.command()(adapt.adapt)
app.command()(train.train)
app.command()(score.score)
app.command()(label.label)
app.command()(sample.sample)
app.command()(evaluate.evaluate)
app.command()(distil.distil)
app.command()(export.export)
app.command()(predict.predict)
app.command()(runs.runs)
app.command()(demo.demo)
app.command()(methods.methods)
app.command()(cache.cache)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"uda {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", help="Show the version and exit.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # or torch faults in each large tensor 4 kB at a time
    resumable = context.invoked_subcommand in ("adapt", "train")

    def interrupt(number: int, frame: object) -> NoReturn:
        advice = " To go on from here, repeat the command with --resume." if resumable else ""
        os.write(2, f"\nInterrupted.{advice}\n".encode())  # `print` may be what was interrupted
        raise SystemExit(128 + number)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, interrupt)


def main() -> None:
    # torch and timm load a million objects that never die. Walking them for garbage costs seconds, then and at exit.
    gc.set_threshold(*gc.get_threshold()[:2], 100)
    atexit.register(gc.freeze)
    try:
        app()
    except Exception as error:
        if limit := limit_reached(error):
            _fail(limit, 1)
        if isinstance(error, InputError | RunError):
            _fail(str(error), 2 if isinstance(error, InputError) else 1)
        if isinstance(error, ModuleNotFoundError):
            _fail(f"This needs the package '{error.name}', which is not installed.", 1)
        if isinstance(error, OSError):
            full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
            advice = " Free some space (see `uda cache`), then try again; a run goes on with --resume." if full else ""
            _fail(f"{error}.{advice}", 1)
        raise


def _fail(message: str, code: int) -> NoReturn:
    print("Error:", "\n".join(map(printable, message.split("\n"))), file=sys.stderr)
    sys.exit(code)
