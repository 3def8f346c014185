"""The frame and the plain parts that every report shares."""

import base64
import hashlib
from collections.abc import Iterable, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Literal

from uda.adapt.report.markup import Html, joined, name, tag
from uda.replacing import sealed_path

Tone = Literal["good", "plain", "doubt", "bad"]
_SKIPPED_SHOWN = 50


def write_page(path: Path, title: str, *parts: Html, overwrite: bool = True) -> None:
    """One file whose policy forbids scripts, the network, and any style but its own."""
    style = files(__package__).joinpath("style.css").read_text(encoding="utf-8")
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    policy = f"default-src 'none'; img-src data:; style-src 'sha256-{digest}'; base-uri 'none'; form-action 'none'"
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", title),
        tag("link", rel="icon", href="data:,"),  # or a browser asks a server for one
        tag("style", Html(style)),
    )
    page = tag("html", head, tag("body", tag("main", *parts)), lang="en")
    with sealed_path(path, overwrite=overwrite) as temporary:
        temporary.write_bytes(f"<!doctype html>\n{page}\n".encode())


def banner(subject: str, headline: str, explanation: str, tone: Tone) -> Html:
    return tag("header", tag("p", subject, kind="subject"), tag("h1", headline), tag("p", explanation), kind=tone)


def section(heading: str, explanation: str, *parts: Html) -> Html:
    return tag("section", tag("h2", heading), note(explanation) if explanation else "", *parts)


def note(*text: str) -> Html:
    return tag("p", *text, kind="note")


def tile(label: str, value: str, detail: str) -> Html:
    return tag("div", tag("p", label), tag("p", value, kind="value"), note(detail), kind="tile")


def change(*values: str) -> Html:
    """A figure, after any that it replaced."""
    return joined(*(tag("span", f"{value} → ", kind="was") for value in values[:-1]), values[-1])


def tiles(parts: Iterable[Html]) -> Html:
    return tag("div", *parts, kind="tiles")


def panels(captioned: Iterable[tuple[str, Html]]) -> Html:
    """Figures side by side, or one under another where there is no room."""
    return tag("div", *(tag("figure", tag("figcaption", text), part) for text, part in captioned), kind="panels")


def table(headers: Sequence[str], rows: Iterable[Sequence[str]], *, figures: bool = False) -> Html:
    """With `figures`, every column but the first holds numbers."""
    kind = "list figures" if figures else "list"
    body = (tag("tr", *(tag("td", name(cell)) for cell in row)) for row in rows)
    return tag("table", tag("tr", *(tag("th", header) for header in headers)), *body, kind=kind)


def facts(entries: Iterable[tuple[str, str]]) -> Html:
    return tag("dl", *(joined(tag("dt", term), tag("dd", value)) for term, value in entries))


def skipped_files(skipped: Sequence[tuple[str, str]], whole_list: str) -> Html:
    if not skipped:
        return section("Skipped files", "None.")
    more = f" The first {_SKIPPED_SHOWN} are here, and all are in {whole_list}." * (len(skipped) > _SKIPPED_SHOWN)
    explanation = f"{counted(len(skipped), 'image')} could not be read.{more}"
    return section("Skipped files", explanation, table(["File", "Cause"], skipped[:_SKIPPED_SHOWN]))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
