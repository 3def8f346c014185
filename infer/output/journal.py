"""The rows of an unfinished prediction, in a file that can be cut at any byte and still be resumed.

The first line names the job, and each later one is a row, as JSON. Only whole lines count.
"""

import json
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from uda.errors import InputError
from uda.infer.output.formats import ERROR, Row
from uda.text import printable


class Journal:
    def __init__(self, path: Path) -> None:
        self.path = path
        # Unbuffered, so that a row which `append` has taken survives the process.
        self._file = path.open("ab", buffering=0)
        if sys.platform != "win32":
            import fcntl

            try:
                fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                self.close()
                raise InputError(
                    f"Another process is writing {printable(str(path))}. Wait for it, or choose another --out."
                ) from None
            except OSError:
                pass  # some network file systems have no locks

    def start(self, job: str, resume: bool) -> tuple[int, int]:
        """Keep the whole rows of an earlier attempt if `resume`, and return how many there are and how many failed."""
        header = json.dumps({"job": job}).encode() + b"\n"
        with self.path.open("rb") as file:
            earlier = file.readline()
        if not resume or not earlier.endswith(b"\n"):
            self._file.truncate(0)
            self._write(header)
            return 0, 0
        if earlier != header:
            raise InputError(
                f"The unfinished predictions in {printable(str(self.path))} are for another model or other images. "
                "Repeat the earlier command, or leave out --resume to start again."
            )
        rows, failed, size = 0, 0, len(header)
        for row, length in self._lines():
            rows, failed, size = rows + 1, failed + (row[ERROR] is not None), size + length
        self._file.truncate(size)
        return rows, failed

    def append(self, rows: Sequence[Row]) -> None:
        self._write("".join(json.dumps(row) + "\n" for row in rows).encode())

    def rows(self) -> Iterator[Row]:
        return (row for row, _ in self._lines())

    def remove(self) -> None:
        if sys.platform == "win32":  # it deletes no open file; elsewhere the lock is held to the end
            self.close()
        self.path.unlink(missing_ok=True)

    def close(self) -> None:
        self._file.close()

    def _write(self, data: bytes) -> None:
        while data:  # a nearly full disk takes only a part
            data = data[self._file.write(data) :]

    def _lines(self) -> Iterator[tuple[Row, int]]:
        with self.path.open("rb") as file:
            file.readline()
            for line in file:
                try:
                    row = json.loads(line)
                except ValueError:
                    return
                if not isinstance(row, list) or len(row) <= ERROR:
                    return
                if line.endswith(b"\n"):
                    yield tuple(row), len(line)
