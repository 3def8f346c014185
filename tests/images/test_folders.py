import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from uda.images import InputError, Resize, UnreadableImage, check_readable, decode, open_images
from uda.text import printable


def names(inputs):
    return [sample.name for sample in open_images(inputs, labels=False)]


def labels(inputs):
    return [sample.label for sample in open_images(inputs, labels=True)]


def test_a_folder_gives_names_labels_and_bytes_on_every_pass(tree, png, tmp_path, monkeypatch):
    tree("d/cat/a.JPG", "d/cat/scene/b.jpeg", "d/dog/c.png")
    images = open_images("./d/", labels=True)
    monkeypatch.chdir("d")
    expected = [
        ("./d/cat/a.JPG", "cat", png(0)),
        ("./d/cat/scene/b.jpeg", "cat", png(1)),
        ("./d/dog/c.png", "dog", png(2)),
    ]
    for _ in range(2):
        assert [(sample.name, sample.label, sample.read()) for sample in images] == expected
    assert (images.count, images.locations) == (3, [str(tmp_path / "d")])
    assert decode(next(iter(images)).read(), Resize(1)).tolist() == [[[0, 0, 9]]]  # a PNG, whatever its name


def test_labels_are_not_read_unless_asked_for(tree):
    tree("d/train/cat/a.png", "d/val/cat/b.png", "d/c.png")
    assert [sample.label for sample in open_images("d", labels=False)] == [None] * 3


def test_junk_and_empty_folders_are_neither_images_nor_classes(tree):
    junk = [".DS_Store", "cat/._a.jpg", "Thumbs.db", "__MACOSX/cat/a.jpg", ".ipynb_checkpoints/a.jpg", "cat/a.txt"]
    tree("d/cat/a.jpg", "d/dog/b.jpg", "d/cat/a.json", "d/out.parquet", *(f"d/{name}" for name in junk))
    Path("d/empty").mkdir()
    os.mkfifo("d/cat/pipe.jpg")
    assert labels("d") == ["cat", "dog"]
    assert not open_images("d", labels=True).unread


def test_files_that_may_be_data_are_counted_and_sidecars_are_not(tree):
    data = ["a.dcm", "b.DCM", "c.exr", "d.npy", "e.CR2", "IM0001", "1.2.840.7", "f.newformat"]
    sidecars = ["a.xml", "a.landmarks", "a.png.meta", "b.json", "README", "LICENSE", "labels.csv", "desktop.ini"]
    tree("d/cat/a.png", "d/cat/b.tga", "d/dog/c.jp2", "e/a.png", "e/b.exr", *(f"d/cat/{n}" for n in data + sidecars))
    images = open_images(["d", "e"], labels=False)
    assert images.count == 4
    assert images.unread == {".dcm": 2, ".exr": 2, ".npy": 1, ".cr2": 1, "no suffix": 2, ".newformat": 1}


def test_links_give_every_image_once(tree):
    tree("d/b/1.png", "d/.store/blob", "elsewhere/2.png", "elsewhere/3.png", "neighbour/4.png")
    links = {
        "d/a": "b",
        "d/a.png": "b/1.png",
        "d/b/loop": "..",
        "d/b/up": "../..",
        "d/c.png": "../elsewhere/3.png",
        "d/e": "../elsewhere",
        "d/f": "../elsewhere",
        "d/g.png": ".store/blob",
        "d/self": "self",
        "elsewhere/back": "../d",
    }
    for link, target in links.items():
        Path(link).symlink_to(target)
    assert names("d") == ["d/b/1.png", "d/c.png", "d/e/2.png", "d/g.png"]


def test_a_broken_link_is_listed_and_unreadable(tree):
    tree("d/a.png")
    Path("d/b.png").symlink_to("gone.png")
    _, broken = open_images("d", labels=False)
    with pytest.raises(UnreadableImage, match="no such file"):
        broken.read()


def test_a_huge_file_is_refused_unread(tree):
    tree("a.png")
    os.truncate("a.png", 2**30 + 1)
    with pytest.raises(UnreadableImage, match="1 GiB"):
        next(iter(open_images("a.png", labels=False))).read()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["train/cat/a.png", "val/cat/b.png"], "Pass one of them: d/train or d/val"),
        (["Train/cat/a.png", "test/b.png", "extra/c.png"], "Pass one of them: d/Train"),
        (["train/cat/a.png", "train/dog/b.png"], "Pass one of them: d/train"),
        (["train/a.png", "val/b.png"], "splits .* no class folders"),
        (["cat/a.png", "b.png"], "d/b.png is not in a class folder"),
        (["cat/a.dcm", "dog/b.dcm"], r"no images in d that can be read, only 2 files \(.dcm\)"),
        (["notes.txt"], "no images in d"),
    ],
)
def test_folders_that_are_not_classes_are_refused(tree, files, message):
    tree(*(f"d/{file}" for file in files))
    with pytest.raises(InputError, match=message):
        labels("d")


def test_train_can_be_a_class_and_test_a_file_name(tree):
    tree("d/car/test_1.png", "d/train/scene/val.png", "d/train/train_2.png")
    assert labels("d") == ["car", "train", "train"]


def test_inputs_join_in_the_order_given(tree):
    tree("b/dog/1.png", "a/cat/2.png", "a/dog/3.png", "one.png")
    assert labels(["b", Path("a")]) == ["dog", "cat", "dog"]
    assert names(["one.png", "b"]) == ["one.png", "b/dog/1.png"]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ("owner/name", "No such folder"),
        ("", "No such folder"),
        ([], "No input"),
        ("a.zip", "unpack"),
        ("a.png", "no label"),
    ],
)
def test_wrong_inputs_fail_at_once(tree, inputs, message):
    tree("a.zip", "a.png")
    with pytest.raises(InputError, match=message):
        open_images(inputs, labels=True)


def test_odd_names_are_read_and_shown_as_text(tree, png):
    tree("d/é [red] <script>/=a\udcff\x1b[2J\n\u202e.png")
    (sample,) = open_images("d", labels=True)
    assert (sample.label, sample.read()) == ("é [red] <script>", png(0))
    assert printable(sample.name) == r"d/é [red] <script>/=a\xff\x1b[2J\n\u202e.png"


def test_mostly_unreadable_input_is_an_error():
    skipped = [("a", "damaged"), ("b", "empty file"), ("c", "empty file")]
    check_readable(3, skipped, "the target")
    with pytest.raises(InputError, match=r"3 of 5 images in the target .* such as b, is: empty file"):
        check_readable(2, skipped, "the target")
    with pytest.raises(InputError, match="no images"):
        check_readable(0, [], "the target")


WORD = st.text(st.sampled_from(["a", "b", "1", " ", "-", "é", "."]), min_size=1, max_size=3).filter(
    lambda word: word not in (".", "..")
)


@settings(derandomize=True, deadline=None, database=None, max_examples=40)
@given(
    st.lists(st.tuples(st.lists(WORD, min_size=1, max_size=3), st.sampled_from([".png", ".JPG", ".txt"])), max_size=8)
)
def test_any_tree_gives_its_visible_images_once_and_sorted(files):
    with tempfile.TemporaryDirectory() as root:
        expected = set()
        for parts, suffix in [(["first"], ".png"), *files]:
            path = Path(root, "/".join(parts) + suffix)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
            if not (loop := path.parent / "loop").is_symlink():
                loop.symlink_to(root)
            if suffix != ".txt" and not any(part.startswith(".") for part in parts):
                expected.add(str(path))
        assert names(root) == sorted(expected)


def test_a_competitions_folders_are_not_classes(tree):
    tree("d/train_images/1.png", "d/test_images/2.png")
    with pytest.raises(InputError, match="holds splits"):
        open_images("d", labels=True)


def test_what_download_tools_leave_is_not_counted(tree):
    tree("d/a.png", "d/b.png.dvc", "d/CITATION.cff", "d/c.Zone.Identifier")
    assert not open_images("d", labels=False).unread
