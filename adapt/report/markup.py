"""Building HTML so that a string is text unless it was made here."""

import html

from uda.text import printable

_VOID = ("img", "link", "meta")


class Html(str):
    """Markup. Any other string is escaped when it goes into a tag."""


def tag(element: str, *children: str, **attributes: str | float | None) -> Html:
    """In an attribute's name, `kind` stands for `class` and an underscore for a hyphen. None leaves it out."""
    opening = element + "".join(
        f' {"class" if key == "kind" else key.replace("_", "-")}="{_value(value)}"'
        for key, value in attributes.items()
        if value is not None
    )
    return Html(f"<{opening}>" if element in _VOID else f"<{opening}>{joined(*children)}</{element}>")


def joined(*parts: str) -> Html:
    return Html("".join(part if isinstance(part, Html) else _escaped(part) for part in parts))


def name(text: str) -> Html:
    """A user's name for something, isolated so that right-to-left text cannot reorder its neighbours."""
    return tag("bdi", text)


def _value(value: str | float) -> str:
    return _escaped(value).replace('"', "&quot;") if isinstance(value, str) else f"{round(value, 1):g}"


def _escaped(text: str) -> str:
    return html.escape(printable(text), quote=False)
