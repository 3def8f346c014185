"""A fitted confidence, on drawn embeddings whose chances of being right are known."""

import numpy as np
import pytest
import torch
from scipy.special import expit
from scipy.stats import spearmanr

from uda.adapt.training.calibration import Seen, fit_confidence
from uda.infer.label_free.statistics import unit
from uda.models.confidence import Confidence

WIDTH = 48
KINDS = np.random.default_rng(0).normal(size=(6, WIDTH))


def seen(kinds, count, seed, *, right=None, classes=2):
    random = np.random.default_rng(seed)
    embeddings = KINDS[random.choice(kinds, count)] + random.normal(0, 0.3, (count, WIDTH))
    logits = random.normal(0, 2, (count, classes))
    ahead = np.diff(np.sort(logits)[:, -2:])[:, 0]
    chances = expit(0.8 * ahead - 1) if right is None else np.full(count, right)
    return Seen(embeddings.astype(np.float32), logits.astype(np.float32), chances)


def of(confidence, images):
    return confidence(torch.from_numpy(images.embeddings), torch.from_numpy(images.logits)).numpy()


def test_it_learns_the_targets_chances_from_what_was_right():
    target, new = seen([1, 2], 2000, 1), seen([1, 2], 500, 2)
    outcomes = np.random.default_rng(3).random(2000) < target.right
    confidence = fit_confidence(seen([0], 200, 4, right=1), target._replace(right=outcomes))
    assert np.abs(of(confidence, new) - new.right).mean() < 0.04


@pytest.mark.parametrize("right", [0.3, 0.6, 0.95])
def test_one_estimate_for_all_sets_the_mean_and_leaves_the_images_ranked(right):
    target = seen([1], 500, 1, right=right)
    target = target._replace(logits=np.abs(target.logits) / 4 + np.array([3, 0], np.float32))
    found = of(fit_confidence(None, target), target)
    assert found.mean() == pytest.approx(right, abs=0.03)
    assert spearmanr(found, target.logits[:, 0] - target.logits[:, 1]).statistic > 0.7


def test_a_tie_is_no_better_than_even_odds_though_every_source_image_was_right():
    source = seen([0], 300, 1, right=1)
    assert of(fit_confidence(source, None), source._replace(logits=0 * source.logits)).max() <= 0.5


def test_only_images_like_one_of_the_sides_are_trusted():
    confidence = fit_confidence(seen([0], 200, 1, right=1), seen([1, 2], 200, 2, right=1))
    assert (of(confidence, seen([0, 1, 2], 300, 3)) > 0.5).mean() > 0.95
    assert of(confidence, seen([3, 4, 5], 300, 3)).max() < 0.01


def test_an_empty_frame_in_the_midst_of_a_class_is_not_trusted_unless_the_run_saw_many():
    target = seen([0, 1], 400, 1, right=1)
    target.embeddings[:, 0] = 0
    empty = seen([0], 40, 2)
    empty = empty._replace(embeddings=(KINDS[0] + (empty.embeddings - KINDS[0]) / 5).astype(np.float32))
    empty.embeddings[:, 0] = 1
    assert of(fit_confidence(None, target), empty).min() > 0.5
    confidence = fit_confidence(None, target, empty.embeddings[:20])
    assert of(confidence, empty)[20:].max() < 0.05
    assert (of(confidence, target) > 0.5).mean() > 0.95
    target.embeddings[:20] = empty.embeddings[20:]
    assert of(fit_confidence(None, target, empty.embeddings[:20]), empty).min() > 0.5


def test_the_answer_unknown_has_its_own_chances_and_is_not_lowered_for_a_strange_image():
    target, strange = seen([0], 600, 1, classes=3), seen([4], 100, 2, classes=3)
    target = target._replace(right=np.where(target.logits.argmax(axis=1) == 2, 0.6, 0.9))
    found, unknown = of(fit_confidence(None, target, unknown=True), strange), strange.logits.argmax(axis=1) == 2
    assert found[unknown].mean() == pytest.approx(0.6, abs=0.05)
    assert found[~unknown].max() < 0.01


@pytest.mark.parametrize("count", [1, 3, 8, 40])
def test_a_few_images_are_trusted_and_none_is_stored_even_as_copies(count):
    target = Seen(*(np.repeat(part, 10, axis=0) for part in seen([0, 1, 2], count, 1, right=1)))
    confidence = fit_confidence(None, target)
    assert np.median(of(confidence, target)) > 0.5
    assert (unit(target.embeddings) @ confidence.prototypes.numpy().T).max() < 0.995


def test_it_is_small_and_loads_into_a_new_one():
    assert sum(buffer.nbytes for buffer in Confidence(2048).buffers()) < 1.1e6
    target, fresh = seen([0], 100, 1), Confidence(WIDTH)
    fitted = fit_confidence(None, target)
    fresh.load_state_dict(fitted.state_dict())
    np.testing.assert_array_equal(of(fresh, target), of(fitted, target))
