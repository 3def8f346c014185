import csv
import shutil
from pathlib import Path

import datasets
import pytest

from uda.adapt import predict
from uda.images import InputError, Sample
from uda.infer.output.sorting import Sorter, folder_names


def contents(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


def test_each_image_is_copied_to_its_label_and_nothing_else_changes(uda, finished, patterns):
    shutil.copytree(patterns.target, "images")
    Path("images/broken.png").touch()
    originals = contents("images")
    predict("images", finished.onnx, "all.csv")
    confidences = sorted(
        float(row["confidence"] or 0) for row in csv.DictReader(Path("all.csv").read_text().splitlines())
    )
    done = uda("predict", "images", model=finished.onnx, sort_into="sorted", min_confidence=confidences[10], code=3)
    rows = [row for row in csv.DictReader(done.stdout.splitlines()) if not row["error"]]
    expected = {Path("sorted", row["label"] or "unsure", Path(row["file"]).name): Path(row["file"]) for row in rows}
    assert contents("sorted") == {copy: originals[file] for copy, file in expected.items()}
    assert {copy.parent.name for copy in expected} >= {"unsure", "rings"}
    next(iter(expected)).write_bytes(b"edited")
    assert contents("images") == originals


def test_a_name_that_is_taken_is_not_replaced_and_a_repeat_adds_nothing():
    for folder in ("a", "b", "sorted/cat"):
        Path(folder).mkdir(parents=True)
        Path(folder, "1.png").write_text(folder)
    sorter = Sorter(Path("sorted"), ["cat"], ["a", "b"])
    for file in ("a/1.png", "b/1.png") * 2:
        sorter.add(Sample(file, None, file), "cat")
    assert Path("sorted/cat/1.png").read_text() == "sorted/cat"
    assert sorted(contents("sorted").values()) == [b"a", b"b", b"sorted/cat"]
    assert {file.suffix for file in contents("sorted")} == {".png"}


def test_class_names_are_not_paths():
    classes = [
        "../up",
        "/root",
        "a/b",
        "a_b",
        "A\\B",
        "..",
        ".",
        "",
        "unsure",
        "NUL",
        "x\0\udcff",
        "猫" * 200,
        "猫" * 201,
    ]
    Path("1.png").write_text("image")
    sorter = Sorter(Path("deep/sorted"), classes, [])
    for label in [*classes, None]:
        sorter.add(Sample("1.png", None, "1.png"), label)
    copies = contents("deep")
    assert {file.parents[1] for file in copies} == {Path("deep/sorted")}
    assert len({file.parent.name.lower() for file in copies}) == len(classes) + 1
    assert folder_names(["a/b", "a_b", "golden retriever", "é"]) == ["a_b-2", "a_b", "golden retriever", "é"]


def test_a_tables_images_get_files_that_open(finished, patterns):
    images = [{"bytes": file.read_bytes(), "path": None} for file in sorted(patterns.target.iterdir())[::9]]
    datasets.Dataset.from_dict({"image": images}).cast_column("image", datasets.Image()).to_parquet("table.parquet")
    predict("table.parquet", finished.onnx, "out.csv", sort_into="sorted")
    assert sorted(contents("sorted").values()) == sorted(image["bytes"] for image in images)
    assert {file.suffix for file in contents("sorted")} == {".png"}


@pytest.mark.parametrize(
    ("images", "into"), [("all", "all"), ("all", "all/sorted"), ("all/down", "all"), ("all", "file/sorted")]
)
def test_copies_never_land_among_the_originals(finished, patterns, images, into):
    shutil.copytree(patterns.labelled, "all")
    Path("file").touch()
    before = contents(".")
    with pytest.raises(InputError, match="another"):
        predict(images, finished.onnx, "out.csv", sort_into=into)
    assert contents(".") == before
