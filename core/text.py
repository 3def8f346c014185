"""Showing names that came from a user's files."""

from collections.abc import Iterable
from itertools import islice
from unicodedata import category

_DIRECTION_CONTROLS = "\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069"


def valid_unicode(text: str) -> str:
    r"""`text` with each byte of a file name that was not UTF-8 written as `\xff`, so that any encoder takes it."""
    if text.isascii():
        return text
    return "".join(_escape(c) if "\ud800" <= c <= "\udfff" else c for c in text)


def printable(text: str) -> str:
    """`text` as one line that cannot move a terminal's cursor, recolour it or fail to encode."""
    if text.isprintable():
        return text
    return "".join(
        _escape(c) if category(c) in ("Cc", "Cs", "Zl", "Zp") or c in _DIRECTION_CONTROLS else c for c in text
    )


def listed(names: Iterable[str], most: int = 8) -> str:
    """The first few names, quoted, for a message."""
    shown = [f"'{printable(name)}'" for name in islice(names, most + 1)]
    return ", ".join(shown[:most]) + (", ..." if len(shown) > most else "")


def _escape(character: str) -> str:
    if "\udc80" <= character <= "\udcff":
        return f"\\x{ord(character) - 0xDC00:02x}"
    return character.encode("unicode_escape").decode()
