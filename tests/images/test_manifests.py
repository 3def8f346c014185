import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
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
        CLEAN.replace(".png", ""),
        CLEAN.replace(".png", "").replace("path", "ID"),
        "id,image_id,label\n1,img/a b,café\n2,img/c,-1\n",
        "filename, -1, café\nimg/a b.png, 0, 1\nimg/c.png, 1, 0\n",
        "image,site,fold,café,-1\nimg/a b,x,0,1.0,0.0\nimg/c,y,1,0.0,1.0\n",
        CLEAN + "./img/../img/c.png,-1\n",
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
        ("path,label\nother/c.png,a\n", "do not exist.*--image-root"),
        ("id,label\nc,a\n", "do not exist.*--image-root"),
        ("path,label\nimg/c.png,a\nimg/a b.png,a\nimg/c,b\n", "gives d/img/c.png two labels, 'a', 'b'"),
        ("path,a,b\nimg/a b.png,0,1\nimg/c.png,1,1\n", r"Line 3 .*\(img/c.png\) has a 1 under several classes"),
        ("path,a,b\n" + "img/c.png,0,1\n" * 60 + "img/a b.png,0.3,0.7\n", "Line 62 .* must be 0 or 1"),
        ("path,kind,blurred,dark\nimg/c.png,dog,0,0\nimg/a b.png,cat,1,0\n", "could be any of"),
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


def pairs(images):
    found = [(sample.name, sample.label) for sample in images]
    assert images.count == len(found)
    return found


@pytest.mark.parametrize("labels", [("0 0", "1 0"), ("0 cat", "1 dog"), ("cat\tx", "dog\ty"), ("cat 0.9", "dog 0.5")])
def test_a_list_with_an_extra_column(read, labels):
    text = "img/a b.png {}\nimg/c.png {}\n".format(*labels)
    with pytest.raises(InputError, match=f"extra column.*then '{labels[0].split()[1]}'"):
        read(text, "d/l.txt")
    assert [s.label for s in read(text, "d/l.txt", label_column="2")] == [label.split()[0] for label in labels]
    assert read(text, "d/l.txt", labels=False).count == 2


@pytest.mark.parametrize("labels", [["golden retriever", "pug"], ["7 up", "cola"], ["grade 1", "grade 2"]])
def test_a_label_in_a_list_may_have_spaces(read, labels):
    assert [s.label for s in read("img/a b.png {}\nimg/c.png {}\n".format(*labels), "d/l.txt")] == labels


def test_ids_are_found_under_the_image_root(read, tree):
    tree("part/1/007.jpg", "part/2/1.2.png", "d/007.png")
    text = "id,label\n007,photo\n1.2,image\n"
    assert pairs(read(text, image_root="part")) == [("part/1/007.jpg", "photo"), ("part/2/1.2.png", "image")]
    assert pairs(read(text, image_root="part/1"))[0] == ("part/1/007.jpg", "photo")
    assert pairs(read("id,label\n007.0,a\n", image_root="part")) == [("part/1/007.jpg", "a")]
    assert pairs(read(CLEAN, image_root="part"))[0] == ("d/img/a b.png", "café")  # the run's other manifest
    with pytest.raises(InputError, match=r"No such folder.*--image-root"):
        read(text, image_root="typo")
    tree("part/2/007.png")
    with pytest.raises(InputError, match=r"'007' could be any of '1/007\.jpg', '2/007\.png'"):
        read(text, image_root="part")


@pytest.mark.parametrize("working_folder", [".", "d", "d/lists/v1"])
def test_the_working_folder_has_no_say(read, tmp_path, monkeypatch, png, working_folder):
    Path("d/lists/v1").mkdir(parents=True)
    Path("d/lists/v1/above.csv").write_text("path,label\nd/img/c.png,a\n")
    Path("beside.csv").write_text("path,label\nimg/c.png,a\n")
    monkeypatch.chdir(working_folder)
    assert [s.read() for s in open_images(tmp_path / "d/lists/v1/above.csv", labels=True)] == [png(1)]
    with pytest.raises(InputError, match="--image-root"):
        open_images(tmp_path / "beside.csv", labels=True)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("m.xlsx", "PK", "Save it as CSV"),
        ("m.ods", "PK", "Save it as CSV"),
        ("m.jsonl", "", "is empty"),
        ("m.jsonl", '{"file": "img/c.png", "label": "a"}\n\n[1]', "Line 3 .* not a JSON object"),
        ("m.jsonl", '{"file": "img/c.png", "label": ["a", "b"]}', "not one class a row"),
    ],
)
def test_other_tables_that_cannot_be_used(read, name, text, message):
    with pytest.raises(InputError, match=message):
        read(text, f"d/{name}")


@pytest.mark.parametrize("name", ["metadata.csv", "metadata.jsonl", "metadata.parquet", "_classes.csv"])
@pytest.mark.parametrize("files", [("a.png", "b.png"), ("img/a.png", "img/b.png"), ("day1/a.png", "day2/b.png")])
def test_a_folder_with_its_own_table(tree, name, files):
    tree(*(f"d/{file}" for file in files), f"d/{files[0]}.unlisted.png")
    rows = [
        {"file_name": file, "text": "a pet", "label": label} for file, label in zip(files, ("cat", "dog"), strict=True)
    ]
    if name.endswith("parquet"):
        pq.write_table(pa.Table.from_pylist(rows), f"d/{name}")
    else:
        texts = {
            "metadata.csv": "file_name,label\n{},cat\n{},dog\n".format(*files),
            "_classes.csv": "filename, cat, dog\n{}, 1, 0\n{}, 0, 1\n".format(*files),
        }
        Path("d", name).write_text(texts.get(name, "\n".join(map(json.dumps, rows))))
    images = open_images("d", labels=True)
    assert [(s.content, s.label) for s in images] == [
        (str(Path("d", r["file_name"]).resolve()), r["label"]) for r in rows
    ]
    assert (images.unlabelled, open_images("d", labels=False).count) == (1, 3)


@pytest.mark.parametrize(
    "text",
    [
        "file_name,text\ncat/a.png,a pet\ndog/b.png,a friend\n",
        "file_name,category\ncat/a.png,pet\ndog/b.png,pet\n",
        "file_name,label\ncat/a.png,0\ndog/b.png,1\n",
        "file_name,label\ncat/a.png,cat\n",
        "file_name,label\na.png,cat\nb.png,dog\n",
    ],
)
def test_a_table_that_adds_nothing_leaves_the_class_folders(tree, text):
    tree("d/cat/a.png", "d/dog/b.png")
    Path("d/metadata.csv").write_text(text)
    assert pairs(open_images("d", labels=True)) == [("d/cat/a.png", "cat"), ("d/dog/b.png", "dog")]


def test_splits_with_their_own_tables_are_not_mixed(tree):
    tree("d/train/a.png", "d/test/a.png")
    for split in ("train", "test"):
        Path("d", split, "metadata.csv").write_text("file_name,label\na.png,cat\n")
    with pytest.raises(InputError, match="Pass one of 'd/test', 'd/train'"):
        open_images("d", labels=True)


def test_udas_own_file_of_labels_is_read_whatever_columns_another_input_needs():
    Path("a.png").touch()
    Path("labels.csv").write_text("file,label\na.png,'=x\n")
    [sample] = open_images("labels.csv", labels=True, options=ReadOptions("img", "species"))
    assert (sample.name, sample.label) == ("a.png", "=x")


@pytest.mark.parametrize("odd", ["target", "category", "key", "fold"])
@pytest.mark.parametrize(("one", "zero"), [("1", "0"), ("1.00", "0.00"), ("1,0", "0,0")])
def test_a_column_for_each_class_whatever_their_names(tree, odd, one, zero):
    classes, labels = ["coin", odd, "ring"], ["coin"] * 60 + [odd, "ring"]
    tree(*(f"{row}.png" for row in range(62)))
    rows = [
        [f"{row}.png", str(row % 2), *(one if name == label else zero for name in classes)]
        for row, label in enumerate(labels)
    ]
    Path("m.csv").write_text("\n".join(map(";".join, [["file", "split", *classes], *rows])))
    assert [sample.label for sample in open_images("m.csv", labels=True)] == labels


def test_a_flag_beside_a_binary_target_is_not_a_class(tree):
    tree(*(f"{row}.png" for row in range(100)))
    rows = [f"{row}.png,{int(row < 60)},{int(row > 90)}" for row in range(100)]
    Path("m.csv").write_text("\n".join(["file,target,is_valid", *rows]))
    assert {sample.label for sample in open_images("m.csv", labels=True)} == {"0", "1"}


@pytest.mark.parametrize(
    ("name", "head", "row"),
    [
        ("m.csv", "", "00{},{}"),
        ("m.csv", "id,label", "{},{}"),
        ("m.csv", "path,label", "/kaggle/input/img/00{}.png,{}"),
        ("m.csv", "path,label", "C:\\data\\img\\00{}.png,{}"),
        ("m.txt", "path label", "00{}.png {}"),
        ("m.txt", "Image file\tlabel\tsite", "00{}.png\t{}\tx"),
        ("m.txt", "", "00{}.png,{}"),
        ("m.txt", "", "00{} {}"),
    ],
)
def test_tables_as_other_programs_leave_them(tree, png, name, head, row):
    tree("img/000.png", "img/001.png", "img/002.png")
    labels = ["sea lion", "cat", "sea lion"]
    Path(name).write_text("\n".join([head, *(row.format(*pair) for pair in enumerate(labels))]))
    images = open_images(name, labels=True, options=ReadOptions(image_root="img"))
    assert [(sample.read(), sample.label) for sample in images] == [(png(n), labels[n]) for n in range(3)]


def test_a_lists_extra_column_may_be_another_image(read):
    with pytest.raises(InputError, match="extra column"):
        read("img/a b.png 0 masks/a.png\nimg/c.png 1 masks/c.png", "d/m.txt")


def test_a_folders_table_takes_the_root_that_its_message_asks_for(tree):
    tree("d/images/a.png", "d/images/b.png")
    Path("d/metadata.csv").write_text("file_name,label\na.png,cat\nb.png,dog")
    with pytest.raises(InputError, match="--image-root"):
        open_images("d", labels=True)
    images = open_images("d", labels=True, options=ReadOptions(image_root="d/images"))
    assert [sample.label for sample in images] == ["cat", "dog"]


def test_a_stray_cell_among_the_marks_is_named(tree):
    tree(*(f"{row}.png" for row in range(20)))
    rows = [f"{row}.png,{row % 2},{1 - row % 2},0" for row in range(19)]
    Path("m.csv").write_text("\n".join(["file,cat,dog,fox", *rows, "19.png,0,0,1?"]))
    with pytest.raises(InputError, match=r"Line 21 .* under 'fox'"):
        open_images("m.csv", labels=True)
