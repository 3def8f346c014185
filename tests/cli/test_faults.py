"""Jobs that are killed, starved of disk or run side by side."""

import json
import random
import resource
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from uda.adapt import Trained, adapt, predict, train
from uda.adapt.training import loop
from uda.images import InputError, RunError

# The real command line, which sends itself a signal at the nth time it opens or renames one of the job's files.
DOOMED = """
import itertools, os, sys
from uda.cli.main import main

number, at, marker = int(sys.argv.pop(1)), int(sys.argv.pop(1)), sys.argv.pop(1)
events = itertools.count(1)
if sys.argv[1] == "adapt":
    from uda.adapt.training import loop
    loop.CHECKPOINT_SECONDS = 0

def watch(event, arguments):
    if event in ("open", "os.rename") and marker in str(arguments[0]) and next(events) == at:
        os.kill(os.getpid(), number)

sys.addaudithook(watch)
main()
"""


def killed(number, at, marker, *arguments):
    command = [sys.executable, "-c", DOOMED, *map(str, (int(number), at, marker, *arguments))]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode in (-number, 128 + number), done.stderr
    assert "Traceback" not in done.stderr


def flags(options):
    return [word for name, value in options.items() for word in (f"--{name.replace('_', '-')}", value)]


def weights(run):
    return Path(run, "model.safetensors").read_bytes()


def test_fine_tuning_resumes_to_the_weights_of_an_unbroken_run(uda, patterns):
    options = {"source": patterns.source, "target": patterns.target, "backbone": "small-cnn", "steps": 60}
    options["batch_size"] = 8
    unbroken = adapt(**options, out="unbroken")
    assert unbroken.shipped == "srda-g+daln"
    chance = random.Random(0)
    command = ["adapt", *flags(options), "--out", "broken", "--resume"]
    # A checkpoint is three events, and there are twelve or more: these fall in both stages.
    for number, at, marker in (
        (signal.SIGKILL, chance.randint(1, 3), "unfinished"),
        (signal.SIGKILL, chance.randint(7, 14), "stage-0"),
        (signal.SIGINT, chance.randint(4, 8), "stage-1"),
        (signal.SIGTERM, chance.randint(5, 8), "stage-1"),
        (signal.SIGKILL, chance.randint(14, 17), "results/"),
    ):
        killed(number, at, marker, *command)
        with pytest.raises(InputError, match="did not finish"):
            Trained.load("broken")
    uda("adapt", "--resume")
    assert weights("broken") == weights("unbroken")
    assert Path("broken/history.json").read_text() == Path("unbroken/history.json").read_text()
    assert sorted(file.name for file in Path("broken").iterdir()) == sorted(f.name for f in unbroken.run.iterdir())


def test_the_frozen_pass_resumes_from_its_cache(uda, patterns, finished, tiny_backbone, monkeypatch):
    monkeypatch.setenv("UDA_CACHE", "cache")
    options = {"source": patterns.source, "target": patterns.target, "steps": 100} | tiny_backbone()
    # The source's 60 files are read to survey them, to find their depth, and then, after the target's, to embed them.
    killed(signal.SIGKILL, 120 + random.Random(0).randint(20, 50), patterns.source, "adapt", *flags(options))
    assert 30 < json.loads(uda("cache", "--json").stdout)["entries"] < 106
    result = json.loads(uda("adapt", "--resume", "--json", **options).stdout)
    assert weights(result["run"]) == weights(finished.run)
    assert len(list(Path("runs").glob("2*"))) == 1


def test_resuming_takes_up_the_checkpoint_and_refuses_other_settings(patterns, monkeypatch):
    steps, take_step = [], loop.take_step

    def failing_once(*arguments):
        steps.append(arguments[0].progress)
        if len(steps) == 25:
            raise torch.OutOfMemoryError
        return take_step(*arguments)

    monkeypatch.setattr(loop, "take_step", failing_once)
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    options = {"backbone": "small-cnn", "steps": 40, "batch_size": 4}
    with pytest.raises(RunError, match="Out of memory"):
        train(patterns.source, **options)
    with pytest.raises(InputError, match="another settings"):
        train(patterns.source, resume=True, seed=1, **options)
    result = train(patterns.source, resume=True, **options)
    assert steps[25:] == [step / 40 for step in range(20, 40)]
    assert train(patterns.source, resume=True, **options) == result


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_predict_resumes_without_repeating_or_losing_a_row(uda, finished, patterns, suffix):
    for copy in range(20):
        shutil.copytree(patterns.target, f"images/{copy}")
    predict("images", finished.onnx, f"unbroken.{suffix}")
    command = ["predict", "images", "--model", finished.onnx, "--out", f"broken.{suffix}", "--resume"]
    chance = random.Random(suffix)
    for number in (signal.SIGKILL, signal.SIGINT, signal.SIGKILL):
        killed(number, chance.randint(160, 250), ".png", *command)
        assert not Path(f"broken.{suffix}").exists()
    assert Path(f".broken.{suffix}.partial").read_bytes().count(b".png") > 50
    uda(*command)
    assert Path(f"broken.{suffix}").read_bytes() == Path(f"unbroken.{suffix}").read_bytes()


def test_a_full_disk_is_a_clear_error_from_which_the_run_resumes(uda, patterns):
    options = {"source": patterns.source, "backbone": "small-cnn", "steps": 5, "out": "run"}
    done = subprocess.run(
        [sys.executable, "-m", "uda.cli", "train", *map(str, flags(options))],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6)),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1
    assert "Free some space" in done.stderr.splitlines()[-1]
    assert not Path("run/run.json").exists()
    uda("train", "--resume")
    assert weights("run") == weights(train(**options | {"out": "unbroken"}).run)


def test_two_runs_share_a_cold_cache(uda, patterns, finished, tiny_backbone):
    options = {"source": patterns.source, "target": patterns.target, "steps": 100} | tiny_backbone()
    with ThreadPoolExecutor() as pool:
        both = list(pool.map(lambda _: uda("adapt", "--json", env={"UDA_CACHE": "cache"}, **options), range(2)))
    runs = {json.loads(done.stdout)["run"] for done in both}
    assert len(runs) == 2
    assert {weights(run) for run in runs} == {weights(finished.run)}


class Planted:
    def __reduce__(self):
        return Path.touch, (Path("ran").absolute(),)


def test_loading_weights_runs_no_code(patterns):
    torch.save({"weight": Planted()}, "weights.pt")
    with pytest.raises(InputError, match="does not hold weights"):
        train(patterns.source, backbone="test_resnet", backbone_weights="weights.pt")
    assert not Path("ran").exists()
