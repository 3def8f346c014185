"""Telling when a failure came from a limit on the process, whatever error a library made of that."""

import errno
import re
import sys
from collections.abc import Iterator

from uda.errors import InputError, RunError

if sys.platform != "win32":
    import resource  # now, since it cannot be loaded once a limit has been reached

# Compiled libraries say these in errors of any type.
_NO_FILES = re.compile(r"too many open files|system error number 24\b", re.IGNORECASE)
_NO_MEMORY = re.compile(
    "bad_alloc|pthread_create failed|(cannot|can't|failed to|unable to) allocate|out of memory", re.IGNORECASE
)


def limit_reached(error: Exception) -> str | None:
    """One line that names the limit, if a limit is why `error` was raised."""
    causes = [cause for cause in _causes(error) if not isinstance(cause, InputError | RunError)]
    texts = "\n".join(getattr(cause, "strerror", None) or str(cause) for cause in causes)  # with no user's file name
    if _NO_FILES.search(texts):
        files = _limit("RLIMIT_NOFILE")
        if files is None or any(getattr(cause, "errno", None) == errno.ENFILE for cause in causes):
            return "The system's limit on open files was reached. Close other programs, and try again."
        return f"The limit of {files:,} open files was reached. Raise it with `ulimit -n`, and try again."
    short = bool(_NO_MEMORY.search(texts)) or any(isinstance(cause, MemoryError) for cause in causes)
    expected = isinstance(error, InputError | RunError | ModuleNotFoundError) or getattr(error, "errno", None)
    limits = [(size, flag) for name, flag in (("RLIMIT_AS", "-v"), ("RLIMIT_DATA", "-d")) if (size := _limit(name))]
    if not limits or (expected and not short):
        return "Out of memory." if short and not isinstance(error, RunError) else None
    # Under such a limit a library that fails to load, or a thread that fails to start, need not mention memory.
    size, flag = min(limits)
    cause = "Out of memory" if short else f"Probably out of memory ({' '.join(repr(causes[-1]).split())[-160:]})"
    return f"{cause}: this process is limited to {size / 1e6:,.0f} MB. Raise the limit with `ulimit {flag}`."


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__


def _limit(name: str) -> int | None:
    if sys.platform == "win32":
        return None
    soft, _ = resource.getrlimit(getattr(resource, name))
    return None if soft == resource.RLIM_INFINITY else soft
