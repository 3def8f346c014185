"""Finding unknown images among embeddings that are drawn about known directions."""

import numpy as np
import pytest

from uda.infer.label_free.statistics import ClassStatistics, unit
from uda.infer.open_set.finding import find_unknown, suspected_share
from uda.infer.open_set.groups import groups

WIDTH, CLASSES = 96, 5
KINDS = unit(np.random.default_rng(0).normal(size=(12, WIDTH)))
SHIFT, LOOK = KINDS[-1], KINDS[-2]


def draw(counts, seed, *, shift=0.0, look=0.0):
    """`counts` images of each kind. The first few kinds are the classes. A shared `look` makes all of them alike."""
    labels = np.repeat(np.arange(len(counts)), counts)
    noise = np.random.default_rng(seed).normal(0, 0.6 / WIDTH**0.5, (len(labels), WIDTH))
    return (KINDS[labels] + shift * SHIFT + look * LOOK + noise).astype(np.float32), labels


def source(look=0.0):
    return ClassStatistics.of(*draw([40] * CLASSES, 1, look=look))


@pytest.mark.parametrize("look", [0, 3])
@pytest.mark.parametrize(
    "counts",
    [[30] * 8, [30, 30, 30, 0, 0, 30, 30, 30], [300, 12, 12, 12, 12, 25], [30] * 5, [300, 12, 12, 12, 12]],
    ids=["open", "source-only classes too", "one class dominant", "closed", "closed and dominant"],
)
def test_kinds_that_the_source_lacks_are_found_and_no_others(counts, look):
    embeddings, labels = draw(counts, 2, shift=0.7, look=look)
    assert ((find_unknown(source(look), embeddings).goals > 0.5) == (labels >= CLASSES)).mean() > 0.98


def test_classes_that_the_target_lacks_are_absent():
    found = find_unknown(source(), draw([30, 30, 30, 0, 0, 30, 30], 2, shift=0.7)[0])
    assert (found.presence > 0.5).tolist() == [True, True, True, False, False]


def test_things_from_another_world_are_found_among_classes_that_are_alike():
    embeddings, _ = draw([200, 10, 10, 10, 10], 2, shift=0.7, look=3)
    strays = np.random.default_rng(3).normal(size=(15, WIDTH))
    found = find_unknown(source(3), np.concatenate([embeddings, strays])).goals > 0.5
    assert found[-15:].mean() > 0.8
    assert not found[:-15].any()


def test_a_model_with_no_statistics_goes_by_the_images_that_it_is_sure_of():
    embeddings, labels = draw([40] * 7, 2, shift=0.7)
    powers = np.exp(6 * embeddings @ KINDS[:CLASSES].T)
    found = find_unknown(None, embeddings, powers / powers.sum(axis=1, keepdims=True)).goals > 0.5
    assert (found == (labels >= CLASSES)).mean() > 0.95


def test_order_and_length_of_the_embeddings_do_not_matter():
    embeddings, _ = draw([20] * 7, 2, shift=0.7)
    again = find_unknown(source(), 50 * embeddings[::-1]).goals[::-1]
    np.testing.assert_allclose(again, find_unknown(source(), embeddings).goals, atol=1e-3)


@pytest.mark.parametrize("rows", [[0], [0, 1], [0, 0, 0, 0], [0, 1, 2, 3, 4]])
def test_a_handful_of_known_images_are_not_unknown(rows):
    embeddings, _ = draw([1] * CLASSES, 2)
    assert (find_unknown(source(), embeddings[rows]).goals < 0.5).all()


def test_the_flag_is_suggested_only_for_a_good_part():
    def share(counts):
        return suspected_share(source(), draw(counts, 2, shift=0.7)[0])

    assert share([30] * 8) == pytest.approx(3 / 8, abs=0.02)
    assert share([30] * 5) == share([60] * 5 + [10]) == 0


def test_groups_are_the_kinds_largest_first():
    embeddings, labels = draw([10, 30, 20], 2)
    assert [set(labels[rows]) for rows in groups(embeddings, 12)] == [{1}, {2}, {0}]
    assert len(groups(embeddings, 2)) == 2
    assert [len(rows) for rows in groups(embeddings[[0] * 20], 12)] == [20]
    assert [rows.tolist() for rows in groups(embeddings[:1], 12)] == [[0]]
