"""The reference labels and the judge, on Gaussian classes whose truth is known."""

import tracemalloc

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from uda.infer.label_free.estimate import Judge
from uda.infer.label_free.neighbours import Neighbours
from uda.infer.label_free.pseudo_labels import reference
from uda.infer.label_free.scores import ranked, score_records
from uda.infer.label_free.statistics import ClassStatistics, unit
from uda.infer.outputs import Outputs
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
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("mix", MIXES)
def test_the_shift_is_corrected_whatever_the_mix_of_classes(mix, seed):
    world, labels = World(seed), MIXES[mix]
    embeddings = world.draw(labels)
    found = reference(world.source, embeddings)
    assert (world.unadapted(embeddings) == labels).mean() < 0.9
    assert (found.probabilities.argmax(1) == labels).mean() > 0.97
    assert found.evenness == {"even": 1, "partial": 0}.get(mix, found.evenness)
    np.testing.assert_allclose(found.probabilities.sum(1), 1, atol=1e-4)


@pytest.mark.parametrize("wrong", [0, 0.1, 0.3, 0.6])
def test_the_estimate_follows_true_accuracy(wrong):
    world, labels = World(), MIXES["even"]
    predictions = np.where(world.random.random(400) < wrong, (labels + 1) % CLASSES, labels)
    estimate = Judge(world.source, world.draw(labels)).estimate(predictions)
    assert estimate.value == pytest.approx((predictions == labels).mean(), abs=0.03)
    assert estimate.low <= (predictions == labels).mean() <= estimate.high < estimate.low + 0.25


def test_classes_that_overlap_lower_the_estimate_even_of_the_reference_itself():
    world, labels = World(spread=6), MIXES["even"]
    judge = Judge(world.source, world.draw(labels))
    assert judge.estimate(judge.reference.probabilities.argmax(1)).value < 0.85


def test_verdicts():
    world, labels = World(), MIXES["even"]
    embeddings = world.draw(labels)
    judge, before = Judge(world.source, embeddings), world.unadapted(embeddings)
    assert judge.verdict(before, labels) == "improved"
    assert judge.verdict(labels, before) == "unclear"
    assert judge.verdict(labels, labels) == "unchanged"


@pytest.mark.parametrize("kind", ["noise", "other classes"])
def test_unrelated_images_never_look_well_classified(kind):
    world = World()
    noise = world.random.normal(size=(400, WIDTH)).astype(np.float32) + world.random.normal(size=WIDTH)
    embeddings = noise if kind == "noise" else World(seed=9).draw(MIXES["even"])
    judge = Judge(world.source, embeddings)
    best = judge.reference.probabilities.argmax(1)
    assert judge.estimate(best).high < 0.6
    assert judge.verdict(world.unadapted(embeddings), best) == "unclear"


def test_a_target_of_one_class_is_no_collapse():
    world, labels = World(), np.full(100, 3)
    judge = Judge(world.source, world.draw(labels, shifted=False))
    assert not judge.collapsed(labels)
    assert judge.estimate(labels).value > 0.9


@pytest.mark.parametrize("count", [1, 2, 5, 50])
def test_identical_images_give_a_finite_estimate(count):
    world = World()
    estimate = Judge(world.source, world.draw(np.array([1])).repeat(count, 0)).estimate(np.ones(count, int))
    assert 0 <= estimate.low <= estimate.value <= estimate.high <= 1


def test_a_collapsed_model_ranks_last_although_it_is_the_smoothest():
    world, labels = World(), MIXES["even"]
    embeddings = world.draw(labels)

    def scored(name, predictions, lsd, order=range(400)):
        outputs = np.eye(CLASSES)[predictions], lsd * np.linspace(0.5, 1.5, 400), embeddings
        records = (
            Record(str(row), None, row.to_bytes(2), outputs=Outputs(*(o[row] for o in outputs))) for row in order
        )
        return score_records(name, records, list("abcdefgh"), world.source)

    good, poor = scored("good", labels, 0.5), scored("poor", np.where(labels == 1, 2, labels), 0.3)
    scores = ranked([scored("flat", 0 * labels, 0.01), poor, good])
    assert [(score.model, score.collapsed) for score in scores] == [("good", False), ("poor", False), ("flat", True)]
    assert good.lsd == pytest.approx(0.5)
    assert [image.file for image in good.least_smooth] == [str(row) for row in range(399, 389, -1)]
    assert scored("good", labels, 0.5, range(399, -1, -1)).estimated_accuracy == good.estimated_accuracy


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
