"""Imports point one way, and serving needs no torch."""

import ast
import graphlib
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
LAYERS = [
    *("core", "images", "models", "infer"),
    *("adapt/config", "adapt/hardware", "adapt/onnx_export", "adapt/data", "adapt/methods", "adapt/training"),
    *("adapt/storage", "adapt/report", "adapt/pipeline", "adapt/distillation", "adapt/labelling", "adapt/api"),
    "cli",
]
"""Each may import only from those before it."""
HEAVY = ("torch", "torchvision", "timm", "datasets")


def imports():
    """From each source file to those that it imports, at its top, within a function or for typing alone."""
    files = {file.relative_to(ROOT) for layer in LAYERS for file in (ROOT / layer).rglob("*.py")}
    modules = {
        ".".join(("uda", *f.with_suffix("").parts)).replace(".core", "").removesuffix(".__init__"): f for f in files
    }
    return {
        file: {
            modules.get(f"{node.module}.{alias.name}") or modules[node.module]
            for node in ast.walk(ast.parse((ROOT / file).read_text(encoding="utf-8")))
            if isinstance(node, ast.ImportFrom) and node.module in modules
            for alias in node.names
        }
        for file in files
    }


def test_imports_point_one_way():
    def layer(file):
        return next(place for place, folder in enumerate(LAYERS) if file.is_relative_to(folder))

    graph = imports()
    assert Path("adapt/pipeline/plan.py") in graph[Path("adapt/pipeline/run.py")]
    assert [(file, other) for file in graph for other in graph[file] if layer(other) > layer(file)] == []
    assert [
        other for file in graph for other in graph[file] if (file.parts[0], other.parts[0]) == ("infer", "models")
    ] == []
    graphlib.TopologicalSorter(graph).prepare()  # raises on a circle


def test_no_subpackage_takes_the_name_of_a_verb():
    import uda.adapt

    assert {path.stem for path in (ROOT / "adapt").iterdir()}.isdisjoint(uda.adapt.__all__)


def modules_loaded_by(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "uda.cli", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return {line.split("|")[-1].strip() for line in done.stderr.splitlines() if line.startswith("import time:")}


def test_help_imports_nothing_heavy():
    loaded = modules_loaded_by("--help")
    assert "typer" in loaded
    assert loaded.isdisjoint((*HEAVY, "numpy", "onnxruntime"))


@pytest.mark.parametrize("verb", ["predict", "evaluate", "score"])
def test_an_exported_file_is_used_without_torch(verb, finished, patterns):
    images = ["--target", patterns.labelled] if verb == "score" else [patterns.labelled]
    loaded = modules_loaded_by(verb, *images, "--model", finished.onnx)
    assert "onnxruntime" in loaded
    assert loaded.isdisjoint(HEAVY)
