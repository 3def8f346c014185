"""Check a GPU's results against the CPU's, and time it beside plain PyTorch. Needs no network and no data."""

import argparse
import os
import sys
import tempfile
from collections.abc import Sequence
from contextlib import chdir
from unittest import mock

import torch

from uda.adapt.hardware.devices import pick_device
from uda.cli.terminal import Terminal
from uda.errors import InputError, RunError
from uda.images import cpu_count

from .checks import checks
from .timings import timings
from .workload import FULL, TINY, Workload


def main(arguments: Sequence[str]) -> int:
    """The exit status: 1 if a result differs from the CPU's."""
    parser = argparse.ArgumentParser("python -m bench.gpu", description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--tiny", action="store_true", help="only show that it runs, as it always does on a CPU")
    options = parser.parse_args(arguments)
    device = pick_device(options.device, Terminal())
    size = TINY if options.tiny or device.type == "cpu" else FULL
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    print(f"{name}, {cpu_count()} cores, torch {torch.__version__}.", "Too small to time anything." * (size is TINY))

    passed = True
    # A cache of its own, so that the frozen pass finds nothing done and leaves nothing behind.
    with tempfile.TemporaryDirectory() as folder, chdir(folder), mock.patch.dict(os.environ, UDA_CACHE=folder):
        workload = Workload(size, device)
        print("\n| Against the CPU | Relative error | Limit | |\n|---|---|---|---|")
        for check in checks(workload):
            passed &= check.passed
            print(f"| {check.name} | {check.error:.1e} | {check.limit} | {'ok' if check.passed else 'FAILED'} |")
        print("\n| Images a second | Plain PyTorch | uda | Ratio |\n|---|---|---|---|", flush=True)
        for row in timings(workload):
            print(f"| {row.name} | {row.plain:.0f} | {row.ours:.0f} | {row.ours / row.plain:.2f} |", flush=True)
        if workload.no_prediction:
            print(f"\nPrediction is left out. {workload.no_prediction}")
    return int(not passed)


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except (InputError, RunError) as error:
        sys.exit(f"Error: {error}")
