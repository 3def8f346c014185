import copy
import random
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from torch import nn

from uda.adapt.data import survey as surveying
from uda.adapt.report import readings, thumbnails
from uda.adapt.report.run import write_run_report
from uda.adapt.report.sections import principal_plane
from uda.images import ImageSet, Sample
from uda.infer import Estimate
from uda.infer.stream import content_digest
from uda.progress import SILENT


def drawn(arguments):
    write_run_report(Path("report.html"), **arguments)
    return Path("report.html").read_text(encoding="utf-8")


def words(page):
    return re.sub("<[^>]*>", "", page.split("<main>")[1])


def test_the_figures_match_a_plain_calculation(scene):
    arguments = scene()
    page, target = drawn(arguments), arguments["target"]
    with torch.no_grad():
        before, after = (arguments[model](target.features.values()).softmax(dim=1) for model in ("before", "after"))
    assert "Before adapting70%" in words(page) and "accuracy90%" in words(page) and "1.500 → 0.250" in words(page)
    for chances in (before, after):
        product = chances.T @ chances / 30
        assert f"diagonal mass {product.trace():.1%}, off-diagonal {product.sum() - product.trace():.1%}" in page
        assert f"cat → dog: {product[0, 1]:.2%}" in page
    first, second = before.argmax(dim=1), after.argmax(dim=1)
    assert f"dog{(first == 1).float().mean():.1%} → {(second == 1).float().mean():.1%}" in words(page)
    assert f"class of {(first != second).sum()} of 30 target images" in page

    changed = [f"image-t{row}.png" for row in target.features.rows[first != second].tolist()]
    assert changed
    assert re.findall('alt="(.*?)"', page.split("Predictions that changed")[1]) == changed[:8]
    with torch.no_grad():
        head = arguments["after"].head
        features = head.extract(target.features.values())
        lsd = sum(-(after * head.classifier(features + 0.5 * d).log_softmax(dim=1)).sum(dim=1) for d in head.directions)
    roughest = re.search('alt="(.*?)"', page.split("The least smooth")[1])[1]
    assert roughest == f"image-t{target.features.rows[lsd.argmax()]}.png"


@pytest.mark.parametrize(
    ("result", "headline"),
    [
        ({"collapsed": True}, "Collapsed"),
        ({"verdict": "unchanged", "shipped": "source-only"}, "Unchanged"),
        ({"verdict": "unclear"}, "Unclear"),
    ],
)
def test_the_headline_says_what_happened(scene, result, headline):
    page = drawn(scene(**result))
    assert f"<h1>{headline}" in page
    assert "It is so." in page
    assert ("Predictions that changed" in page) == (result.get("shipped") != "source-only")


def test_a_wide_interval_is_shown_with_no_single_figure_and_with_the_advice(scene):
    page = words(drawn(scene(estimated_accuracy=Estimate(0.77, 0.3, 0.9), advice=["Run uda label."])))
    opening = page.split("Does each class")[0]
    assert "30% to 90%It cannot be told without labels" in opening and "Run uda label." in opening
    assert "77%" not in opening


def test_a_run_with_no_target(scene):
    page = drawn(scene(verdict=None, estimated_accuracy=None, shipped="source-only") | {"target": None, "before": None})
    assert "<h1>Trained on the source" in page
    assert page.count("<circle") == 31 + 1  # and the end of the curve
    assert "Self-correlation" not in page


@pytest.mark.parametrize("images", [1, 30])
def test_a_run_with_no_source_and_no_history(scene, images):
    arguments = scene(images=images) | {"source": None, "history": {}}
    record = arguments["record"]
    arguments["record"] = replace(record, inputs=replace(record.inputs, source=[], model="theirs"))
    page = drawn(arguments)
    assert "Before: the model that it started from" in page
    assert page.count("<circle") == (60 if images > 1 else 0)


def test_drawing_changes_nothing_and_repeats(scene):
    class Noisy(nn.Module):
        def forward(self, values):
            return values + 0 * torch.rand(())

    arguments = scene(stages=lambda: [nn.BatchNorm1d(12), nn.Dropout(), Noisy()])
    weights = copy.deepcopy(arguments["after"].train().state_dict())

    def generators():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()

    states, page = generators(), drawn(arguments)
    assert generators() == states
    assert arguments["after"].training
    torch.testing.assert_close(arguments["after"].state_dict(), weights, rtol=0, atol=0)
    torch.manual_seed(1)
    assert drawn(arguments) == page


def test_a_costly_backbone_sees_few_images(scene, monkeypatch):
    arguments, seen = scene(stages=lambda: [nn.Linear(12, 1000), nn.Linear(1000, 12)]), []
    for model in ("before", "after"):
        arguments[model].stages.register_forward_hook(lambda _, inputs, output: seen.append(len(output)))
    monkeypatch.setattr(readings, "BACKBONE_WORK", 13 * 2 * (2 * 12 * 1000))
    assert "3 target images" in drawn(arguments)
    assert seen == [1, 3, 3, 3, 3]  # the first finds the cost
    seen.clear()
    page = drawn(
        arguments | {"embeddings": {"before": torch.randn(30, 12).numpy(), "after": torch.randn(30, 12).numpy()}}
    )
    assert "6 source images and 30 target images" in page
    assert seen == [1, 6, 6]


def test_a_gallery_stops_decoding_at_its_budget(scene, monkeypatch):
    monkeypatch.setattr(thumbnails, "GALLERY_PIXELS", 3 * 16 * 16)
    page = drawn(scene() | {"before": None}).split("The least smooth")[1]
    assert (page.count("<img"), page.count("too large to preview")) == (3, 5)


def test_a_file_that_changed_is_not_shown_as_the_one_that_was_judged(scene):
    arguments = scene()
    kept = arguments["source"].survey.kept
    first, second = sorted(kept)[:2]
    kept[first], kept[second] = kept[second], replace(kept[second], content="gone.png")
    assert drawn(arguments).count("changed during the run") == 2


def test_the_survey_keeps_the_smallest_hashes_that_fit_in_any_order(monkeypatch):
    monkeypatch.setattr(surveying, "KEPT_BYTES", 1000)
    contents = [bytes([number]) * (1 + number * 37 % 200) for number in range(200)]
    ordered = sorted(contents, key=content_digest)
    fitting = ordered[: np.searchsorted(np.cumsum(list(map(len, ordered))), 1000, side="right")]
    for order in (contents, contents[::-1], ordered * 2):
        samples = [Sample("name", None, lambda content=content: content) for content in order]
        kept = surveying.survey(ImageSet(samples.__iter__, None, []), "it", SILENT).kept
        assert [kept[digest].content for digest in sorted(kept)] == fitting


def test_the_map_shows_the_first_two_principal_components():
    digits = load_digits().data[:300]
    np.testing.assert_allclose(np.abs(principal_plane(digits)), np.abs(PCA(2).fit_transform(digits)), atol=1e-6)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("features", [np.ones((20, 4)), np.eye(2).repeat(10, axis=0), np.arange(12.0)[:, None]])
def test_the_map_takes_repeated_and_flat_features(features):
    points = principal_plane(features)
    assert points.shape == (len(features), 2) and np.isfinite(points).all()


def test_each_class_shows_its_source_images_beside_typical_and_doubtful_target_images(scene):
    arguments = scene(images=90)
    features = arguments["target"].features
    with torch.no_grad():
        sureness, predicted = arguments["after"](features.values()).softmax(dim=1).max(dim=1)
    rows = drawn(arguments).split("Does each class look right?")[1].split("</section>")[0].split("<h3>")[1:]
    assert len(rows) == 3
    label = int(predicted.mode().values)  # the largest comes first
    source, typical, doubtful = (
        [int(number) for number in re.findall(r'alt="image-.(\d+)', strip)] for strip in rows[0].split("Target, ")
    )
    members = features.rows[predicted == label][sureness[predicted == label].argsort()].tolist()
    assert [number % 3 for number in source] == [label] * 3
    assert doubtful == members[:3]
    assert len(typical) == 3 and set(typical) <= set(members[len(members) // 2 :])
    # A run's labelled images come first, and show nothing of what the model makes of the rest.
    assert not set(typical) & set(features.rows[:15].tolist())
