from pathlib import Path

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from uda.images import InputError, ReadOptions, UnreadableImage, open_images


def contents(inputs, labels=True, **options):
    images = open_images(inputs, labels=labels, options=ReadOptions(**options))
    found = [(sample.label, sample.read()) for sample in images]
    assert images.count in (len(found), None)
    return found


def parquet(name="t.parquet", /, **columns):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), name)
    return name


@pytest.fixture
def dataset(tree, png):
    """150 images, more than two batches, whose classes are not numbered in alphabetical order."""
    features = datasets.Features({"image": datasets.Image(), "label": datasets.ClassLabel(names=["dog", "cat"])})
    columns = {"image": [{"bytes": png(n), "path": f"{n}.png"} for n in range(150)], "label": [1] * 70 + [0] * 80}
    return datasets.Dataset.from_dict(columns, features)


def test_every_kind_of_input_gives_the_same_samples(tree, png, dataset):
    expected = [("cat" if n < 70 else "dog", png(n)) for n in range(150)]
    files = [f"d/{label}/{n:03}.png" for n, (label, _) in enumerate(expected)]
    tree(*files)
    Path("m.csv").write_text("path,label\n" + "".join(f"{file},{file[2:5]}\n" for file in files))
    Path("l.txt").write_text("".join(f"{file} {file[2:5]}\n" for file in files))
    dataset.to_parquet("t.parquet")
    for shard in range(2):
        dataset.shard(2, shard).to_parquet(f"shards/data/train-{shard}.parquet")
    tree("shards/preview.png")
    dataset.save_to_disk("saved", num_shards=2)
    datasets.DatasetDict(train=dataset).save_to_disk("one-split")

    for kind in ["d", "m.csv", "l.txt", "t.parquet", "shards", "shards/data/train*.parquet", "saved", "one-split"]:
        assert contents(kind) == expected, kind
        (location,) = open_images(kind, labels=False).locations
        assert Path(location).is_absolute()
        assert contents(location, labels=False) == [(None, data) for _, data in expected], kind
    assert contents(dataset) == expected


def test_a_dataset_in_memory_keeps_its_selection_and_has_no_location(dataset, png):
    images = open_images(dataset.select([149, 3]), labels=True)
    assert [(s.name, s.label, s.read()) for s in images] == [
        ("dataset#0/149.png", "dog", png(149)),
        ("dataset#1/3.png", "cat", png(3)),
    ]
    assert (images.count, images.locations) == (2, [])


@pytest.mark.parametrize("labels", [[7, -1, None, 2], [7.0, -1.0, float("nan"), 2.0], ["7", "", None, "2"]])
def test_unlabelled_rows(tree, png, labels):
    name = parquet(photo=[png(n) for n in range(4)], digit=labels)
    assert contents(name) == [("7", png(0)), ("2", png(3))]
    assert open_images(name, labels=True).unlabelled == 2
    assert contents(name, labels=False) == [(None, png(n)) for n in range(4)]


def test_minus_one_is_not_the_last_named_class(dataset, png):
    marked = datasets.Dataset.from_dict({"image": [png(0), png(1)], "label": [-1, 0]}, dataset.features)
    assert contents(marked) == [("dog", png(1))]


@pytest.mark.parametrize("value", ["img/a.png", {"bytes": None, "path": "img/a.png"}])
def test_paths_are_relative_to_the_table(tree, png, value):
    tree("d/img/a.png")
    assert contents(parquet("d/t.parquet", name=["first"], file=[value], label=["x"])) == [("x", png(0))]


def test_a_table_of_paths_takes_a_root_and_a_column_for_each_class(tree, png):
    tree("img/a.png", "img/b.png")
    name = parquet("d/t.parquet", file=["a.png", "b.png", "a.png"], cat=[1, 0, 1], dog=[False, True, False])
    assert contents(name, image_root="img") == [("cat", png(0)), ("dog", png(1))]
    with pytest.raises(InputError, match=r"t\.parquet#1 has a 1 under several"):
        contents(parquet(image=[png(), png()], cat=[1, 1], dog=[0, 1]))


def test_a_row_with_no_image_is_unreadable(tree, png):
    _, empty = open_images(parquet(image=[png(), None]), labels=False)
    assert empty.name == "t.parquet#1"
    with pytest.raises(UnreadableImage, match="no image"):
        empty.read()


def test_ambiguous_and_wrong_columns_name_the_flag(tree, png):
    name = parquet(left=[png(0)], right=[png(1)], fine=["pug"], coarse=["dog"], tags=[[1, 2]])
    for options, message in [
        ({}, "'left', 'right'.*--image-column"),
        ({"image_column": "middle"}, "no image column named 'middle'"),
        ({"image_column": "tags"}, "not encoded images"),
        ({"image_column": "left"}, "'fine', 'coarse'.*--label-column"),
        ({"image_column": "left", "label_column": "tags"}, "not one class a row"),
    ]:
        with pytest.raises(InputError, match=message):
            contents(name, **options)
    assert contents(name, image_column="photo,right,left", label_column="fine") == [("pug", png(1))]
    assert contents(name, image_column="right", label_column="coarse") == [("dog", png(1))]


def test_splits_are_never_mixed(dataset):
    splits = datasets.DatasetDict(train=dataset, test=dataset)
    splits.save_to_disk("saved")
    for split in splits:
        dataset.to_parquet(f"shards/{split}-00000.parquet")
    for given, message in [("saved", "'saved/train'"), ("shards", r"'shards/train\*.parquet'"), (splits, "'train'")]:
        with pytest.raises(InputError, match=message):
            contents(given)


def test_damaged_and_empty_tables(tree, dataset):
    tree("bad.parquet")
    dataset.save_to_disk("saved")
    next(Path("saved").glob("*.arrow")).write_bytes(b"cut")
    for given in ["bad.parquet", "saved"]:
        with pytest.raises(InputError, match=f"Cannot read the dataset {given}"):
            contents(given)
    with pytest.raises(InputError, match="no images"):
        contents(parquet(image=pa.array([], pa.binary())), labels=False)
