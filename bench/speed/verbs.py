"""Time each verb and each kind of input at two sizes, from the command line and from Python, on a small network."""

import argparse
import sys
import tempfile
from pathlib import Path

from .process import UDA, timed, warm

COUNTS = (100, 10_000)
_INPUTS = """
import sys
from pathlib import Path
import datasets
from bench.scale import draw

draw(Path("source"), 500, 1, labelled=True)
for count in map(int, sys.argv[1:]):
    draw(Path(f"{count}"), count, count, labelled=True)
    rows = [(file, file.parent.name) for file in sorted(Path(f"{count}").glob("*/*"))]
    Path(f"{count}.csv").write_text("file,label\\n" + "".join(f"{file},{label}\\n" for file, label in rows))
    Path(f"{count}.txt").write_text("".join(f"{file} {label}\\n" for file, label in rows))
    columns = {"image": [{"bytes": file.read_bytes(), "path": file.name} for file, _ in rows]}
    table = datasets.Dataset.from_dict(columns).cast_column("image", datasets.Image())
    table.to_parquet(f"{count}.parquet")
    table.save_to_disk(f"{count}.saved")
"""
# From Python, the imports and whatever else happens only once are paid for by a first call that is not timed.
_CALLS = """
import sys, time
from uda.adapt import evaluate, predict, score

if "export" in sys.argv[1]:
    from uda.adapt import export

for position, call in enumerate([sys.argv[1], *sys.argv[1:]]):
    started = time.perf_counter()
    eval(call)
    print(time.perf_counter() - started) if position else None
"""
_KINDS = {
    "a folder": "",
    "a CSV manifest": ".csv",
    "a list": ".txt",
    "Parquet": ".parquet",
    "a saved dataset": ".saved",
}
CASES = {
    **{
        f"`predict`, {kind}": (f"predict N{end} --model m.onnx --out o.csv", f"predict('N{end}', 'm.onnx', 'o.csv')")
        for kind, end in _KINDS.items()
    },
    "`score`, a file": ("score --model m.onnx --target N", "score('m.onnx', 'N')"),
    "`score`, a run": ("score --model run --target N", "score('run', 'N')"),
    "`evaluate`, a file": ("evaluate N --model m.onnx", "evaluate('N', 'm.onnx')"),
    "`evaluate`, a run": ("evaluate N --model run", "evaluate('N', 'run')"),
    "`export`, fp32": ("export --model run --target N", "export('run', target='N')"),
    "`export`, int8": (
        "export --model run --target N --precision int8 --out i.onnx",
        "export('run', 'i.onnx', target='N', precision='int8')",
    ),
}


def main() -> None:
    argparse.ArgumentParser(prog="python -m bench.speed.verbs", description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root, checkout = Path(scratch), {"PYTHONPATH": str(Path(__file__).parents[2])}
        timed(sys.executable, "-c", _INPUTS, *COUNTS, cwd=root, env=checkout)
        warm(root)
        train = f"adapt --source source --target {COUNTS[0]} --backbone small-cnn --steps 60 --out run"
        for line in (train, "export", "export --out m.onnx"):
            timed(UDA, *line.split(), cwd=root)
        print(f"`uda --help`: {sorted(timed(UDA, '--help', cwd=root).seconds for _ in range(5))[2]:.2f} s\n")
        columns = [f"{way}, {count:,}" for way in ("Command", "Python") for count in COUNTS]
        print(f"| Seconds | {' | '.join(columns)} | Peak MB |\n" + "|---" * 6 + "|")
        for name, (line, call) in CASES.items():
            commands = [timed(UDA, *line.replace("N", str(count)).split(), cwd=root) for count in COUNTS]
            calls = timed(sys.executable, "-c", _CALLS, *(call.replace("N", str(count)) for count in COUNTS), cwd=root)
            seconds = [*(timing.seconds for timing in commands), *map(float, calls.output.split())]
            print(f"| {name} | {' | '.join(f'{s:.2f}' for s in seconds)} | {commands[-1].megabytes:.0f} |", flush=True)


if __name__ == "__main__":
    main()
