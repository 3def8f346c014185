import csv
import errno
import io
import json
import os
import signal
import subprocess
import sys
import tempfile
import tracemalloc
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from uda.atomic import atomic_path
from uda.images import InputError, RunError
from uda.infer.output.formats import Prediction
from uda.infer.output.writers import open_writer

SUFFIXES = [".csv", ".jsonl", ".parquet"]
ROWS = [
    Prediction(f"d/{n}.png", "cat", 0.5, 1e-09, None) if n % 3 else Prediction(f"d/{n}.png", None, None, None, "empty")
    for n in range(10)
]
quick = settings(derandomize=True, deadline=None, database=None, max_examples=40)


def read(path):
    if path.suffix == ".parquet":
        return [Prediction(**row) for row in pq.read_table(path).to_pylist()]
    with path.open(encoding="utf-8", newline="") as file:
        if path.suffix == ".jsonl":
            return [Prediction(**json.loads(line)) for line in file]
        numbers = ("confidence", "lsd")
        return [
            Prediction(
                **{key: None if not cell else float(cell) if key in numbers else cell for key, cell in row.items()}
            )
            for row in csv.DictReader(file)
        ]


def write(out, rows, resume=False):
    with open_writer(out, job="job", resume=resume) as writer:
        writer.write(rows[writer.done :])
    return writer


def interrupt(out, rows):
    with pytest.raises(KeyboardInterrupt), open_writer(out, job="job", resume=False) as writer:
        writer.write(rows)
        raise KeyboardInterrupt


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("rows", [ROWS, []])
def test_the_file_appears_only_when_complete(tmp_path, suffix, rows):
    out = tmp_path / "new" / f"p{suffix}"
    with open_writer(out, job="job", resume=True) as writer:
        writer.write(rows)
        assert not out.exists()
    assert read(out) == rows
    assert list(out.parent.iterdir()) == [out]


def test_stdout_is_the_same_csv_in_any_locale(tmp_path, monkeypatch):
    rows = [*ROWS, Prediction("猫.png", "é", 1.0, 0.0, None)]
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding="ascii"))
    assert write(None, rows).failed == 4
    write(tmp_path / "p.csv", rows)
    assert sys.stdout.buffer.getvalue() == (tmp_path / "p.csv").read_bytes()
    assert sys.stdout.buffer.getvalue().startswith(b"file,label,confidence,lsd,error\nd/0.png,,,,empty\n")


def test_a_terminal_gets_no_control_characters(capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    write(None, [Prediction("\x1b[2J.png", "a", 1.0, 0.0, None)])
    assert capsys.readouterr().out.splitlines()[1] == r"\x1b[2J.png,a,1.0,0.0,"


@pytest.mark.parametrize(
    ("text", "cell"),
    [
        ("=1+1", "'=1+1"),
        ("@SUM(A1)", "'@SUM(A1)"),
        ("-2+3", "'-2+3"),
        ("a\udcff.png", r"a\xff.png"),
        *((same, same) for same in ["-1", "+0.5", "007", "a\nb", "a\rb", 'é, "[red]" <script>', r"C:\d\=.png"]),
    ],
)
def test_text_stays_text_in_csv(tmp_path, text, cell):
    write(tmp_path / "p.csv", [Prediction(text, text, None, None, text)])
    assert read(tmp_path / "p.csv") == [(cell, cell, None, None, cell)]


@quick
@given(st.sampled_from(SUFFIXES), st.lists(st.tuples(st.text(), st.floats(width=32)), max_size=5))
def test_any_row_survives(suffix, values):
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, f"p{suffix}")
        write(out, [Prediction(f"d/{text}", "a", 0.5, number, None) for text, number in values])
        assert [(row.file, row.lsd) for row in read(out)] == [
            (f"d/{text}", pytest.approx(number, rel=1e-6) if abs(number) < float("inf") else None)
            for text, number in values
        ]


@quick
@given(st.sampled_from(SUFFIXES), st.integers(0, 450), st.sampled_from([b"", b"\0\0\0\n"]))
def test_resuming_from_any_byte_neither_repeats_nor_loses_a_row(suffix, size, damage):
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, f"p{suffix}")
        interrupt(out, ROWS)
        (partial,) = Path(folder).iterdir()
        kept = partial.read_bytes()[:size]
        partial.write_bytes(kept + damage * (b"\n" in kept))
        writer = write(out, ROWS, resume=True)
        assert (writer.done, writer.failed) == (max(kept.count(b"\n") - 1, 0), 4)
        assert read(out) == ROWS


@pytest.mark.parametrize(("moment", "done"), [("writing", 5), ("finishing", 10)])
def test_resuming_after_a_kill(tmp_path, moment, done):
    script = f"""
import os, pathlib, signal
from uda.infer import Prediction
from uda.infer.output.writers import open_writer
die = os.fsync = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
with open_writer(pathlib.Path("p.csv"), job="job", resume=False) as writer:
    writer.write({ROWS[:done]})
    if {moment == "writing"}:
        die()
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == -signal.SIGKILL
    out = tmp_path / "p.csv"
    assert not out.exists()
    assert write(out, ROWS, resume=True).done == done
    assert read(out) == ROWS
    assert list(tmp_path.iterdir()) == [out]


def test_another_job_is_not_resumed_and_costs_no_rows(tmp_path):
    interrupt(tmp_path / "p.csv", ROWS[:4])
    with pytest.raises(InputError, match="another model"), open_writer(tmp_path / "p.csv", job="other", resume=True):
        pass
    assert write(tmp_path / "p.csv", ROWS, resume=True).done == 4


def test_without_resume_it_starts_again(tmp_path):
    interrupt(tmp_path / "p.csv", ROWS)
    write(tmp_path / "p.csv", ROWS[:2])
    assert read(tmp_path / "p.csv") == ROWS[:2]


def test_two_writers_cannot_share_a_file(tmp_path):
    with open_writer(tmp_path / "p.csv", job="job", resume=False) as writer:
        writer.write(ROWS)
        with pytest.raises(InputError, match="Another process"):
            write(tmp_path / "p.csv", [])
    assert read(tmp_path / "p.csv") == ROWS


def test_a_full_disk_keeps_the_old_file_and_the_rows(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    out = tmp_path / "p.csv"
    write(out, ROWS[:2])
    old = out.read_text()
    with monkeypatch.context() as patch, pytest.raises(RunError, match=r"No space left.*--resume"):
        patch.setattr(os, "fsync", full)
        write(out, ROWS)
    assert out.read_text() == old
    assert write(out, ROWS, resume=True).done == len(ROWS)


@pytest.mark.parametrize("suffix", [".csv", ".jsonl"])
@pytest.mark.parametrize("edit", [lambda text: text.replace("cat", "dog", 1), lambda text: text + "a note\n"])
def test_an_edited_file_is_kept_and_an_unedited_copy_is_written_again(tmp_path, suffix, edit):
    write(out := tmp_path / f"p{suffix}", ROWS)
    text = out.read_text()
    out.write_text(edit(text))
    with pytest.raises(InputError, match="--overwrite"):
        write(out, ROWS)
    assert (out.read_text(), list(tmp_path.iterdir())) == (edit(text), [out])
    out.write_text(text)  # as a copy is, or a file from release 0.1.0
    write(out, ROWS)
    write(out, ROWS[:3])
    assert read(out) == ROWS[:3]


def test_a_file_that_is_edited_meanwhile_is_kept_and_so_are_the_rows(tmp_path):
    write(out := tmp_path / "p.csv", ROWS[:2])
    with pytest.raises(InputError, match="--resume"), open_writer(out, job="job", resume=False) as writer:
        writer.write(ROWS)
        out.write_text(edited := out.read_text().replace("cat", "dog"))
    assert out.rename("mine.csv").read_text() == edited
    assert write(out, ROWS, resume=True).done == len(ROWS)


@pytest.mark.parametrize(
    "content",
    [
        b"id,label\n1,cat\n",
        b"a.JPG;3\n",
        "image,breed\na.png,pug".encode("utf-16"),
        b"id_code,diagnosis\n1000,0",
        b"image,MEL,NV\n7,0,1",
    ],
)
def test_overwrite_replaces_another_programs_file_but_never_labels(tmp_path, content):
    (out := tmp_path / "p.csv").write_bytes(content)
    with pytest.raises(InputError, match="never replaced"):
        open_writer(out, job="job", resume=False, overwrite=True)
    out.write_text("month,sales\n")
    with pytest.raises(InputError, match="--overwrite"):
        write(out, ROWS)
    with open_writer(out, job="job", resume=False, overwrite=True) as writer:
        writer.write(ROWS)
    assert read(out) == ROWS


def test_wrong_destinations_are_refused_before_any_work(tmp_path):
    (tmp_path / "folder.csv").mkdir()
    (tmp_path / "file").touch()
    for name, message in [("p.xlsx", r"\.jsonl"), ("folder.csv", "is a folder"), ("file/p.csv", "Cannot write")]:
        with pytest.raises(InputError, match=message), open_writer(tmp_path / name, job="job", resume=False):
            pytest.fail("the work began")
    with pytest.raises(InputError, match="--out"):
        open_writer(None, job="job", resume=True)


def test_rows_are_not_held_in_memory(tmp_path):
    tracemalloc.start()
    with open_writer(tmp_path / "p.csv", job="job", resume=False) as writer:
        for batch in range(100):
            writer.write(Prediction(f"{batch}/{n}" + "x" * 2000, "a", 0.5, 0.5, None) for n in range(10))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (tmp_path / "p.csv").stat().st_size / 4


def test_atomic_path_replaces_or_leaves_no_trace(tmp_path):
    path = tmp_path / ("n" * 250)
    with atomic_path(path) as first, atomic_path(path) as second:
        first.write_text("first")
        second.write_text("second")
    with pytest.raises(KeyboardInterrupt), atomic_path(path) as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "first")
