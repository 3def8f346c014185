"""The labelling page, served for a finished run."""

import csv
from contextlib import ExitStack, closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from uda.adapt.labelling.pictures import examples
from uda.adapt.labelling.pool import Pool
from uda.adapt.labelling.server import listen, serving
from uda.adapt.labelling.session import Session
from uda.adapt.labelling.sheet import Sheet
from uda.adapt.storage.record import open_run
from uda.images import open_images
from uda.infer.stream import content_digest
from uda.progress import SILENT


@pytest.fixture(scope="session")
def truth(patterns):
    """From the name that the page has for an image to its class."""
    return {content_digest(file.read_bytes()).hex(): file.parent.name for file in patterns.labelled.glob("*/*")}


@pytest.fixture
def saved():
    def rows(path="labels.csv"):
        with Path(path).open(encoding="utf-8-sig", newline="") as file:
            return [(row["file"], row["label"]) for row in csv.DictReader(file)]

    return rows


@pytest.fixture
def serve(finished, patterns, tmp_path_factory):
    with ExitStack() as stack:

        def start(count=20, added=(), target=patterns.target, random=False):
            spool, run = tmp_path_factory.mktemp("spool"), open_run(finished.run)
            pool = Pool(finished.run, open_images(target, labels=False), spool, SILENT, added=[*added, "unknown"])
            shown, sheet = examples(run, run.record.classes, spool), Sheet(Path("labels.csv"))
            session = stack.enter_context(closing(Session(pool, sheet, shown, count, SILENT, random=random)))
            listener = stack.enter_context(listen(0))
            address = stack.enter_context(serving(listener, session, "unknown"))
            return SimpleNamespace(session=session, address=address, listener=listener)

        yield start
