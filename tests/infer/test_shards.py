import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import datasets
import pytest

from uda.adapt import predict
from uda.images import InputError, Sample, open_images
from uda.infer import Predictor


@pytest.fixture(scope="module")
def table(patterns):
    rows = {"image": [{"bytes": file.read_bytes(), "path": None} for file in sorted(patterns.target.iterdir())]}
    return datasets.Dataset.from_dict(rows).cast_column("image", datasets.Image())


def rows(file):
    return Path(file).read_text().splitlines()[1:]


def contents(images):
    return [(sample.name, sample.read()) for sample in images]


@pytest.mark.parametrize("total", [1, 4, 50])
def test_the_shards_of_every_kind_of_input_make_up_the_whole(patterns, table, total):
    files = sorted(patterns.target.iterdir())
    Path("list.csv").write_text("file\n" + "\n".join(map(str, files)))
    table.to_parquet("table.parquet", batch_size=7)
    table.save_to_disk("saved", num_shards=3)
    kinds = [patterns.target, "list.csv", "table.parquet", "saved", table, files[0]]
    for kind in (*kinds, kinds):
        images = open_images(kind, labels=False)
        shards = [images.shard(number + 1, total) for number in range(total)]
        assert [row for shard in shards for row in contents(shard)] == contents(images)
        assert {shard.count for shard in shards} <= {images.count // total, images.count // total + 1}
    stream = open_images(table.to_iterable_dataset(), labels=False)
    assert stream.count is None
    assert sorted(row for n in range(4) for row in contents(stream.shard(n + 1, 4))) == sorted(contents(stream))


def test_a_shard_does_not_read_the_row_groups_of_another(table):
    table.to_parquet("table.parquet", batch_size=15)
    expected = contents(open_images("table.parquet", labels=False))[30:]
    with Path("table.parquet").open("rb+") as file:
        file.seek(4)
        file.write(bytes(2000))
    images = open_images("table.parquet", labels=False)
    assert contents(images.shard(3, 3)) == expected
    with pytest.raises(InputError, match="Cannot read"):
        contents(images.shard(1, 3))


def test_the_command_gives_the_rows_of_the_whole(uda, finished, patterns):
    predict(patterns.target, finished.onnx, "whole.csv")
    parts = [uda("predict", patterns.target, model=finished.onnx, shard=shard).stdout for shard in ("1/2", "2/2")]
    assert [row for part in parts for row in part.splitlines()[1:]] == rows("whole.csv")
    for wrong, message in (("0/2", "numbered from 1"), ("2", "as in 2/4")):
        assert message in uda("predict", patterns.target, model=finished.onnx, shard=wrong, code=2).stderr


def test_a_shard_resumes_only_its_own_rows_and_reads_only_what_is_left(finished, patterns, monkeypatch):
    files = sorted(Path(shutil.copytree(patterns.target, "images")).iterdir())
    predict("images", finished.onnx, "whole.csv")
    read, seen, failing = Sample.read, [], {str(files[20])}

    def watched(sample):
        if sample.name in failing:
            raise MemoryError
        seen.append(sample.name)
        return read(sample)

    monkeypatch.setattr(Sample, "read", watched)
    with pytest.raises(MemoryError):
        predict("images", finished.onnx, "part.csv", shard=(2, 3))
    with pytest.raises(InputError, match="other images"):
        predict("images", finished.onnx, "part.csv", shard=(3, 3), resume=True)
    renamed = files[17].rename(files[17].with_suffix(".x.png"))
    with pytest.raises(InputError, match="no longer in its place"):
        predict("images", finished.onnx, "part.csv", shard=(2, 3), resume=True)
    renamed.rename(files[17])
    seen.clear()
    failing.clear()
    predict("images", finished.onnx, "part.csv", shard=(2, 3), resume=True)
    assert rows("part.csv") == rows("whole.csv")[15:30]
    assert sorted(seen) == list(map(str, files[20:30]))


_LOCAL_RAY = """
import ray, sys
ray.init(
    address="local", _node_ip_address="127.0.0.1", _temp_dir=sys.argv[1],
    num_cpus=2, include_dashboard=False, object_store_memory=100_000_000,
)
"""


@pytest.mark.skipif(not find_spec("ray"), reason="needs the ray extra")
def test_the_docs_example_runs_in_ray_data(finished, patterns):
    page = (Path(__file__).parents[2] / "docs/deploying.md").read_text()
    [example] = [code for code in re.findall(r"```python\n(.*?)```", page, re.S) if "import ray" in code]
    shutil.copy(finished.onnx, "model.onnx")
    Path(shutil.copytree(patterns.target, "photos"), "broken.png").write_text("not an image")
    quiet = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # the second keeps to loopback
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as short:  # it holds sockets, whose paths have a limit
        # Without this file in its home, Ray asks cloud metadata services where it runs, even with statistics off.
        Path(short, "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
        quiet["HOME"] = short
        command = [sys.executable, "-c", _LOCAL_RAY + example, short]
        done = subprocess.run(command, capture_output=True, text=True, env=os.environ | quiet, timeout=300)
    assert done.returncode == 0, done.stderr
    written = [json.loads(line) for file in Path("predictions").iterdir() for line in file.read_text().splitlines()]
    found = {Path(row["file"]).name: (row["label"], row["error"]) for row in written}
    assert len(written) == 46
    assert found == {Path(row.file).name: (row.label, row.error) for row in Predictor(finished.onnx).predict("photos")}
