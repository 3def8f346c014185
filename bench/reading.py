"""CPU time to find, read and decode 10,000 ordinary JPEGs, beside another version of uda if one is given."""

import argparse
import io
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from uda.images import Resize, decode, open_images

COUNT, CLASSES, ROUNDS = 10_000, 10, 3


def write(folder: Path, side: int) -> None:
    random, pictures = np.random.default_rng(0), []
    for number in range(CLASSES):
        coarse = Image.fromarray(random.integers(256, size=(side // 8, side // 8, 3), dtype=np.uint8))
        coarse.resize((side, side)).save(picture := io.BytesIO(), "JPEG", quality=90)
        pictures.append(picture.getvalue())
        (folder / str(number)).mkdir()
    for number in range(COUNT):
        (folder / str(number % CLASSES) / f"{number}.jpg").write_bytes(pictures[number % CLASSES])


def read(folder: Path, side: int) -> float:
    started, resize = time.process_time(), Resize(side * 7 // 8)
    for sample in open_images(folder, labels=True):
        decode(sample.read(), resize)
    return time.process_time() - started


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.reading", description=__doc__)
    parser.add_argument("--against", metavar="DIR", help="a folder that holds the other version's package, uda")
    parser.add_argument("--side", type=int, default=256, help="small images show the cost of all but decoding")
    parser.add_argument("--only-read", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.only_read:
        print(read(options.only_read, options.side))
        return
    versions = {"this version": {}} | ({options.against: {"PYTHONPATH": options.against}} if options.against else {})
    seconds: dict[str, list[float]] = {name: [] for name in versions}
    with tempfile.TemporaryDirectory() as scratch:
        write(Path(scratch), options.side)
        command = [sys.executable, "-P", __file__, "--only-read", scratch, "--side", str(options.side)]
        for _ in range(ROUNDS):
            for name, variables in versions.items():
                seconds[name].append(float(subprocess.check_output(command, env=os.environ | variables)))
    for name, rounds in seconds.items():
        print(f"{name}: {min(rounds):.2f} s, the least of {', '.join(f'{one:.2f}' for one in rounds)}")


if __name__ == "__main__":
    main()
