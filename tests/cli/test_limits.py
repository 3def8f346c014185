"""Limits on memory and on open files."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

# The real command line, with room for so much more than it has used when it starts.
LIMITED = """
import os, resource, sys
from uda.cli.main import main

kind, room = sys.argv.pop(1), int(sys.argv.pop(1))
if kind == "RLIMIT_AS":
    import uda.adapt.api.predict
    room += int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(getattr(resource, kind), (room, room))
main()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce the limit on memory")
@pytest.mark.parametrize(
    ("kind", "room", "named"),
    [
        ("RLIMIT_NOFILE", 3, "limit of 3 open files"),
        ("RLIMIT_NOFILE", 4, "limit of 4 open files"),
        ("RLIMIT_AS", 10**6, "ulimit -v"),
        ("RLIMIT_AS", 14 * 10**6, "ulimit -v"),
    ],
)
def test_a_limit_is_named_in_one_line_and_nothing_is_left(finished, patterns, kind, room, named):
    arguments = [kind, str(room), "predict", patterns.target, "--model", finished.onnx, "--out", "out.csv"]
    environment = os.environ | {"TMPDIR": str(Path.cwd())}
    done = subprocess.run([sys.executable, "-c", LIMITED, *arguments], capture_output=True, text=True, env=environment)
    assert (done.returncode, "Traceback" in done.stderr) == (1, False), done.stderr
    assert named in done.stderr.splitlines()[-1]
    assert not [*Path().iterdir()]
