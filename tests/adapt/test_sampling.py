import csv
import json
import os
import shutil
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from uda.adapt import adapt, evaluate, export, sample
from uda.images import InputError, open_images


def listed(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["file", "label"] and not any(label for _, label in rows)
    return [Path(file) for file, _ in rows]


def test_sample_then_label_some_in_a_spreadsheet_then_evaluate(uda, finished, monkeypatch):
    done = uda("sample", "--json", model=finished.run, count=20)
    assert json.loads(done.stdout)["count"] == len(set(listed("sample.csv"))) == 20
    assert "across, down, rings" in done.stderr and "uda evaluate sample.csv" in done.stderr
    rows = [f'"{file}";{file.name.split("-")[0].title() * (row < 12)}' for row, file in enumerate(listed("sample.csv"))]
    Path("saved/as").mkdir(parents=True)
    Path("saved/as/labels.csv").write_bytes("\r\n".join(["file;label", *rows, ";"]).encode("utf-8-sig"))
    monkeypatch.chdir("saved")
    result = evaluate("as/labels.csv", finished.onnx)
    assert (result.count, result.unlabelled) == (12, 8)
    assert result.accuracy > 0.7


def test_the_draw_is_fair_from_its_first_row_and_follows_the_seed(patterns):
    def draw(count, seed):
        return listed(sample(patterns.labelled, out=f"{count}-{seed}.csv", count=count, seed=seed).path)

    assert draw(5, 0) == draw(100, 0)[:5] != draw(5, 1)
    assert sorted(listed("100-0.csv")) == sorted(patterns.labelled.glob("*/*"))
    firsts = Counter(draw(3, seed)[0].parent.name for seed in range(90))
    assert all(15 < firsts[name] < 45 for name in ("across", "down", "rings"))


def test_a_datasets_images_are_written_out_under_names_that_tell_nothing(patterns):
    files = sorted(patterns.labelled.glob("*/*"))
    images = [{"bytes": file.read_bytes(), "path": file.name} for file in files]
    pq.write_table(pa.table({"image": images, "label": [file.parent.name for file in files]}), "data.parquet")
    result = sample("data.parquet", out="to label/some.csv", count=10)
    assert sorted(listed(result.path)) == sorted(Path("to label/some-images").absolute().iterdir())
    for file in listed(result.path):
        assert file.read_bytes() == files[int(file.name.removeprefix("row-").removesuffix(".png"))].read_bytes()


@pytest.mark.parametrize("folder", [".", os.fsdecode(b"\xfe")], ids=["plain", "undecodable"])
def test_odd_names_can_be_read_back_and_unreadable_images_are_replaced(patterns, folder):
    Path("images").mkdir()
    names = ['a, "b".png', "=é;.png", "two\nlines.png", os.fsdecode(b"\xff.png")]
    for name, file in zip(names, sorted(patterns.target.iterdir()), strict=False):
        shutil.copy(file, Path("images", name))
    for number in range(4):
        Path("images", f"{number}.png").write_bytes(b"not an image")
    result = sample("images", out=Path(folder, "sample.csv"), count=4)
    assert result.skipped
    assert result.path.read_bytes().startswith(b"\xef\xbb\xbf")
    found = {image.read() for image in open_images(result.path, labels=False)}
    assert found == {Path("images", name).read_bytes() for name in names}


def test_many_classes_go_in_a_file_and_nothing_is_ever_replaced(finished, patterns):
    record = json.loads((finished.run / "run.json").read_text()) | {"classes": list(map(str, range(99)))}
    Path("run").mkdir()
    Path("run/run.json").write_text(json.dumps(record))
    assert sample(model="run").classes_file.read_text().split() == record["classes"]

    pq.write_table(pa.table({"image": [file.read_bytes() for file in patterns.target.iterdir()]}), "data.parquet")
    for taken in ("mine.csv", "mine-images", "mine-classes.txt"):
        Path(taken).write_text("my labels")
        with pytest.raises(InputError, match=f"{taken} already exists"):
            sample("data.parquet", "run", "mine.csv", count=2)
        assert [(file.name, file.read_text()) for file in Path().glob("mine*")] == [(taken, "my labels")]
        Path(taken).unlink()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"count": 0}, "count"), ({"seed": -1}, "seed"), ({"out": "a.xlsx"}, "csv"), ({}, "no run")],
)
def test_bad_arguments_leave_nothing(arguments, message):
    with pytest.raises(InputError, match=message):
        sample(**arguments)
    assert not list(Path().iterdir())


def test_informative_images_cover_the_classes_and_are_never_those_taught(uda, finished, patterns):
    done = uda("sample", model=finished.run, pick="informative", count=6)
    first = listed("sample.csv")
    assert {file.name.split("-")[0] for file in first} == {"across", "down", "rings"}
    assert f"uda adapt --model {finished.run} --target {patterns.target} --labels sample.csv" in done.stderr
    Path("labels.csv").write_text("file,label\n" + "".join(f"{file},{file.name.split('-')[0]}\n" for file in first))
    taught = adapt(target=patterns.target, model=finished.run, labels="labels.csv", steps=30).run
    for name, model in [("run.csv", taught), ("file.csv", export(taught).path)]:
        rest = listed(sample(patterns.target, model, name, pick="informative").path)
        assert sorted(first + rest) == sorted(patterns.target.iterdir())
    with pytest.raises(InputError, match="none is left"):
        sample("labels.csv", taught, "none.csv", pick="informative")


def test_the_next_command_keeps_what_the_run_knew_of_its_own_target(finished, patterns):
    record = json.loads((finished.run / "run.json").read_text())
    record["inputs"]["class_mix"], record["inputs"]["options"]["image_column"] = "down=80", "photo"
    (shutil.copytree(finished.run, Path("run")) / "run.json").write_text(json.dumps(record))
    own = sample(model="run", out="a.csv", pick="informative", count=1).command
    assert own.endswith(f"--labels a.csv --source {patterns.source} --class-mix down=80 --image-column photo")
    other = sample(patterns.labelled, "run", "b.csv", pick="informative", count=1).command
    assert other == f"uda adapt --model run --target {patterns.labelled} --labels b.csv"
