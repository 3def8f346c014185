"""What the labelling server takes and refuses, and what becomes of the file of labels."""

import io
import json
import shutil
from contextlib import nullcontext
from http.client import HTTPConnection
from pathlib import Path
from unittest.mock import Mock

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from uda.adapt import label
from uda.adapt.api import label as label_module
from uda.adapt.labelling.pictures import LARGE, picture
from uda.adapt.labelling.sheet import Sheet
from uda.adapt.storage.record import open_run
from uda.errors import InputError
from uda.images import Resize, Sample, open_images


def ask(served, path, sent=None, **headers):
    connection = HTTPConnection(*served.listener.getsockname())
    headers = {"Content-Type": "application/json"} | {name.replace("_", "-"): value for name, value in headers.items()}
    connection.request("GET" if sent is None else "POST", path, None if sent is None else json.dumps(sent), headers)
    with connection.getresponse() as response:
        body = response.read()
    return response.status, json.loads(body) if response.getheader("Content-Type") == "application/json" else body


def answer(served, index=0):
    return ask(served, "/answer", {"image": ask(served, "/state")[1]["image"], "label": index})


def test_only_its_own_page_is_answered_even_through_a_tunnel(serve):
    served = serve()
    assert served.listener.getsockname()[0] == "127.0.0.1"
    sent = {"image": ask(served, "/state")[1]["image"], "label": 0}
    for headers in (
        {"Host": "elsewhere.test"},
        {"Host": "elsewhere.test", "Origin": "http://elsewhere.test"},
        {"Origin": "http://elsewhere.test"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec_Fetch_Site": "cross-site"},
        {"Sec_Fetch_Site": "same-site"},
    ):
        assert {ask(served, "/answer", sent, **headers)[0], ask(served, f"/large/{sent['image']}", **headers)[0]} <= {
            400,
            403,
        }
    assert ask(served, "/answer", sent, Content_Type="text/plain")[0] == 415
    assert not Path("labels.csv").exists()
    assert ask(served, "/answer", sent, Host="localhost:9000", Origin="http://localhost:9000")[1]["answered"] == 1


def test_it_serves_nothing_but_its_images_and_takes_nothing_but_a_class(serve):
    served = serve()
    image = ask(served, "/state")[1]["image"]
    for path in (
        "/page/../server.py",
        "/page/%2e%2e/server.py",
        "/large/../labels.csv",
        f"/large/{'0' * 32}",
        "/example/9",
    ):
        assert ask(served, path)[0] == 404
    for sent in ([], {"image": image}, {"image": image, "label": -1}, {"image": image, "label": "across"}):
        assert ask(served, "/answer", sent)[0] == 400
    assert ask(served, "/finish", {}) == (409, {"error": "Label one image or more first."})
    assert Image.open(io.BytesIO(ask(served, "/example/0")[1])).size == (32, 32)


def test_a_stale_answer_is_dropped_and_a_restart_goes_on(serve, saved, patterns):
    first = serve(count=3)
    sent = {"image": ask(first, "/state")[1]["image"], "label": 1}
    assert [ask(first, "/answer", sent)[1]["answered"] for _ in range(2)] == [1, 1]
    answer(first)
    Sheet(Path("labels.csv")).add(str(next(patterns.source.glob("rings/*"))), "rings")  # no image of this target
    again = serve(count=3, random=True)
    assert ask(again, "/state")[1]["answered"] == 2
    assert answer(again, 3)[1]["stage"] == "review"
    assert [name for _, name in saved()] == ["down", "across", "rings", "unknown"]
    assert len({file for file, _ in saved()}) == 4


def test_every_image_is_offered_once_and_those_with_no_file_are_written_out(serve, patterns):
    files = sorted(patterns.target.iterdir())[::9]
    pq.write_table(pa.table({"image": [file.read_bytes() for file in files * 2]}), "data.parquet")
    served = serve(target="data.parquet")
    ask(served, "/skip", {"image": ask(served, "/state")[1]["image"]})
    assert [answer(served)[1].get("more") for _ in files[1:]][-2:] == [None, False]
    written = {image.read() for image in open_images("labels.csv", labels=True)}
    assert len(written) == len(files) - 1 and written < {file.read_bytes() for file in files}


def test_an_answer_that_cannot_be_saved_is_asked_again(serve):
    served = serve()
    before = ask(served, "/state")[1]
    Path("labels.csv").mkdir()
    status, reply = answer(served)
    assert (status, "labels.csv" in reply["error"], ask(served, "/state")[1]) == (409, True, before)


def test_rows_that_others_wrote_stay_byte_for_byte(patterns):
    one, two = map(str, sorted(patterns.target.iterdir())[:2])
    theirs = f'file,label\r\n"{one}",across\r\n{two},'.encode()
    Path("real.csv").write_bytes(theirs)
    Path("real.csv").chmod(0o600)
    Path("labels.csv").symlink_to("real.csv")
    sheet = Sheet(Path("labels.csv"))
    sheet.add(two, '=é, "x"')
    assert [image.label for image in open_images("labels.csv", labels=True)] == ["across", '=é, "x"']
    assert b",\"'=" in Path("real.csv").read_bytes()
    sheet.remove(two, '=é, "x"')
    with pytest.raises(InputError, match="edited"):
        sheet.remove(two, "down")
    assert Path("real.csv").read_bytes() == b"\xef\xbb\xbf" + theirs + b"\n"
    assert (len(sheet.earlier), Path("real.csv").stat().st_mode & 0o777) == (1, 0o600)


def test_what_cannot_work_is_refused_before_anyone_labels(finished, patterns, serve):
    shutil.copy(next(patterns.target.iterdir()), "a.png")
    for text, message in [
        ("path;class\na.png;down\n", "first line"),
        ("file,label\na.png,dwon\n", "mine.csv has the label 'dwon'.*--new-class"),
        ("file,label\na.png,down\na.png,rings\n", "two labels"),
    ]:
        Path("mine.csv").write_text(text)
        with pytest.raises(InputError, match=message):
            label(finished.run, "mine.csv", browser=False)
        assert Path("mine.csv").read_text() == text
    for arguments, message in [
        ({"port": serve().listener.getsockname()[1]}, "Cannot listen"),
        ({"port": 70000}, "Cannot listen"),
        ({"model": finished.onnx}, "uda sample"),
        ({"count": 0}, "count"),
        ({"new_classes": [""]}, "cannot hold"),
        ({"pick": "best"}, "'best'"),
    ]:
        with pytest.raises(InputError, match=message):
            label(**{"model": finished.run, "browser": False} | arguments)


def test_a_picture_is_whole_upright_and_of_bounded_size():
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (3000, 1500)).save(file := io.BytesIO(), "jpeg", exif=exif)
    shown = picture(Sample("a", None, file.getvalue()), LARGE, Resize(224, "crop"))
    assert Image.open(io.BytesIO(shown)).size == (LARGE // 2, LARGE)


def test_after_a_restart_an_earlier_answer_can_be_seen_and_taken_back(serve, saved):
    first = serve(count=2)
    slip = ask(first, "/state")[1]["image"]
    answer(first, 3), answer(first, 1)
    Sheet(Path("labels.csv")).add(*saved()[0])
    again = serve(count=2)
    assert {one["label"] for one in ask(again, "/state")[1]["answers"]} == {"unknown", "down"}
    assert ask(again, "/undo", {"image": slip})[1]["image"] == slip
    assert answer(again, 2)[1]["stage"] == "review"
    assert [name for _, name in saved()] == ["down", "rings"]


def test_a_new_class_has_one_button_however_often_it_is_named(serve):
    assert serve(added=["dots", "Dots", "Down"]).session.pool.classes == ["across", "down", "rings", "dots", "unknown"]


def test_teaching_goes_on_after_ctrl_c_and_adds_classes_that_the_stated_mix_left_out(finished, patterns, monkeypatch):
    record = json.loads((finished.run / "run.json").read_text())
    record["inputs"]["class_mix"] = "across=300,down=200,rings=100"
    (shutil.copytree(finished.run, Path("run")) / "run.json").write_text(json.dumps(record))
    for file, name in zip(sorted(patterns.target.iterdir())[::15], ("across", "dots", "unknown"), strict=True):
        Sheet(Path("labels.csv")).add(str(file), name)
    monkeypatch.setattr(label_module, "_LAST_LOOK_SECONDS", 0)
    monkeypatch.setattr(label_module, "serving", lambda _, session, none: nullcontext(session.finish()))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("uda.adapt.pipeline.run.fit", Mock(side_effect=KeyboardInterrupt))
        label("run", new_classes=["dots"], browser=False)
    taught = open_run(label(new_classes=["dots"], browser=False).run).record
    assert taught.classes == ["across", "down", "rings", "dots", "unknown"]
    assert taught.inputs.class_mix == "across=300,down=200,rings=100"
