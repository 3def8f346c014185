"""What the terminal and the report both say about an evaluation."""

from collections.abc import Iterator

from uda.infer.metrics.evaluation import Evaluation
from uda.text import listed

CLASS_HEADERS = ("Images", "Recall", "Precision")
COVERAGE_HEADERS = ("To be right", "--min-confidence", "Images kept", "Could be as low as")


def caveats(result: Evaluation) -> Iterator[str]:
    """What a reader must know before believing the accuracy."""
    if result.majority_accuracy >= result.accuracy_low and len(result.class_count) > 1:
        commonest = max(result.class_count, key=result.class_count.__getitem__)
        yield f"Always answering {listed([commonest])} would score {result.majority_accuracy:.1%}."
    if (held := len(result.class_count)) < len(result.classes):
        yield f"The data holds {held:,} of the model's {len(result.classes):,} classes."
    if result.unknown_labels:
        yield f"Counted as {listed(result.classes[-1:])}, since the model lacks them: {listed(result.unknown_labels)}."
    if result.taught:
        yield f"Images left out because the model was taught their labels: {result.taught:,}."
    if result.unlabelled:
        yield f"Rows left out for having no label: {result.unlabelled:,}."


def class_row(result: Evaluation, name: str) -> tuple[str, ...]:
    precision = result.class_precision.get(name)
    shown = "never given" if precision is None else f"{precision:.1%}"
    return name, f"{result.class_count[name]:,}", f"{result.class_recall[name]:.1%}", shown


def coverage_rows(result: Evaluation) -> Iterator[tuple[str, ...]]:
    for one in result.coverage:
        if one.min_confidence is None:
            yield f"{one.precision:.0%}", "none will do", "-", "-"
        else:
            threshold = f"{one.min_confidence:.6f}".rstrip("0").removesuffix(".")
            yield f"{one.precision:.0%}", threshold, f"{one.share:.1%} ({one.kept:,})", f"{one.precision_low:.1%}"
