"""Time each verb at two sizes, from the command line and from Python, on a small network."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from .process import UDA, timed, warm

COUNTS = (800, 80_000)
_INPUTS = """
import sys
from pathlib import Path
import datasets
from bench.scale import draw

draw(Path("source"), 500, 1, labelled=True)
for count in map(int, sys.argv[1:]):
    draw(Path(f"{count}"), count, count, labelled=True)
    files = sorted(Path(f"{count}").glob("*/*"))
    told = "".join(f"{file},{file.parent.name}\\n" for file in files[:: count // 20])
    Path(f"{count}.csv").write_text(f"file,label\\n{told}")
    columns = {"image": [{"bytes": file.read_bytes(), "path": file.name} for file in files]}
    datasets.Dataset.from_dict(columns).cast_column("image", datasets.Image()).to_parquet(f"{count}.parquet")
"""
# Imports are left out, and the smaller size is run twice so that the first call pays for whatever happens only once.
_CALLS = """
import sys, time
from pathlib import Path
from uda.adapt import adapt, distil, evaluate, export, label, list_runs, predict, sample, score, train
from uda.progress import Reporter

class Ready(Reporter):
    def note(self, text):
        if text.startswith("Label at "):
            raise StopIteration

small = {"backbone": "small-cnn", "image_size": 16, "steps": 60}
for position, call in enumerate([sys.argv[1], *sys.argv[1:]]):
    Path("s.csv").unlink(missing_ok=True)
    started = time.perf_counter()
    try:
        eval(call)
    except StopIteration:
        pass
    print(time.perf_counter() - started) if position else None
"""
_SMALL = "--backbone small-cnn --image-size 16 --steps 60"
_LABEL = "`label`, until its page is ready"
CASES = {
    "`adapt`": (f"adapt --source source --target # {_SMALL} --out run#", "adapt('source', '#', **small)"),
    "`adapt --labels`": (
        "adapt --model run# --target # --labels #.csv",
        "adapt(target='#', model='run#', labels='#.csv')",
    ),
    "`train`": (f"train --source # {_SMALL}", "train('#', **small)"),
    "`sample --pick informative`": (
        "sample --model run# --pick informative --count 10 --out s.csv",
        "sample(None, 'run#', 's.csv', pick='informative', count=10)",
    ),
    _LABEL: ("label --model run# --no-browser", "label('run#', browser=False, reporter=Ready())"),
    "`export`": ("export --model run# --out m.onnx", "export('run#', 'm.onnx')"),
    "`predict`, a folder": ("predict # --model m.onnx --out o.csv", "predict('#', 'm.onnx', 'o.csv')"),
    "`predict`, Parquet": ("predict #.parquet --model m.onnx --out o.csv", "predict('#.parquet', 'm.onnx', 'o.csv')"),
    "`score`, a file": ("score --model m.onnx --target #", "score('m.onnx', '#')"),
    "`evaluate`, a run": ("evaluate # --model run#", "evaluate('#', 'run#')"),
    "`distil`": (
        "distil --model run# --backbone small-cnn --image-size 16 --max-loss 1",
        "distil('run#', backbone='small-cnn', image_size=16, max_loss=1)",
    ),
    "`runs`": ("runs", "list_runs()"),
}
"""A command and a call. `#` stands for the number of images."""


def until_ready(words: list[str], root: Path) -> float:
    started = time.perf_counter()
    with subprocess.Popen([UDA, *words], cwd=root, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr or () if line.startswith("Label at "))
        process.terminate()
        return time.perf_counter() - started


def main() -> None:
    argparse.ArgumentParser(prog="python -m bench.speed.verbs", description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root, checkout = Path(scratch), {"PYTHONPATH": str(Path(__file__).parents[2])}
        timed(sys.executable, "-c", _INPUTS, *COUNTS, cwd=root, env=checkout)
        warm(root)
        print(f"`uda --help`: {sorted(timed(UDA, '--help', cwd=root).seconds for _ in range(5))[2]:.2f} s\n")
        columns = [f"{way}, {count:,}" for way in ("Command", "Python") for count in COUNTS]
        print(f"| Seconds | {' | '.join(columns)} | Peak MB |\n" + "|---" * 6 + "|")
        for name, (line, call) in CASES.items():
            seconds, peak = [], ""
            for words in (line.replace("#", str(count)).split() for count in COUNTS):
                (root / "s.csv").unlink(missing_ok=True)
                timing = None if name == _LABEL else timed(UDA, *words, cwd=root)
                seconds.append(timing.seconds if timing else until_ready(words, root))
                peak = f"{timing.megabytes:.0f}" if timing else ""
            calls = timed(sys.executable, "-c", _CALLS, *(call.replace("#", str(count)) for count in COUNTS), cwd=root)
            seconds += map(float, calls.output.split())
            print(f"| {name} | {' | '.join(f'{s:.1f}' for s in seconds)} | {peak} |", flush=True)


if __name__ == "__main__":
    main()
