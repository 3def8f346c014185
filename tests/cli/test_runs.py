import json
import os
import shutil
from pathlib import Path

import pytest

from uda.adapt import list_runs
from uda.images import InputError


def test_every_run_is_listed_whatever_its_state(uda, finished, patterns):
    shutil.copytree(finished.run, "runs/exported")
    shutil.copytree(finished.run, "runs/group/[red]b", ignore=shutil.ignore_patterns("*.onnx"))
    for folder in ("stopped/unfinished", "damaged", "notes"):
        Path("runs", folder).mkdir(parents=True)
    Path("runs/damaged/run.json").write_text("{")
    Path("runs/latest").write_text("runs/group/[red]b\n")
    for time, mark in enumerate(("exported/run.json", "group/[red]b/run.json", "stopped/unfinished")):
        os.utime(Path("runs", mark), (1e9 + time, 1e9 + time))
    done = uda("runs", "--json")
    runs = json.loads(done.stdout)["runs"]
    assert [(run["run"], run["state"], run["latest"], run["exported"]) for run in runs] == [
        ("runs/exported", "finished", False, "runs/exported/model.onnx"),
        ("runs/group/[red]b", "finished", True, None),
        ("runs/stopped", "unfinished", False, None),
        ("runs/damaged", "unreadable", False, None),
    ]
    assert (runs[0]["verdict"], runs[0]["target"]) == (finished.result.verdict, [str(patterns.target)])
    assert runs[0]["estimated_accuracy"]["low"] == finished.result.estimated_accuracy.low
    assert all(text in done.stderr for text in ("[red]b", finished.result.verdict, "is damaged"))


def test_no_runs_is_no_error_but_a_wrong_folder_is():
    assert list_runs() == []
    with pytest.raises(InputError, match="not a folder"):
        list_runs("nowhere")
