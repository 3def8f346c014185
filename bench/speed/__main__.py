"""Time uda against the alternatives, as whole processes. Run it on an idle machine."""

import argparse
from pathlib import Path

from .rows import ROWS, Bench


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.speed", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds office31/<domain>/<class>/<image>")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--work", type=Path, default=Path("build/speed"), help="for its runs, models and cache")
    options = parser.parse_args()

    options.work.mkdir(parents=True, exist_ok=True)
    bench = Bench(options.data.absolute() / "office31", options.work.absolute())
    print("| | Baseline, s | uda, s | Ratio | Baseline, MB | uda, MB | |\n" + "|---" * 7 + "|")
    for name in options.rows:
        for row in ROWS[name](bench):
            theirs, ours = row.baseline, row.ours
            times = f"{theirs.seconds:.1f} | {ours.seconds:.1f} | {theirs.seconds / ours.seconds:.2f}"
            print(
                f"| {row.name} | {times} | {theirs.megabytes:.0f} | {ours.megabytes:.0f} | {row.remark} |", flush=True
            )


if __name__ == "__main__":
    main()
