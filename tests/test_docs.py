"""The manual's examples run, and its links lead somewhere."""

import inspect
import re
from pathlib import Path

import pytest

import uda.adapt

ROOT = Path(__file__).parent.parent
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
REFERENCE = (ROOT / "docs/python.md").read_text(encoding="utf-8")


def test_the_python_references_examples_run(patterns, capsys):
    for name, folder in (("synthetic", patterns.source), ("real", patterns.target), ("labelled", patterns.labelled)):
        Path(name).symlink_to(folder)
    names = {}
    for example in re.findall("```python\n(.*?)```", REFERENCE, re.DOTALL):
        exec(example, names)
    assert (names["taught"].labels, names["written"].rows) == (6, 45)
    assert names["measured"].accuracy > 0.8
    assert "no-such-folder" in capsys.readouterr().out


def test_the_python_reference_has_every_verb_with_its_arguments():
    documented = dict(re.findall(r"^\| `(\w+)\((.*?)\)`", REFERENCE, re.MULTILINE))
    assert documented.keys() == {name for name in uda.adapt.__all__ if name.islower()}
    for verb in documented.keys() - {"adapt", "train"}:
        parameters = inspect.signature(getattr(uda.adapt, verb)).parameters
        assert re.findall(r"\w+", documented[verb]) == [name for name in parameters if name != "reporter"], verb


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_page_and_its_heading(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        linked = page.parent / file if file else page
        assert linked.exists(), file
        if anchor:
            headings = re.findall("^#+ (.*)", linked.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings], file
