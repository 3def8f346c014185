"""The built wheel, installed as docs/deploying.md says. This needs a package index."""

import shutil
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

ROOT = Path(__file__).parent.parent
PACKAGES = ("core", "cli", "adapt", "models", "infer", "images")


def run(*command, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)


def test_the_wheel_is_whole_and_serves_without_torch(uda, finished, patterns):
    for package in PACKAGES:
        shutil.copytree(ROOT / package, Path("project", package))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, "project")
    run(sys.executable, "-m", "build", "--wheel", "project", check=True)
    [wheel] = Path("project/dist").iterdir()
    sources = {f"uda/{file.relative_to(ROOT)}" for name in PACKAGES for file in (ROOT / name).rglob("*.py")}
    sources = {name.replace("uda/core/", "uda/") for name in sources}
    assert set(zipfile.ZipFile(wheel).namelist()) >= sources | {"uda/py.typed", "uda/adapt/report/style.css"}

    venv.create("serving", with_pip=True)
    run("serving/bin/pip", "install", "--no-deps", wheel, check=True)
    run("serving/bin/pip", "install", "--no-compile", "-r", ROOT / "requirements-serving.txt", check=True)
    assert "No module named 'torch'" in run("serving/bin/python", "-c", "import torch").stderr
    arguments = ("predict", patterns.target, "--model", finished.onnx)
    served, ours = run("serving/bin/uda", *arguments, check=True).stdout, uda(*arguments).stdout
    assert [row.split(",")[:2] for row in served.splitlines()] == [row.split(",")[:2] for row in ours.splitlines()]
    run("serving/bin/uda", "score", "--model", finished.onnx, "--target", patterns.target, check=True)
    assert "which is not installed" in run("serving/bin/uda", "train", "--source", patterns.source).stderr
