"""The Gaussian process and the picking, on clouds of points whose classes are known."""

import tracemalloc

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import softmax

from uda.infer.few_labels.kernel import kernel_features
from uda.infer.few_labels.picking import informative
from uda.infer.few_labels.posterior import NOISE, Prior, posterior

NOTHING = np.zeros(0, int)


def clouds(sizes, seed=0, spread=1.0, width=32):
    random, truth = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    return 3 + random.normal(size=(len(sizes), width))[truth] + spread * random.normal(size=(len(truth), width)), truth


def sure_of(labels, classes):
    return 0.9 * np.eye(classes)[labels] + 0.1 / classes


def taught(prior, truth, rounds, size=5):
    known = prior.given(NOTHING, NOTHING)
    for _ in range(rounds):
        rows = np.r_[known.rows, informative(known, known.unlabelled, size)]
        known = prior.given(rows, truth[rows])
    return known


def accuracy(known, truth):
    return (known.probabilities.argmax(axis=1) == truth)[known.unlabelled].mean()


def test_what_is_left_unknown_is_the_textbook_covariance():
    points, truth = clouds([20, 20])
    rows, (features, _) = np.array([0, 5, 30]), kernel_features(points, [], None)
    kernel, known = features @ features.T, posterior(points, [], rows, truth[rows], 2)
    expected = kernel - kernel[:, rows] @ np.linalg.solve(kernel[rows][:, rows] + NOISE * np.eye(3), kernel[rows])
    assert known.features @ known.features.T - known.explained @ known.explained.T == pytest.approx(expected, abs=1e-4)


def test_a_few_labels_rename_groups_that_the_prior_is_sure_of_and_wrong_about():
    points, truth = clouds([60, 60, 60])
    swapped = np.array([1, 0, 2])[truth]
    known = taught(Prior(points, [sure_of(swapped, 3)], 3), truth, 2)
    assert accuracy(known, truth) > 0.97
    after = known.probabilities.argmax(axis=1)
    assert [known.compare(*pair).kind for pair in [(swapped, after), (after, swapped), (after, after)]] == [
        *("better", "harmful", "negligible")
    ]
    assert known.estimate(swapped).low < 1 / 3 < known.estimate(swapped).high < known.estimate(after).low


def test_the_labels_find_the_prior_that_is_right_where_nearness_says_nothing():
    random = np.random.default_rng(0)
    truth, other = random.integers(4, size=(2, 200))
    priors = [sure_of(other, 4), sure_of(truth, 4), sure_of((truth + 1) % 4, 4)]
    assert accuracy(posterior(random.normal(size=(200, 32)), priors, np.arange(12), truth[:12], 4), truth) > 0.97


def test_a_class_that_no_prior_has_is_found_and_learnt_though_rare():
    points, truth = clouds([170, 20, 10])
    known = taught(Prior(points, [sure_of(truth % 2, 2)], 3), truth, 3)
    assert (known.probabilities.argmax(axis=1)[truth == 2] == 2).mean() >= 0.9


def test_a_slip_spreads_little_and_is_pointed_out():
    points, truth = clouds([60, 60, 60])
    rows = np.arange(0, 180, 9)
    labels = np.r_[1, truth[rows[1:]]]
    known = posterior(points, [sure_of(truth, 3)], rows, labels, 3)
    assert accuracy(known, truth) > 0.98
    assert known.doubted.tolist() == [0]
    assert not len(posterior(points, [sure_of(truth, 3)], rows, truth[rows], 3).doubted)


def test_the_interval_holds_for_the_unlabelled_images_and_narrows_with_labels():
    inside, widths = [], []
    for seed in range(10):
        points, truth = clouds([100, 60, 40], seed, spread=2.5)
        centres = np.array([points[truth == label].mean(axis=0) for label in range(3)])
        rough = centres + np.random.default_rng(seed).normal(size=centres.shape)
        prior = Prior(points, [softmax(-cdist(points, rough, "sqeuclidean") / 20, axis=1)], 3)
        for known in (taught(prior, truth, 2), taught(prior, truth, 4, 10)):
            estimate = known.estimate(known.probabilities.argmax(axis=1))
            inside.append(estimate.low <= accuracy(known, truth) <= estimate.high)
            widths.append(estimate.high - estimate.low)
    assert np.mean(inside) >= 0.8
    assert np.mean(widths[1::2]) < 0.6 * np.mean(widths[::2]) < 0.3


def test_the_first_picks_cover_every_group_and_never_repeat_a_scene():
    points, truth = clouds([30, 8, 8, 8])
    frames = points.repeat(5, axis=0) + np.random.default_rng(1).normal(0, 0.03, (5 * len(points), 32))
    known = Prior(frames, [], 4).given(NOTHING, NOTHING)
    picked = informative(known, known.unlabelled, 10)
    assert set(truth[picked // 5]) == {0, 1, 2, 3}
    assert len(set(picked // 5)) == 10
    others = informative(known, np.setdiff1d(known.unlabelled, picked), 10, asked=picked)
    assert set(others // 5).isdisjoint(picked // 5)


@pytest.mark.parametrize("points", [np.ones((1, 8)), np.eye(2, 8), np.ones((30, 8)), np.zeros((30, 8))], ids=len)
def test_images_that_are_few_or_all_alike_give_finite_answers(points):
    known = posterior(points, [], np.array([0]), np.array([1]), 2)
    assert (known.probabilities.argmax(axis=1)[0], np.isfinite(known.chances).all()) == (1, True)
    estimate = known.estimate(np.ones(len(points), int))
    assert 0 <= estimate.low <= estimate.value <= estimate.high <= 1
    assert len(informative(known, known.unlabelled, 50)) == len(points) - 1


def test_many_images_and_labels_need_no_matrix_of_all_pairs():
    points, truth = clouds([300] * 40, width=24, spread=0.7)
    rows = np.arange(0, len(truth), 10)
    tracemalloc.start()
    known = posterior(points, [], rows, truth[rows], 40)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert accuracy(known, truth) > 0.97
    assert peak < 0.6 * 4 * len(truth) ** 2
