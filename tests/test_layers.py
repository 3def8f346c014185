"""Imports point one way, and serving needs no torch."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
MAY_IMPORT = {
    "cli": {"adapt", "infer", "images"},
    "adapt": {"models", "infer", "images"},
    "models": {"images"},
    "infer": {"images"},
    "images": set(),
}
HEAVY = ("torch", "torchvision", "timm", "datasets")


def packages_imported_by(file):
    package = file.relative_to(ROOT).parts[:-1]
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.ImportFrom) and node.level > len(package):
            yield node.module.split(".")[0]
        elif isinstance(node, ast.ImportFrom) and not node.level and node.module.startswith("uda."):
            yield node.module.split(".")[1]


@pytest.mark.parametrize("package", MAY_IMPORT)
def test_imports_point_one_way(package):
    imported = {name for file in (ROOT / package).rglob("*.py") for name in packages_imported_by(file)}
    assert imported - {package} == MAY_IMPORT[package]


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
