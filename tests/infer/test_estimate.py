"""The pseudo-labels and the judge, on Gaussian classes whose truth is known."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from uda.errors import InputError
from uda.infer.label_free.class_mix import parse_class_mix
from uda.infer.label_free.estimate import Estimate, Judge
from uda.infer.label_free.neighbours import Neighbours
from uda.infer.label_free.pseudo_labels import pseudo_labels
from uda.infer.label_free.scores import ranked, score_records
from uda.infer.label_free.statistics import ClassStatistics, unit
from uda.infer.outputs import Outputs, rows
from uda.infer.stream import Record

CLASSES, WIDTH = 8, 256


class World:
    """The target is pushed towards class 0, and also in a direction of its own."""

    def __init__(self, seed=0, spread=2.0):
        self.random, self.spread = np.random.default_rng(seed), spread
        self.means = self.random.normal(size=(CLASSES, WIDTH)) + 2 * self.random.normal(size=WIDTH)
        self.shift = 0.9 * (self.means[0] - self.means.mean(0)) + 0.5 * self.random.normal(size=WIDTH)
        labels = np.arange(800) % CLASSES
        self.source = ClassStatistics.of(self.draw(labels, shifted=False), labels)

    def draw(self, labels, shifted=True):
        noise = self.spread * self.random.normal(size=(len(labels), WIDTH))
        return (self.means[labels] + shifted * self.shift + noise).astype(np.float32)

    def unadapted(self, embeddings):
        return ((unit(embeddings) - self.source.means.mean(0)) @ self.source.templates().T).argmax(1)


MIXES = {
    "even": np.arange(400) % CLASSES,
    "skewed": np.repeat(np.arange(CLASSES), [10, 150, 90, 60, 40, 25, 15, 10]),
    "partial": np.arange(300) % 3 + 2,
    "dominant": np.repeat(np.arange(CLASSES), [8, 8, 8, 340, 9, 9, 9, 9]),
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("mix", MIXES)
def test_the_shift_is_corrected_whatever_the_mix_of_classes(mix, seed):
    world, labels = World(seed), MIXES[mix]
    embeddings = world.draw(labels)
    found = pseudo_labels(world.source, embeddings)
    assert (world.unadapted(embeddings) == labels).mean() < 0.92
    assert (found.probabilities.argmax(1) == labels).mean() > 0.97
    np.testing.assert_allclose(found.probabilities.sum(1), 1, atol=1e-4)


@pytest.mark.parametrize("wrong", [0, 0.1, 0.3, 0.6])
def test_the_estimate_follows_true_accuracy(wrong):
    world, labels = World(), MIXES["even"]
    predictions = np.where(world.random.random(400) < wrong, (labels + 1) % CLASSES, labels)
    estimate = Judge(world.source, world.draw(labels)).estimate(predictions)
    assert estimate.value == pytest.approx((predictions == labels).mean(), abs=0.03)
    assert estimate.low <= (predictions == labels).mean() <= estimate.high < estimate.low + 0.25


def own_estimate(judge):
    return judge.estimate(judge.pseudo_labels.probabilities.argmax(1))


def test_classes_that_overlap_widen_the_interval_and_promise_no_gain():
    world, labels = World(spread=7), MIXES["even"]
    judge = Judge(world.source, embeddings := world.draw(labels))
    after, estimate = judge.pseudo_labels.probabilities.argmax(1), own_estimate(judge)
    assert estimate.vague
    assert estimate.low <= (after == labels).mean() <= estimate.high
    assert judge.compare(world.unadapted(embeddings), after).kind != "better"


def test_a_wide_interval_is_shown_with_no_single_figure():
    assert str(Estimate(0.6, 0.4, 0.8)) == "40% to 80%, cannot be told without labels"
    assert str(Estimate(0.6, 0.5, 0.7)) == "60% (50% to 70%)"


def test_gains():
    world, labels = World(), MIXES["even"]
    embeddings = world.draw(labels)
    judge, before = Judge(world.source, embeddings), world.unadapted(embeddings)
    gain = judge.compare(before, labels)
    assert gain.kind == "better"
    assert gain.low <= 1 - (before == labels).mean() <= gain.high
    assert judge.compare(labels, before).kind == "harmful"
    assert judge.compare(labels, labels).kind == "negligible"


def test_frames_of_one_video_count_as_one_image():
    world, labels = World(spread=5), np.arange(80) % CLASSES
    images = world.draw(labels)
    frames = images.repeat(5, axis=0) + world.random.normal(0, 0.2, (400, WIDTH)).astype(np.float32)
    once, often = (own_estimate(Judge(world.source, embeddings)) for embeddings in (images, frames))
    assert (often.low, often.value, often.high) == pytest.approx((once.low, once.value, once.high), abs=0.01)


def test_statistics_that_learnt_from_a_target_cannot_vouch_for_more_than_its_run_did():
    world = World()
    embeddings = world.draw(MIXES["even"])
    assert own_estimate(Judge(world.source, embeddings)).low > 0.8
    estimate = own_estimate(Judge(replace(world.source, vouched=(0.3, 0.6)), embeddings))
    assert estimate.low <= 0.3 < estimate.value <= 0.601


def test_a_stated_mix_settles_what_the_images_cannot():
    """Two classes, and a shift of exactly the gap between them: all of one class looks like all of the other."""
    world = World()
    known = np.arange(200) % 2
    source, labels = ClassStatistics.of(world.draw(known, shifted=False), known), np.repeat([1, 0], [190, 10])
    world.shift = world.means[0] - world.means[1] + 0.5 * world.random.normal(size=WIDTH)
    embeddings = world.draw(labels)
    told, misled = (Judge(source, embeddings, class_mix=np.float32(mix)) for mix in ([0.05, 0.95], [1, 0]))
    assert (told.pseudo_labels.probabilities.argmax(1) == labels).mean() > 0.97
    assert (misled.pseudo_labels.probabilities.argmax(1) == labels).mean() < 0.2
    assert not told.rival_mixes


@pytest.mark.parametrize(
    ("given", "shares"),
    [
        ("even", [1, 1, 1]),
        ("ok=90,crack=8", [90, 8, 2]),
        ("OK = 90%", [90, 5, 5]),
        ("ok=3,crack=1,dent, deep=1", [3, 1, 1]),
        ({"ok": 0.5, "crack": 0.5, "dent, deep": 0}, [1, 1, 0]),
    ],
)
def test_a_class_mix_is_percentages_or_ratios(given, shares):
    assert parse_class_mix(given, ["ok", "crack", "dent, deep"]) == pytest.approx(np.divide(shares, sum(shares)))


def test_a_mix_of_the_sources_classes_is_whole_without_those_that_were_added():
    assert parse_class_mix("ok=300,crack=100", ["ok", "crack", "unknown"], 1) == pytest.approx([0.75, 0.25, 0])
    assert parse_class_mix("ok=50,unknown=20", ["ok", "crack", "unknown"], 1) == pytest.approx([0.5, 0.3, 0.2])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("", "empty"),
        ("ok", "no share"),
        ("okay=3", "the classes are"),
        ("ok=1,ok=2", "twice"),
        ("ok=-1", "0 or more"),
        ("ok=nan", "a number"),
        ("ok=0.9", "Give percentages"),
        ("ok=90,crack=20", "over 100"),
        ("ok=0,crack=0,dent=0", "share of 0"),
    ],
)
def test_a_bad_class_mix_is_refused_with_its_cause(given, message):
    with pytest.raises(InputError, match=message):
        parse_class_mix(given, ["ok", "crack", "dent"])


@pytest.mark.parametrize("kind", ["noise", "other classes"])
def test_unrelated_images_never_look_well_classified(kind):
    world = World()
    noise = world.random.normal(size=(400, WIDTH)).astype(np.float32) + world.random.normal(size=WIDTH)
    embeddings = noise if kind == "noise" else World(seed=9).draw(MIXES["even"])
    judge = Judge(world.source, embeddings)
    assert not judge.related
    assert own_estimate(judge).high < 0.5


def test_a_target_of_one_class_is_no_collapse():
    world, labels = World(), np.full(100, 3)
    judge = Judge(world.source, world.draw(labels, shifted=False))
    assert not judge.collapsed(labels)
    assert 0.6 < judge.estimate(labels).low < judge.estimate(labels).high == 1


@pytest.mark.parametrize("count", [1, 2, 5, 50])
def test_identical_images_give_a_finite_estimate(count):
    world = World()
    estimate = Judge(world.source, world.draw(np.array([1])).repeat(count, 0)).estimate(np.ones(count, int))
    assert 0 <= estimate.low <= estimate.value <= estimate.high <= 1


def test_a_collapsed_model_ranks_last_although_it_is_the_smoothest_and_close_ones_tie():
    world, labels = World(), MIXES["even"]
    embeddings = world.draw(labels)

    def scored(name, predictions, lsd, order=range(400)):
        lsds, probabilities = lsd * np.linspace(0.5, 1.5, 400), np.eye(CLASSES)[predictions]
        outputs = rows(Outputs(probabilities=probabilities, lsd=lsds, embedding=embeddings, confidence=np.ones(400)))
        records = (Record(str(row), None, row.to_bytes(2), outputs=outputs[row]) for row in order)
        return score_records(name, records, list("abcdefgh"), world.source)

    good, poor = scored("good", labels, 0.5), scored("poor", np.where(labels == 1, 2, labels), 0.3)
    scores = ranked([scored("flat", 0 * labels, 0.01), poor, good])
    assert [(score.model, score.collapsed) for score in scores] == [("good", False), ("poor", False), ("flat", True)]
    assert [(score.rank, score.tied_with) for score in scores] == [(1, []), (2, []), (3, [])]
    close = scored("close", np.where(np.arange(400) < 4, 7, labels), 0.1)
    assert [(score.rank, score.tied_with) for score in ranked([close, good])] == [(1, ["close"]), (1, ["good"])]
    assert good.score.lsd == pytest.approx(0.5)
    assert [image.file for image in good.score.least_smooth] == [str(row) for row in range(399, 389, -1)]
    assert scored("good", labels, 0.5, range(399, -1, -1)).score.estimated_accuracy == good.score.estimated_accuracy


def test_neighbours_match_a_full_search_without_its_memory():
    values = np.random.default_rng(0).normal(size=(4000, 6)).astype(np.float32)
    tracemalloc.start()
    found = Neighbours.of(values, 4)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    distances = cdist(*[values - values.mean(0)] * 2, "cosine")
    np.testing.assert_allclose(1 - found.cosines, np.sort(distances, axis=1)[:, 1:5], atol=1e-5)
    np.testing.assert_allclose(np.take_along_axis(distances, found.index, 1), 1 - found.cosines, atol=1e-5)
    assert peak < 4000 * 4000 * 4


def test_statistics_are_stored_exactly():
    stored = ClassStatistics.from_bytes((source := World().source).to_bytes())
    assert np.array_equal(stored.means, source.means)
    assert np.array_equal(stored.covariance, source.covariance)


@pytest.mark.parametrize("seed", [1, 2])
def test_under_a_trained_backbone_a_rare_class_does_not_take_over_part_of_a_common_one(seed):
    world, labels = World(seed), np.repeat(np.arange(CLASSES), [4, 4, 4, 240, 4, 4, 4, 4])
    embeddings = world.draw(labels, shifted=False)
    # A quarter of the common class is of a kind that leans towards the first.
    embeddings[12:72] += (0.42 * (world.means[0] - world.means[3]) + World(9).means[0] / 4).astype(np.float32)
    found = pseudo_labels(replace(world.source, specialised=True), embeddings)
    assert (found.probabilities.argmax(1) == labels).mean() > 0.95
