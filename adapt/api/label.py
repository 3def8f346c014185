"""`label`: a page on this machine on which a person labels a few target images, and then the run that they teach."""

import base64
import webbrowser
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from uda.adapt.api.adapt import Result, adapt
from uda.adapt.api.defaults import find_model, open_classifier, unlabelled
from uda.adapt.api.sample import Pick, check_pick, remaining_source
from uda.adapt.labelling.pictures import examples
from uda.adapt.labelling.pool import Pool
from uda.adapt.labelling.server import listen, serving
from uda.adapt.labelling.session import Session
from uda.adapt.labelling.sheet import Sheet, check_label
from uda.adapt.pipeline.hints import UNKNOWN
from uda.adapt.storage.record import Run, open_run
from uda.adapt.storage.workspace import unfinished_job
from uda.errors import InputError, UnreadableImage
from uda.infer.runs.folder import REPORT, Location, is_latest
from uda.progress import SILENT, Reporter
from uda.text import printable

_MOVES_SHOWN, _PICTURES_SHOWN = 6, 8
_LAST_LOOK_SECONDS = 3  # for the page to fetch the outcome, if it is still open


@dataclass(frozen=True)
class Move:
    """Target images that the labels moved from one class to another."""

    before: str
    after: str
    count: int


@dataclass(frozen=True, kw_only=True)
class Labelled(Result):
    """The run that the labels taught."""

    path: Path
    """The file of labels."""
    compared: int
    """How many target images `moves` was counted on."""
    moves: list[Move]
    """The largest first."""


def label(
    model: Location | None = None,
    out: Location = "labels.csv",
    *,
    count: int = 20,
    pick: Pick = "informative",
    new_classes: Sequence[str] = (),
    port: int = 0,
    browser: bool = True,
    reporter: Reporter = SILENT,
) -> Labelled:
    """Serve the page until a person has finished, then adapt the run with their answers, which are also in `out`.

    The page's address is noted to the `reporter`. Answers that `out` holds already count towards `count`.
    """
    check_pick(pick, count)
    for name in new_classes:
        check_label(name)
    if is_latest(model):
        model = _being_taught(Path(out)) or model
    folder = find_model(model, reporter)
    if folder.is_file() or (run := open_run(folder)).of_modules or not run.record.inputs.target:
        raise InputError(
            f"{folder} cannot be taught here: that takes a run folder that names its target and its network. Use "
            "`uda sample IMAGES --pick informative`, fill in the file, and give it to `uda adapt --labels`."
        )
    images, sheet = unlabelled(None, [folder], None, reporter), Sheet(Path(out))
    with ExitStack() as stack:
        listener, spool = stack.enter_context(listen(port)), Path(stack.enter_context(TemporaryDirectory()))
        pool = Pool(
            folder,
            images,
            spool,
            reporter,
            added=[*(name for name in new_classes if name.casefold() != UNKNOWN), UNKNOWN],
        )
        shown = examples(run, run.record.classes, spool)
        session = stack.enter_context(closing(Session(pool, sheet, shown, count, reporter, random=pick == "random")))
        none = pool.class_named(UNKNOWN) or UNKNOWN
        address, port = stack.enter_context(serving(listener, session, none)), listener.getsockname()[1]
        if sheet.earlier:
            reporter.note(f"The {len(sheet.earlier):,} labels that {sheet.path} holds already will be taught too.")
        reporter.note(f"Label at {address}")
        reporter.note(f"From another machine, first run there: ssh -L {port}:127.0.0.1:{port} THIS-MACHINE")
        reporter.note(f"Each answer is saved in {sheet.path} at once. After Ctrl-C, the same command goes on.")
        if browser:
            webbrowser.open(address)
        while not session.finished.wait(0.5):  # on Windows, a wait with no end cannot be interrupted
            pass
        stack.callback(session.delivered.wait, _LAST_LOOK_SECONDS)
        try:
            given = set(session.answers.values())
            added = [name for name in pool.classes if name in given and name not in run.record.classes]
            result = _teach(run, sheet.path, added, session)
            moved = _moved(folder, result.run, session)
        except BaseException as error:
            session.outcome = {"failure": printable(str(error)) if isinstance(error, Exception) else "It was stopped."}
            raise
        session.outcome = _outcome(result, moved, session)
    moves = [Move(*names, len(images)) for names, images in moved.items()]
    return Labelled(**vars(result), path=sheet.path, compared=len(pool.offers), moves=moves)


def _being_taught(labels: Path) -> str | None:
    """If the latest run is one that was interrupted while it learnt these labels, the run that it began from."""
    if interrupted := unfinished_job(None):
        inputs = interrupted[1]
        if isinstance(inputs.model, str) and [Path(file).resolve() for file in inputs.labels] == [labels.resolve()]:
            return inputs.model
    return None


def _teach(run: Run, labels: Path, added: list[str], reporter: Reporter) -> Result:
    """`added` are the classes that the labels have and the run lacks."""
    inputs = run.record.inputs
    return adapt(
        remaining_source(run) or None,
        inputs.target,
        model=run.folder,
        labels=labels,
        new_classes=[name for name in added if name != UNKNOWN],
        class_mix=inputs.class_mix,
        options=inputs.options,
        reporter=reporter,
    )


def _moved(before: Path, after: Path, session: Session) -> dict[tuple[str, str], list[bytes]]:
    """The images whose class changed, by their two classes, the most numerous first."""

    def classes_by(run: Path) -> dict[bytes, str]:
        classifier = open_classifier(run, "auto", SILENT)
        records = classifier.records(offer.image for offer in session.pool.offers.values())
        return {one.digest: classifier.classes[one.outputs.probabilities.argmax()] for one in records if one.outputs}

    with session.task("Finding what changed"):
        old, new, moved = classes_by(before), classes_by(after), defaultdict(list)
    for image in sorted(old.keys() & new.keys() & session.pool.offers.keys()):
        if old[image] != new[image]:
            moved[old[image], new[image]].append(image)
    return dict(sorted(moved.items(), key=lambda move: -len(move[1])))


def _outcome(result: Result, moved: dict[tuple[str, str], list[bytes]], session: Session) -> dict[str, Any]:
    """The page's last screen. It carries its pictures, since the server stops once it is sent."""

    def pictures(images: list[bytes]) -> list[str]:
        with suppress(UnreadableImage):
            return [base64.b64encode(session.picture(image, False)).decode() for image in images[:_PICTURES_SHOWN]]
        return []

    estimates = {"before": result.source_only_estimated_accuracy, "after": result.estimated_accuracy}
    return {
        **{name: estimate and asdict(estimate) | {"vague": estimate.vague} for name, estimate in estimates.items()},
        "verdict": result.verdict,
        "reason": result.reason,
        "labels": result.labels,
        "run": printable(str(result.run)),
        "report": printable(str(result.run / REPORT)),
        "changed": sum(map(len, moved.values())),
        "compared": len(session.pool.offers),
        "moves": [
            {"before": printable(old), "after": printable(new), "count": len(images), "pictures": pictures(images)}
            for (old, new), images in list(moved.items())[:_MOVES_SHOWN]
        ],
    }
