"""`hf:` inputs, through the real `datasets` library and a mock Hub on the loopback address."""

import hashlib
import io
import json
import re
import shutil
import socket
import tarfile
import threading
import zipfile
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import PurePosixPath
from types import SimpleNamespace
from urllib.parse import unquote, urlsplit

import datasets
import huggingface_hub.constants
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from uda.images import InputError, ReadOptions, RunError, UnreadableImage, open_images


def commit(revision):
    return revision if len(revision) == 40 else hashlib.sha1(revision.encode()).hexdigest()


class Hub(BaseHTTPRequestHandler):
    """Serves `server.revisions`, the files of each commit of the dataset `acme/pets`."""

    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        match = re.fullmatch(r"(?:/api)?/datasets/acme/pets(?:/([\w-]+)/(\w+)/?(.*))?", path)
        if not match:
            return self.reply(404, code="RepoNotFound")
        action, revision, name = match[1], commit(match[2] or "main"), match[3]
        files = self.server.revisions.get(revision)
        if files is None:
            return self.reply(404, code="RevisionNotFound")
        entries = [{"type": "file", "path": file, "size": len(data), "oid": "0"} for file, data in files.items()]
        folders = {str(folder) for file in files for folder in PurePosixPath(file).parents[:-1]}
        entries += [{"type": "directory", "path": folder, "oid": "0"} for folder in sorted(folders)]
        if action == "tree":
            deep, start = "recursive=true" in self.path.lower(), name and f"{name}/"
            below = [entry for entry in entries if entry["path"].startswith(start)]
            entries = [entry for entry in below if deep or "/" not in entry["path"].removeprefix(start)]
        if action in ("tree", "paths-info"):
            return self.reply(200, json.dumps(entries).encode()) if entries else self.reply(404)
        if action != "resolve":
            return self.reply(200, json.dumps({"id": "acme/pets", "sha": revision}).encode())
        if name not in files:
            return self.reply(404, revision=revision)
        if isinstance(status := self.server.faults.get(name), int):
            return self.reply(status)
        self.server.downloads[name] += self.command == "GET" and "Range" not in self.headers
        self.server.requests += 1
        if part := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            return self.reply(206, files[name][int(part[1]) : int(part[2]) + 1], revision=revision)
        return self.reply(200, files[name], revision=revision)

    do_HEAD = do_POST = do_GET

    def reply(self, status, body=b"", code="EntryNotFound", revision=""):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", hashlib.sha1(body).hexdigest())
        self.send_header("X-Repo-Commit", revision)
        if status == 404:
            self.send_header("X-Error-Code", code)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def publish(server):
    return lambda files, revision="main": server.revisions.update({commit(revision): files})


@pytest.fixture
def server(tmp_path, monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.revisions, server.faults, server.downloads, server.requests = {}, {}, Counter(), 0
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    endpoint = f"http://127.0.0.1:{server.server_port}"
    resolve, others = socket.getaddrinfo, []

    def only_the_mock(host, port, *arguments, **options):
        if (host, port) != server.server_address:
            others.append(host)
            raise RuntimeError(f"{host} is not the mock")
        return resolve(host, port, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", only_the_mock)
    monkeypatch.chdir(tmp_path)
    for module, name, value in [
        (datasets.config, "HF_ENDPOINT", endpoint),
        (datasets.config, "HUB_DATASETS_URL", endpoint + "/datasets/{repo_id}/resolve/{revision}/{path}"),
        (datasets.config, "HF_DATASETS_CACHE", tmp_path / "datasets"),
        (datasets.config, "HF_HUB_OFFLINE", False),
        (huggingface_hub.constants, "ENDPOINT", endpoint),
        (
            huggingface_hub.constants,
            "HUGGINGFACE_CO_URL_TEMPLATE",
            endpoint + "/{repo_id}/resolve/{revision}/{filename}",
        ),
        (huggingface_hub.constants, "HF_HUB_DISABLE_TELEMETRY", True),
        (huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub")),
        (huggingface_hub.constants, "HF_HUB_OFFLINE", False),
        (huggingface_hub.constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True),
    ]:
        monkeypatch.setattr(module, name, value)
    yield server
    server.shutdown()
    server.server_close()
    assert not others


def shard(images, labels):
    features = datasets.Features({"image": datasets.Image(), "label": datasets.ClassLabel(names=["dog", "cat"])})
    file = io.BytesIO()
    rows = [{"bytes": image} if isinstance(image, bytes) else {"path": image} for image in images]
    pq.write_table(pa.table({"image": rows, "label": labels}, schema=features.arrow_schema), file)
    return file.getvalue()


def contents(address, **options):
    return [
        (sample.label, sample.read()) for sample in open_images(address, labels=True, options=ReadOptions(**options))
    ]


def test_a_split_streams_on_every_pass(publish, png):
    publish({"train.parquet": shard([png(0), png(1), png(2)], [1, -1, 0])})
    images = open_images("hf:acme/pets", labels=True)
    for _ in range(2):
        assert [(sample.name, sample.label, sample.read()) for sample in images] == [
            ("hf:acme/pets:train#0", "cat", png(0)),
            ("hf:acme/pets:train#2", "dog", png(2)),
        ]
    assert (images.count, images.locations) == (None, ["hf:acme/pets:train"])


def test_split_configuration_and_revision(publish, png):
    card = b"---\nconfigs: [{config_name: day, data_files: d.parquet}, {config_name: night, data_files: n.*}]\n---"
    publish({"train.parquet": shard([png(0)], [0]), "test.parquet": shard([png(1)], [1])})
    publish({"README.md": card, "d.parquet": shard([png(2)], [0]), "n.parquet": shard([png(3)], [1])}, "v2")
    assert contents("hf:acme/pets:test") == [("cat", png(1))]
    assert contents("hf:acme/pets", config="night", revision="v2") == [("cat", png(3))]
    assert contents("hf:acme/pets@day:train~v2", config="night", revision="main") == [("dog", png(2))]
    assert open_images("hf:acme/pets@night~v2", labels=False).locations == ["hf:acme/pets@night:train~v2"]
    for address, options, message in [
        ("hf:acme/pets@dusk~v2", {}, "'dusk' not found.*night.*@CONFIG"),
        ("hf:acme/pets", {}, "several splits.*'hf:acme/pets:test'"),
        ("hf:acme/pets:dev", {}, "no split 'dev'"),
        ("hf:acme/pets", {"revision": "v2"}, "night(.|\n)*--dataset-config"),
        ("hf:acme/pets", {"revision": "v3"}, "v3"),
        ("hf:acme/typo", {}, "Cannot open hf:acme/typo"),
        ("hf:pets", {}, "Write hf:owner/name"),
    ]:
        with pytest.raises(InputError, match=message):
            contents(address, **options)


def test_a_repository_of_image_files(publish, png):
    publish({"a.png": png(0), "b.png": png(1)})
    assert [sample.read() for sample in open_images("hf:acme/pets", labels=False)] == [png(0), png(1)]


@pytest.mark.parametrize("way", ["", "hub/datasets--acme--pets/snapshots/{}/../../../.."])
def test_a_dataset_cannot_name_a_local_file(publish, tree, tmp_path, way):
    tree("private.png")
    publish({"train.parquet": shard([str(tmp_path / way.format(commit("main")) / "private.png")], [0])})
    with pytest.raises(UnreadableImage, match="outside the dataset"):
        contents("hf:acme/pets")


def test_a_stream_that_breaks_stops_the_job(publish, png):
    publish({"train-0.parquet": shard([png(0)], [0]), "train-1.parquet": b"cut short"})
    with pytest.raises(RunError, match=r"Cannot read hf:acme/pets:train.*files is damaged"):
        contents("hf:acme/pets")


def zipped(files):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return file.getvalue()


def tarred(files):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        for name, data in files.items():
            (entry := tarfile.TarInfo(name)).size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return file.getvalue()


LAYOUTS = {
    "parquet": lambda a, b: {"train.parquet": shard([a, b], [1, 0]), "test.parquet": shard([a], [0])},
    "paths": lambda a, b: {"train.parquet": shard([a, "hf://datasets/acme/pets/b.dat"], [1, 0]), "b.dat": b},
    "folders": lambda a, b: {"train/cat/a.png": a, "train/dog/b.png": b, "test/cat/c.png": a},
    "metadata": lambda a, b: {"a.png": a, "b.png": b, "metadata.csv": b"file_name,label\na.png,cat\nb.png,dog\n"},
    "zip": lambda a, b: {"train.zip": zipped({"cat/a.png": a, "dog/b.png": b})},
    "zip with metadata": lambda a, b: {"train.zip": zipped(LAYOUTS["metadata"](a, b))},
    "webdataset": lambda a, b: {"train.tar": tarred({"a.png": a, "a.cls": b"1", "b.png": b, "b.cls": b"0"})},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_file_of_a_split_is_downloaded_once_for_all_passes_and_runs(server, publish, png, layout):
    first, second = png(0) + b"lost if saved again", png(1)
    publish(files := LAYOUTS[layout](first, second))
    labels = ("1", "0") if layout == "webdataset" else ("cat", "dog")
    images = open_images("hf:acme/pets:train", labels=True)
    expected = list(zip(labels, (first, second), strict=True))
    assert [(sample.label, sample.read()) for sample in images] == expected
    requests = server.requests
    assert [(sample.label, sample.read()) for sample in images] == expected
    assert server.requests == requests or layout == "paths"  # which name no commit
    assert contents("hf:acme/pets:train") == expected
    assert +server.downloads == {name: 1 for name in files if not name.startswith("test")}


def test_a_dataset_that_does_not_fit_the_disk_is_streamed(publish, png, monkeypatch, tmp_path):
    publish(LAYOUTS["folders"](png(0), png(1)))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10))
    notes = []
    images = open_images("hf:acme/pets:train", labels=False, reporter=SimpleNamespace(note=notes.append))
    assert [sample.read() for sample in images] == [png(0), png(1)]
    assert "streamed" in notes[0]
    assert not list(tmp_path.rglob("*.png"))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"pets.py": b"", "train.zip": b""}, "scripts.*refs/convert/parquet"),
        ({"pets.rar": b"x"}, "Download and unpack"),
    ],
)
def test_a_layout_that_cannot_be_read_is_named(publish, files, message):
    publish(files)
    with pytest.raises(InputError, match=message):
        contents("hf:acme/pets")


def test_refused_access_and_a_lost_connection_are_named(server, publish, png, monkeypatch):
    publish({"train.parquet": shard([png(0)], [0])})
    server.faults["train.parquet"] = 403
    with pytest.raises(RunError, match=r"refused access.*HF_TOKEN"):
        contents("hf:acme/pets")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    with pytest.raises(RunError, match="Check the connection"):
        contents("hf:acme/pets")
