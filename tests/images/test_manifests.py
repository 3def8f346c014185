from pathlib import Path

import pytest

from uda.images import InputError, ReadOptions, UnreadableImage, open_images

CLEAN = "path,label\nimg/a b.png,café\nimg/c.png,-1\n"


@pytest.fixture
def read(tree):
    tree("d/img/a b.png", "d/img/c.png")

    def read(text, name="d/m.csv", labels=True, **options):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return open_images(name, labels=labels, options=ReadOptions(**options))

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("path,label", "File Name, CLASS "),
        CLEAN.replace("\n", "\n\n,\n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("/", "\\"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Images\n\n" + CLEAN,
        CLEAN.removeprefix("path,label\n"),
        ',species,shot\n0,café,"img/a b.png"\n1,-1,img/c.png',
        "name,label,class_id,file\nx,café,0,img/a b.png\ny,-1,1,img/c.png",
    ],
)
def test_spreadsheet_forms_give_the_same_samples(read, png, text):
    expected = [("d/img/a b.png", "café", png(0)), ("d/img/c.png", "-1", png(1))]
    images = read(text)
    assert [(sample.name, sample.label, sample.read()) for sample in images] == expected
    assert images.count == 2


def test_rows_without_labels_are_left_out_only_when_labels_are_needed(read):
    text = "path,label\nimg/a b.png,\nimg/c.png,dog\n"
    images = read(text)
    assert ([sample.label for sample in images], images.count, images.unlabelled) == (["dog"], 1, 1)
    assert [sample.label for sample in read(text, labels=False, label_column="absent")] == [None, None]


def test_flags_pick_the_columns(read):
    text = "left,right,kind,size\nimg/a b.png,img/c.png,dog,big\n"
    with pytest.raises(InputError, match=r"'left', 'right'.*--image-column"):
        read(text)
    with pytest.raises(InputError, match=r"'kind', 'size'.*--label-column"):
        read(text, image_column="right")
    (sample,) = read(text, image_column="Right", label_column="size")
    assert (sample.name, sample.label) == ("d/img/c.png", "big")


def test_missing_images_keep_their_rows(read):
    _, gone, blank = read("path,label\nimg/c.png,a\nimg/gone.png,b\n,c\n")
    with pytest.raises(UnreadableImage, match="no such file"):
        gone.read()
    with pytest.raises(UnreadableImage, match="no image"):
        blank.read()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("path,label\n", "lists no images"),
        ("path\nimg/c.png\n", "no label column"),
        ("path,split\nimg/c.png,train\n", "no label column"),
        ("path,label\nimg/c.png,\n", "No row .* has a label"),
        ("path,label\nother/c.png,a\n", "do not exist"),
        ("path,label\nimg/c.png,a,b\n", "Line 2 .* more cells"),
        ('path,label\nimg/c.png,"a\nimg/c.png,b\n', "unclosed double quote"),
        (CLEAN.encode("cp1252"), "not UTF-8"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_broken_manifest_names_the_cause(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


@pytest.mark.parametrize("name", ["d/list.txt", "d/image_list/amazon.txt"])
def test_benchmark_lists(read, png, name):
    images = read("img/a b.png 0\r\n\r\nimg/c.png\t12\nimg/c.png -1\n", name)
    assert [(s.name, s.label, s.read()) for s in images] == [
        ("d/img/a b.png", "0", png(0)),
        ("d/img/c.png", "12", png(1)),
    ]


def test_a_list_of_bare_paths(read):
    assert [s.name for s in read("img/a b.png\nimg/c.png", "d/l.txt", labels=False)] == ["d/img/a b.png", "d/img/c.png"]
