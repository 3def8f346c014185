"""Where predictions go: CSV on stdout, or a file that appears only when complete and can be resumed until then."""

import importlib.util
import io
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from uda.atomic import atomic_path, remove_leftovers
from uda.errors import InputError, RunError
from uda.infer.output.formats import CSV_HEADER, FORMATS, Prediction, csv_line, holds_predictions, storable
from uda.infer.output.journal import Journal
from uda.text import printable, valid_unicode

__all__ = ["Prediction", "Writer", "open_writer"]


@dataclass
class Writer:
    """`done` rows were kept from an interrupted attempt: skip that many inputs. `rows` and `failed` include them."""

    _append: Callable[[Sequence[Prediction]], None]
    done: int = 0
    rows: int = 0
    failed: int = 0
    _kept: Callable[[], Iterable[Prediction]] = list

    def pass_over(self, names: Iterator[str]) -> None:
        """Take from `names` those of the `done` rows, which must be the same as they were."""
        for row in islice(self._kept(), self.done):
            if row.file != valid_unicode(next(names, "")):
                raise InputError(
                    f"The unfinished predictions are for other images: {printable(row.file)} is no longer in its "
                    "place. Put the input back as it was, or leave out --resume to start again."
                )

    def write(self, rows: Iterable[Prediction]) -> None:
        batch = [storable(row) for row in rows]
        self._append(batch)
        self.rows += len(batch)
        self.failed += sum(row.error is not None for row in batch)


def open_writer(out: Path | None, *, job: str, resume: bool) -> AbstractContextManager[Writer]:
    """A writer to `out`, in the format of its suffix, or to stdout. Leaving the block normally completes the file.

    `job` is a fingerprint of the model and the inputs: only the same job's rows are resumed.
    """
    if out is None:
        if resume:
            raise InputError("Rows that went to stdout cannot be resumed. Pass --out FILE along with --resume.")
        return _to_stdout()
    if out.suffix.lower() not in FORMATS:
        raise InputError(f"Cannot tell the format of {printable(str(out))}. End its name in {', '.join(FORMATS)}.")
    if out.suffix.lower() == ".parquet" and not importlib.util.find_spec("pyarrow"):
        raise RunError("Writing Parquet needs the package 'pyarrow'. Install it with pip, or write .csv or .jsonl.")
    if out.is_file() and out.stat().st_size and not holds_predictions(out):
        raise InputError(
            f"{printable(str(out))} holds something other than predictions. Remove it, or choose another --out."
        )
    return _to_file(out, job, resume)


@contextmanager
def _to_stdout() -> Iterator[Writer]:
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8", newline="")  # the same bytes as a file, whatever the locale
    header = CSV_HEADER  # held back until there is a row, so that a job that fails at once prints nothing

    def append(rows: Sequence[Prediction]) -> None:
        nonlocal header
        lines: Iterable[str] = map(csv_line, rows)
        if sys.stdout.isatty():
            lines = (printable(line[:-1]) + "\n" for line in lines)
        sys.stdout.write(header + "".join(lines))
        sys.stdout.flush()
        header = ""

    yield Writer(append)
    append([])


@contextmanager
def _to_file(out: Path, job: str, resume: bool) -> Iterator[Writer]:
    try:
        if out.is_dir():
            raise InputError(f"{printable(str(out))} is a folder. Give --out the name of a file.")
        out.parent.mkdir(parents=True, exist_ok=True)
        journal = Journal(out.with_name(f".{out.name}.partial"))
    except OSError as error:
        raise InputError(f"Cannot write {printable(str(out))}: {error.strerror}. Choose another --out.") from error

    def append(rows: Sequence[Prediction]) -> None:
        with _writing(out):
            journal.append(rows)

    with closing(journal):
        with _writing(out):
            done, failed = journal.start(job, resume)
            remove_leftovers(out)
        writer = Writer(append, done, done, failed, journal.rows)
        try:
            yield writer
        except BaseException:
            if not writer.rows:
                journal.remove()
            raise
        with _writing(out), atomic_path(out) as temporary:
            FORMATS[out.suffix.lower()](temporary, journal.rows())
        journal.remove()


@contextmanager
def _writing(out: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RunError(
            f"Cannot write {printable(str(out))}: {error.strerror or error}. "
            "Put that right, then repeat the command with --resume to keep the rows so far."
        ) from error
