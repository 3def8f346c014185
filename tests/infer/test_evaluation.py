import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from uda.images import InputError
from uda.infer.metrics.binomial import mcnemar
from uda.infer.metrics.confidence import calibration_error, coverage
from uda.infer.metrics.evaluation import evaluate_pairs, evaluate_records
from uda.infer.metrics.paired import BeforeAndAfter, compare, paired_interval
from uda.infer.outputs import Outputs
from uda.infer.stream import Record


def record(label, probabilities, confidence=0.5, digest=b""):
    outputs = Outputs(probabilities=probabilities, lsd=0, embedding=None, confidence=confidence)
    return Record("", label, digest, outputs=outputs)


def test_the_figures_match_scikit_learn_and_scipy():
    random, classes = np.random.default_rng(0), list("abcdefghi")
    labels = np.repeat(np.arange(8), [3, 5, 20, 30, 30, 40, 50, 60])
    chances = random.dirichlet(np.full(9, 0.05), len(labels)) + np.eye(9)[labels] * random.random((len(labels), 1))
    chances /= chances.sum(axis=1, keepdims=True)
    predicted = chances.argmax(axis=1)
    baseline = np.where(random.random(len(labels)) < 0.4, labels, 8)
    records = [record(classes[label], row) for label, row in zip(labels, chances, strict=True)]
    result = evaluate_pairs("", zip(records, map(BeforeAndAfter, baseline, predicted), strict=True), classes)

    right, was_right = predicted == labels, baseline == labels
    wilson = stats.binomtest(right.sum(), len(right)).proportion_ci(method="wilson")
    assert (result.accuracy_low, result.accuracy, result.accuracy_high) == pytest.approx(
        (wilson.low, right.mean(), wilson.high), abs=1e-4
    )
    recalls = metrics.recall_score(labels, predicted, labels=range(8), average=None)
    assert result.class_accuracy == pytest.approx(dict(zip(classes, recalls, strict=False)))
    assert result.mean_class_accuracy == pytest.approx(recalls.mean())
    precisions = metrics.precision_score(labels, predicted, average=None)
    assert result.class_precision == pytest.approx(dict(zip(classes, precisions, strict=True)))
    assert (result.h_score, result.majority_accuracy, result.mean_confidence) == (None, 60 / len(labels), 0.5)
    assert result.calibration_error == pytest.approx(0.5 - right.mean())
    dense = metrics.confusion_matrix(labels, predicted)
    cells = [(classes[row], classes[column], dense[row, column]) for row, column in np.argwhere(dense)]
    assert [(cell.label, cell.predicted, cell.count) for cell in result.confusion] == cells
    assert 0 < result.determinacy == pytest.approx((chances.max(axis=1)[right] >= 0.9).mean())
    assert (result.rare_classes, result.diversity) == (["a", "b"], right[labels < 2].mean())
    paired = result.comparison
    assert (paired.fixed, paired.broken) == ((right & ~was_right).sum(), (was_right & ~right).sum())
    assert paired.source_only_accuracy == pytest.approx(was_right.mean())
    assert paired.difference == pytest.approx(right.mean() - was_right.mean())


@pytest.mark.parametrize(("fixed", "broken"), [(1, 0), (6, 0), (3, 3), (2, 11), (50_400, 50_000), (2000, 0)])
def test_mcnemar_is_the_exact_binomial_test(fixed, broken):
    assert mcnemar(fixed, broken) == pytest.approx(stats.binomtest(fixed, fixed + broken).pvalue, rel=1e-6)


@pytest.mark.parametrize(("gain", "loss"), [(0.01, 0.005), (0.05, 0.01), (0.1, 0.1), (0.3, 0.02)])
def test_the_paired_interval_covers_the_truth_95_times_in_100(gain, loss):
    tables = np.array([(fixed, broken, 100 - fixed - broken) for fixed in range(60) for broken in range(40)])
    low, high = np.array([paired_interval(fixed, broken, 100) for fixed, broken, _ in tables]).T
    chances = stats.multinomial.pmf(tables, 100, [gain, loss, 1 - gain - loss])
    assert 0.94 < chances[(low <= gain - loss) & (gain - loss <= high)].sum() < (0.97 if gain >= 0.1 else 1)


@pytest.mark.parametrize(
    ("fixed", "broken", "start"),
    [
        (6, 0, "Adapting helped"),
        (5, 0, "These labels cannot"),
        (0, 0, "These labels cannot"),
        (1, 9, "Adapting did harm"),
    ],
)
def test_the_conclusion_follows_the_test(fixed, broken, start):
    paired = compare(80, fixed, broken, 100)
    assert paired.conclusion.startswith(start)
    assert (paired.difference_low < 0 < paired.difference_high) == start.startswith("These")


def test_numbered_classes_survive_a_spreadsheet():
    def measure(label, classes):
        return evaluate_records("", [record(label, np.eye(3)[1])], classes)

    assert [measure(label, ["000", "007", "070"]).accuracy for label in ("7", "7.0", "70", "0")] == [1, 1, 0, 0]
    assert measure("7", ["007", "7", "8"]).accuracy == 1
    assert measure("0", ["0", "1", "2"]).determinacy is None
    with pytest.raises(InputError, match="no class named '7'"):
        measure("7", ["07", "007", "8"])


def test_calibration_error_by_hand():
    confidence = np.repeat(np.arange(10) / 10, 10) + np.arange(100) * 1e-9
    half_right = np.arange(100) % 2 == 0
    assert calibration_error(confidence, half_right) == pytest.approx((0.5 + 2 * (0.4 + 0.3 + 0.2 + 0.1)) / 10)
    assert calibration_error(np.full(100, 0.5), np.sort(half_right)) == 0
    assert calibration_error(np.array([0.9, 0.2]), np.array([True, False])) == pytest.approx(0.15)


@pytest.mark.parametrize("decimals", [1, 3, 6])
def test_no_threshold_keeps_more_images_at_that_precision(decimals):
    random = np.random.default_rng(decimals)
    confidence = random.beta(4, 1, 500).round(decimals).astype(np.float32).astype(float)
    right = random.random(500) < confidence + 0.03
    for row in coverage(confidence, right):
        kept = confidence >= row.min_confidence
        assert row.precision_low < row.precision <= right[kept].mean()
        shares = [(confidence >= at).mean() for at in confidence if right[confidence >= at].mean() >= row.precision]
        assert row.share == kept.mean() == max(shares)


def test_a_precision_out_of_reach_has_no_threshold():
    rows = coverage(np.full(100, 0.873), np.arange(100) < 92)
    assert [(row.min_confidence, row.share) for row in rows] == [(0.87, 1), (None, 0), (None, 0)]


def test_labels_that_the_model_lacks_count_as_unknown():
    classes, cells = ["a", "b", "unknown"], [("a", 0), ("b", 1), ("b", 2), ("fox", 2), ("owl", 0), ("Unknown", 2)]
    records = [record(label, np.eye(3)[predicted]) for label, predicted in cells]
    result = evaluate_records("", records, classes, unknown=True)
    assert (result.class_count["unknown"], result.unknown_labels) == (3, ["fox", "owl"])
    assert result.h_score == pytest.approx(2 / (1 / 0.75 + 3 / 2))
    assert evaluate_records("", records[:3], classes, unknown=True).h_score is None
    assert evaluate_records("", [records[0], records[4]], classes, unknown=True).h_score == 0
    with pytest.raises(InputError, match="no class named 'fox'"):  # an ordinary class may have that name
        evaluate_records("", records, classes)


def test_taught_images_are_left_out_of_every_figure():
    pairs = [(record("a", np.eye(2)[n % 2], digest=bytes([n])), BeforeAndAfter(1, n % 2)) for n in range(3)]
    result = evaluate_pairs("", pairs, ["a", "b"], taught={b"\0", b"\2"})
    assert (result.taught, result.count, result.accuracy, result.comparison.fixed) == (2, 1, 0, 0)
    with pytest.raises(InputError, match="taught the labels of all 3"):
        evaluate_pairs("", pairs, ["a", "b"], taught={b"\0", b"\1", b"\2"})
