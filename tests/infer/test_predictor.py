import csv
import json
import shutil
from pathlib import Path

import datasets
import numpy as np
import onnx
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet
import pytest
from PIL import ExifTags, Image

from uda.adapt import evaluate, predict
from uda.images import InputError, open_images
from uda.infer import Predictor


@pytest.fixture(scope="module")
def predictor(finished):
    return Predictor(finished.onnx)


def answers(predictions):
    return [(p.label, p.confidence, p.lsd, p.error) for p in predictions]


def test_every_kind_of_input_gives_the_same_predictions(predictor, patterns):
    files = sorted(patterns.target.iterdir())
    Path("list.csv").write_text("file\n" + "\n".join(map(str, files)))
    table = datasets.Dataset.from_dict({"image": [{"bytes": file.read_bytes(), "path": None} for file in files]})
    table = table.cast_column("image", datasets.Image())
    table.to_parquet("table.parquet")
    table.save_to_disk("saved")
    opened = [Image.open(file) for file in files]
    arrays = [np.asarray(image) for image in opened]
    expected = answers(predictor.predict(patterns.target))
    assert len(set(expected)) > 40
    for kind in ("list.csv", "table.parquet", "saved", table, files, opened, arrays, np.stack(arrays)):
        assert answers(predictor.predict(kind)) == expected
    assert answers(predictor.predict(opened[5]) + predictor.predict(arrays[5])) == [expected[5]] * 2


def test_each_lossless_form_gets_the_prediction_of_the_clean_one(predictor, patterns):
    pixels = np.array(Image.open(patterns.source / "rings" / "rings-00.png").convert("L"))
    pixels[:6] = 255
    clean = Image.fromarray(pixels)
    Path("forms").mkdir()
    clean.convert("RGB").save("clean.png")
    for suffix in ("png", "bmp", "tiff", "ppm", "gif"):
        clean.save(f"forms/grey.{suffix}")
    clean.save("forms/lossless.webp", lossless=True)
    clean.save("forms/misnamed.JPEG", format="PNG")
    clean.convert("CMYK").save("forms/cmyk.tiff")
    Image.fromarray(pixels.astype(np.uint16) * 257).save("forms/sixteen.png")
    Image.fromarray(pixels.astype(np.float32) / 255).save("forms/float.tiff")
    hidden = np.dstack([pixels, np.full_like(pixels, 255)])
    hidden[:6] = 0
    Image.fromarray(hidden).save("forms/alpha.png")
    Image.fromarray(hidden).convert("RGBA").save("forms/rgba.png")
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    clean.transpose(Image.Transpose.ROTATE_90).save("forms/turned.png", exif=exif)
    assert answers(predictor.predict("forms")) == answers(predictor.predict("clean.png")) * 13


def test_doubtful_images_are_left_unlabelled(finished, predictor, patterns):
    threshold = float(np.median([p.confidence for p in predictor.predict(patterns.target)])) + 1e-9
    predict(patterns.target, finished.onnx, "out.csv", min_confidence=threshold)
    assert sum(not row["label"] for row in csv.DictReader(Path("out.csv").read_text().splitlines())) == 23


def test_an_input_is_not_replaced_by_the_output(finished, patterns):
    Path("list.csv").write_text(manifest := f"file\n{next(patterns.target.iterdir())}\n")
    with pytest.raises(InputError, match="one of the inputs"):
        predict("list.csv", finished.onnx, "list.csv")
    assert Path("list.csv").read_text() == manifest


def test_evaluation_matches_classes_by_name(finished, predictor, patterns):
    shutil.copytree(patterns.labelled / "rings", "some/rings")
    Path("some/down").mkdir()
    for file in sorted((patterns.labelled / "across").iterdir())[:5]:
        shutil.copy(file, "some/down")
    right = {name: sum(p.label == name for p in predictor.predict(f"some/{name}")) for name in ("rings", "down")}
    result = evaluate("some", finished.onnx)
    assert right["rings"] > 12 > 2 > right["down"]
    assert (result.count, result.accuracy) == (20, sum(right.values()) / 20)
    assert result.mean_class_accuracy == pytest.approx((right["rings"] / 15 + right["down"] / 5) / 2)


def test_a_newer_format_is_refused(finished):
    model = onnx.load(finished.onnx)
    [entry] = [entry for entry in model.metadata_props if entry.key == "uda"]
    entry.value = json.dumps(json.loads(entry.value) | {"format": 99})
    onnx.save(model, "newer.onnx")
    with pytest.raises(InputError, match="newer uda"):
        Predictor("newer.onnx")


def test_someone_elses_onnx_file_is_refused(finished):
    model = onnx.load(finished.onnx)
    model.ClearField("metadata_props")
    onnx.save(model, "other.onnx")
    with pytest.raises(InputError, match="not one that `uda export` wrote"):
        Predictor("other.onnx")


def test_a_file_that_a_model_points_to_is_not_read(finished):
    onnx.save(onnx.load(finished.onnx), "split.onnx", save_as_external_data=True, location="weights.bin")
    assert Path("weights.bin").exists()
    with pytest.raises(InputError, match="self-contained"):
        Predictor("split.onnx")


def test_cuda_is_used_when_asked_for_or_else_it_is_an_error(finished):
    if Predictor(finished.onnx).provider == "CUDAExecutionProvider":
        assert Predictor(finished.onnx, device="cuda").provider == "CUDAExecutionProvider"
    else:
        with pytest.raises(InputError, match="cannot use CUDA"):
            Predictor(finished.onnx, device="cuda")


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_earlier_predictions_are_replaced_and_a_users_own_labels_are_not(finished, patterns, suffix):
    assert [predict(patterns.target, finished.onnx, f"out.{suffix}").rows for _ in range(2)] == [45, 45]
    Path(f"labels.{suffix}").write_text("file,label\na.png,down\n")
    with pytest.raises(InputError, match="other than predictions"):
        predict(patterns.target, finished.onnx, f"labels.{suffix}", overwrite=True)
    assert Path(f"labels.{suffix}").read_text() == "file,label\na.png,down\n"


def test_a_column_of_corrections_is_kept_unless_told_otherwise(uda, finished, patterns):
    predict(patterns.target, finished.onnx, out := Path("out.csv"))
    header, *rows = out.read_text().splitlines()
    out.write_text(corrected := "\n".join([f"{header},correction", *(f"{row},down" for row in rows)]))
    assert "--overwrite" in uda("predict", patterns.target, model=finished.onnx, out=out, code=2).stderr
    assert (out.read_text(), list(Path().iterdir())) == (corrected, [out])
    uda("predict", patterns.target, "--overwrite", model=finished.onnx, out=out)
    assert out.read_text().splitlines() == [header, *rows]


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_top_names_the_next_likeliest_classes(finished, predictor, patterns, suffix):
    shutil.copytree(patterns.target, "images")
    Path("images/z.png").touch()
    predict("images", finished.onnx, out := f"out.{suffix}", top=9)
    read = {"csv": pyarrow.csv.read_csv, "jsonl": pyarrow.json.read_json, "parquet": pyarrow.parquet.read_table}[suffix]
    *rows, broken = read(out).to_pylist()
    assert list(broken)[4:] == ["error", "label_2", "probability_2", "label_3", "probability_3"]
    assert broken["probability_3"] is None
    for row, record in zip(rows, predictor.records(open_images(patterns.target, labels=False)), strict=True):
        ranked = sorted(zip(record.outputs.probabilities.tolist(), predictor.classes, strict=True), reverse=True)
        assert [row["label"], row["label_2"], row["label_3"]] == [name for _, name in ranked]
        assert [row["probability_2"], row["probability_3"]] == pytest.approx([chance for chance, _ in ranked[1:]])
    with pytest.raises(InputError, match="--top"):
        predict("images", finished.onnx, top=0)
