"""The on-disk cache of frozen features, converted backbones and trial networks."""

import os
import sqlite3
import threading
import time
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from uda.errors import InputError, RunError

DEFAULT_LIMIT_GB = 10.0
_DAY = 86_400
_SCHEMA = """
PRAGMA auto_vacuum = FULL;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS entries (key BLOB PRIMARY KEY, used REAL, checksum INTEGER, value BLOB);
CREATE INDEX IF NOT EXISTS by_use ON entries (used);
"""


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "uda"
    folder = Path(os.environ.get("UDA_CACHE") or default).expanduser()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot keep the cache in {folder}: {error.strerror}. Set UDA_CACHE to a folder.") from error
    return folder


def _limit() -> int:
    text = os.environ.get("UDA_CACHE_GB") or DEFAULT_LIMIT_GB
    try:
        return max(0, int(float(text) * 1e9))
    except (ValueError, OverflowError) as error:
        raise InputError(f"UDA_CACHE_GB must be a number of gigabytes, not '{text}'.") from error


def _files() -> list[Path]:
    return [cache_folder() / f"features.sqlite{suffix}" for suffix in ("", "-wal", "-shm")]


class Cache:
    """Bytes by key, shared safely between threads and processes. The least recently used go first.

    It only ever saves time: an entry that is damaged is a miss, and one that cannot be written is dropped.
    """

    def __init__(self) -> None:
        self._limit, self._lock = _limit(), threading.Lock()
        self._database: sqlite3.Connection | None = None
        with self._guarded():
            self._database = sqlite3.connect(_files()[0], timeout=30, isolation_level=None, check_same_thread=False)
            self._database.executescript(_SCHEMA)

    def get(self, key: bytes) -> bytes | None:
        with self._guarded():
            for used, checksum, value in self._query("SELECT used, checksum, value FROM entries WHERE key = ?", key):
                if isinstance(value, bytes) and zlib.crc32(value, zlib.crc32(key)) == checksum:
                    if time.time() - used > _DAY:  # writing on every hit would cost more than the read
                        self._query("UPDATE entries SET used = ? WHERE key = ?", time.time(), key)
                    return value
        return None

    def put(self, key: bytes, value: bytes) -> None:
        if len(value) > self._limit:
            return
        with self._guarded():
            checksum = zlib.crc32(value, zlib.crc32(key))
            self._query("REPLACE INTO entries VALUES (?, ?, ?, ?)", key, time.time(), checksum, value)
            while self._size() > self._limit and self._query("SELECT 1 FROM entries LIMIT 1"):
                self._query("DELETE FROM entries WHERE rowid IN (SELECT rowid FROM entries ORDER BY used LIMIT 8)")

    def count(self) -> int:
        with self._guarded():
            return sum(count for (count,) in self._query("SELECT count(*) FROM entries"))
        return 0

    def close(self) -> None:
        with self._lock:
            self._close()

    def _close(self) -> None:
        if self._database:
            self._database.close()
        self._database = None

    def _size(self) -> int:
        return sum(
            size for (size,) in self._query("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")
        )

    def _query(self, statement: str, *values: object) -> list[sqlite3.Row]:
        return self._database.execute(statement, values).fetchall() if self._database else []

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except (sqlite3.OperationalError, sqlite3.DataError, OverflowError):  # full, busy or too large: do without
                pass
            except sqlite3.DatabaseError:  # damaged as a whole: the next job starts a new one
                self._close()
                clear_cache()


@dataclass(frozen=True)
class CacheStatus:
    folder: Path
    entries: int
    size: int
    limit: int


def cache_status() -> CacheStatus:
    """Where the cache is, and how many entries and bytes it holds."""
    with closing(Cache()) as cache:
        entries = cache.count()
    return CacheStatus(cache_folder(), entries, sum(f.stat().st_size for f in _files() if f.exists()), _limit())


def clear_cache() -> None:
    """Delete the cache's own files, and nothing else in its folder."""
    try:
        for file in _files():
            file.unlink(missing_ok=True)
    except OSError as error:
        raise RunError(f"Cannot clear the cache: {error}") from error
