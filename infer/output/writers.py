"""Where predictions go: CSV on stdout, or a file that appears only when complete and can be resumed until then."""

import importlib.util
import io
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from uda.atomic import remove_leftovers
from uda.errors import InputError, RunError
from uda.infer.output.formats import ERROR, FILE, SUFFIXES, Format, Row, storable
from uda.infer.output.journal import Journal
from uda.replacing import NotOurs, is_replaceable, sealed_path
from uda.text import printable, valid_unicode


@dataclass
class Writer:
    """`done` rows were kept from an interrupted attempt: skip that many inputs. `rows` and `failed` include them."""

    _append: Callable[[Sequence[Row]], None]
    done: int = 0
    rows: int = 0
    failed: int = 0
    _kept: Callable[[], Iterable[Row]] = list

    def pass_over(self, names: Iterator[str]) -> None:
        """Take from `names` those of the `done` rows, which must be the same as they were."""
        for row in islice(self._kept(), self.done):
            if row[FILE] != valid_unicode(next(names, "")):
                raise InputError(
                    f"The unfinished predictions are for other images: {row[FILE]} is no longer in its "
                    "place. Put the input back as it was, or leave out --resume to start again."
                )

    def write(self, rows: Iterable[Row]) -> None:
        batch = [storable(row) for row in rows]
        self._append(batch)
        self.rows += len(batch)
        self.failed += sum(row[ERROR] is not None for row in batch)


def open_writer(
    out: Path | None, *, job: str, resume: bool, overwrite: bool = False, top: int = 1
) -> AbstractContextManager[Writer]:
    """A writer to `out`, in the format of its suffix, or to stdout. Leaving the block normally completes the file.

    `job` is a fingerprint of the model and the inputs: only the same job's rows are resumed.
    """
    if out is None:
        if resume:
            raise InputError("Rows that went to stdout cannot be resumed. Pass --out FILE along with --resume.")
        return _to_stdout(Format(".csv", top))
    if out.suffix.lower() not in SUFFIXES:
        raise InputError(f"Cannot tell the format of {printable(str(out))}. End its name in {', '.join(SUFFIXES)}.")
    if out.suffix.lower() == ".parquet" and not importlib.util.find_spec("pyarrow"):
        raise RunError("Writing Parquet needs the package 'pyarrow'. Install it with pip, or write .csv or .jsonl.")
    if out.is_dir():
        raise InputError(f"{printable(str(out))} is a folder. Give --out the name of a file.")
    form = Format(out.suffix.lower(), top)
    if out.is_file() and form.may_hold_labels(out):
        raise InputError(
            f"{printable(str(out))} holds something other than predictions, perhaps labels, and is never replaced. "
            "Choose another --out."
        )
    return _to_file(out, form, job, resume, overwrite)


@contextmanager
def _to_stdout(form: Format) -> Iterator[Writer]:
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8", newline="")  # the same bytes as a file, whatever the locale
    header = form.header  # held back until there is a row, so that a job that fails at once prints nothing

    def append(rows: Sequence[Row]) -> None:
        nonlocal header
        lines = form.lines(rows)
        if sys.stdout.isatty():
            lines = (printable(line[:-1]) + "\n" for line in lines)
        sys.stdout.write(header + "".join(lines))
        sys.stdout.flush()
        header = ""

    yield Writer(append)
    append([])


@contextmanager
def _to_file(out: Path, form: Format, job: str, resume: bool, overwrite: bool) -> Iterator[Writer]:
    with ExitStack() as stack:
        # Text that is not known to be ours, such as a copy, is compared as the rows come. If it is what would be
        # written anyway, nothing is lost. If not, that shows early.
        doubtful = not (overwrite or is_replaceable(out))
        if doubtful and not (form.is_text and out.is_file()):
            raise NotOurs(out)
        earlier = stack.enter_context(out.open("rb")) if doubtful else None

        def expect(lines: Iterable[str]) -> None:
            if earlier and any(earlier.read(len(text)) != text for text in map(str.encode, lines)):
                raise NotOurs(out)

        def append(rows: Sequence[Row]) -> None:
            expect(form.lines(rows))
            with _writing(out):
                journal.append(rows)

        expect([form.header])
        journal = stack.enter_context(closing(_open_journal(out)))
        with _writing(out):
            done, failed = journal.start(job, resume)
            remove_leftovers(out)
        writer = Writer(append, done, done, failed, journal.rows)
        try:
            expect(form.lines(journal.rows()))
            yield writer
            with _writing(out), sealed_path(out, overwrite=overwrite) as temporary:
                form.write(temporary, journal.rows())
        except BaseException as error:
            refused = isinstance(error, NotOurs)
            if not writer.rows or (refused and doubtful and not done):
                journal.remove()
            elif refused:
                raise NotOurs(out, "Move it or add --overwrite, and add --resume to keep the rows so far.") from None
            raise
        journal.remove()


def _open_journal(out: Path) -> Journal:
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        return Journal(out.with_name(f".{out.name}.partial"))
    except OSError as error:
        raise InputError(f"Cannot write {printable(str(out))}: {error.strerror}. Choose another --out.") from error


@contextmanager
def _writing(out: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RunError(
            f"Cannot write {printable(str(out))}: {error.strerror or error}. "
            "Put that right, then repeat the command with --resume to keep the rows so far."
        ) from error
