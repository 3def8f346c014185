import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch

from uda.adapt import Trained, train
from uda.adapt.data.cache import Cache, cache_status, clear_cache
from uda.adapt.data.frozen_pass import FrozenPass
from uda.adapt.storage.record import open_run
from uda.images import open_images
from uda.progress import SILENT


@pytest.fixture
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("UDA_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "features.sqlite"


def test_a_damaged_entry_is_a_miss(own_cache):
    with closing(Cache()) as cache:
        cache.put(b"a", b"first")
        cache.put(b"b", b"second")
        with closing(sqlite3.connect(own_cache, isolation_level=None)) as database:
            database.execute("UPDATE entries SET value = ? WHERE key = ?", (b"firsT", b"a"))
        assert (cache.get(b"a"), cache.get(b"b")) == (None, b"second")


def test_a_damaged_database_is_replaced(own_cache):
    own_cache.parent.mkdir()
    own_cache.write_bytes(b"not a database" * 1000)
    with closing(Cache()) as cache:
        assert cache.get(b"a") is None
    with closing(Cache()) as cache:
        cache.put(b"a", b"value")
        assert cache.get(b"a") == b"value"


def test_the_cap_holds_and_the_oldest_go_first(own_cache, monkeypatch):
    monkeypatch.setenv("UDA_CACHE_GB", "0.001")
    with closing(Cache()) as cache:
        for key in range(200):
            cache.put(bytes([key]), os.urandom(20_000))
        assert cache.get(bytes([0])) is None
        assert cache.get(bytes([199])) is not None
    assert 500_000 < cache_status().size <= 1_000_000


def test_clearing_leaves_other_files_alone(own_cache):
    with closing(Cache()) as cache:
        cache.put(b"a", b"value")
    own_cache.with_name("mine.txt").write_text("keep")
    assert cache_status().entries == 1
    clear_cache()
    assert cache_status().entries == 0
    assert own_cache.with_name("mine.txt").read_text() == "keep"


def test_features_are_reused_until_the_image_or_the_weights_change(finished, patterns):
    network = Trained.load(finished.run).network

    def embed(file):
        [record] = FrozenPass(network, torch.device("cpu"), SILENT)(open_images(file, labels=False))
        return record.outputs, record.pixels is None

    first, second = patterns.target / "down-00.png", patterns.target / "rings-00.png"
    shutil.copy(first, "image.png")
    features, cached = embed("image.png")
    assert cached
    times = Path("image.png").stat()
    shutil.copy(second, "image.png")
    os.utime("image.png", ns=(times.st_atime_ns, times.st_mtime_ns))
    assert np.array_equal(embed("image.png")[0], embed(second)[0])
    assert not np.array_equal(embed("image.png")[0], features)
    network.backbone.model.norm.bias.data += 1
    changed, cached = embed(first)
    assert not cached
    np.testing.assert_allclose(changed, features + 1, atol=0.02)


def test_a_run_records_that_int8_fell_back_to_fp32_even_from_the_cache(finished, patterns, tiny_backbone, monkeypatch):
    assert open_run(finished.run).record.frozen_precision != "fp32"
    monkeypatch.setenv("UDA_CACHE", "fresh")
    monkeypatch.setattr("uda.adapt.data.frozen_pass._INT8_AGREEMENT", 1.1)
    for _ in ("cold", "warm"):
        run = train(patterns.source, steps=2, device="cpu", **tiny_backbone()).run
        assert open_run(run).record.frozen_precision == "fp32"
