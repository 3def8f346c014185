"""The reports in headless Chromium."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from uda.adapt.report.charts import picture
from uda.adapt.report.evaluation import write_evaluation_report
from uda.adapt.report.run import write_run_report
from uda.images import ImageSet, Resize, Sample
from uda.infer.metrics.evaluation import evaluate_pairs
from uda.infer.metrics.paired import BeforeAndAfter
from uda.infer.outputs import Outputs
from uda.infer.stream import Record

MARKUP = '"><img src=x onerror=alert(1)><b id=intruder>&amp;'
HOSTILE = f"{MARKUP}\udcff\u202e\n{'W' * 150}"
SHOWN = rf"{MARKUP}\xff\u202e\n{'W' * 150}"


@pytest.fixture
def show(browser):
    """Open a report on a narrow screen, and check what must hold for every report."""
    page, complaints, requests = browser.new_page(viewport={"width": 360, "height": 700}), [], []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", complaints.append)
    page.on("request", lambda request: requests.append(request.url))

    def opened(path):
        page.goto(address := Path(path).absolute().as_uri())
        assert complaints == []
        assert [url for url in requests if not url.startswith("data:")] == [address]
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert page.locator("#intruder, script").count() == 0
        return page

    yield opened
    page.close()


def test_a_real_run_has_every_part_in_light_and_dark(show, finished):
    page, result = show(finished.run / "report.html"), finished.result
    assert page.inner_text("h1").lower().startswith(result.verdict)
    assert f"{result.estimated_accuracy.low:.0%}" in page.inner_text(".tiles")
    assert f"{result.lsd:.3f}" in page.inner_text(".tiles")
    assert "holds thumbnails" in page.inner_text("main")
    assert page.inner_text("pre").startswith("uda adapt")
    for part in (
        ".gallery img",
        ".curve polyline",
        ".scatter .source",
        ".scatter .target",
        ".bars rect",
        ".matrix .s9",
    ):
        assert page.locator(part).first.is_visible(), part

    def brightness(scheme, part):
        page.emulate_media(color_scheme=scheme)
        return np.mean(
            [int(value) for value in page.evaluate(f"getComputedStyle(document.body).{part}")[4:-1].split(",")]
        )

    assert brightness("light", "color") < 60 < 200 < brightness("light", "backgroundColor")
    assert brightness("dark", "backgroundColor") < 60 < 200 < brightness("dark", "color")


@pytest.mark.parametrize("classes", [3, 60])
def test_hostile_names_in_a_run_stay_text(show, scene, classes):
    write_run_report(Path("report.html"), **scene([f"{HOSTILE}{number}" for number in range(classes)], HOSTILE))
    page = show("report.html")
    for part in (
        ".subject",
        "h3",
        ".gallery span",
        ".gallery small:last-child",
        ".bars span",
        ".matrix span",
        ".list td",
        "pre",
    ):
        assert SHOWN in page.locator(part).first.text_content(), part
    assert page.locator(".gallery img").first.get_attribute("alt").startswith(SHOWN)


def test_hostile_names_in_an_evaluation_stay_text(show, patterns):
    classes, files = [f"{HOSTILE}{number}" for number in range(60)], sorted(patterns.source.glob("*/*"))
    samples = [Sample(f"{HOSTILE}{place}", None, str(file)) for place, file in enumerate(files)]
    pairs = [(Record(HOSTILE, classes[0], error="empty file"), None)]
    for place, (name, sample) in enumerate(zip(classes, samples, strict=True)):
        outputs = Outputs(probabilities=np.eye(60)[place // 2 * 2], lsd=0, embedding=None, confidence=place / 60)
        pairs.append((Record(sample.name, name, outputs=outputs), BeforeAndAfter(0, place // 2 * 2)))
    images = ImageSet(samples.__iter__, 60, [HOSTILE])
    write_evaluation_report(Path("report.html"), evaluate_pairs(HOSTILE, pairs, classes), images, Resize(32))
    page = show("report.html")
    assert page.inner_text("h1") == "Accuracy 50.0% on 60 images"
    assert "fixed 29 and broke 0" in page.inner_text(".finding")
    assert page.locator(".matrix tr").count() == 41
    for part in (".subject", ".figures td", ".matrix span", ".gallery", ".list td"):
        assert SHOWN in page.locator(part).last.evaluate("part => part.closest('section, header').textContent"), part
    pair = page.locator("figure:has(.gallery)").nth(1)
    assert pair.locator("figcaption").first.text_content() == f"{SHOWN}3 taken for {SHOWN}2: 1 image"
    assert pair.locator("img").get_attribute("src") in picture(np.asarray(Image.open(files[3])), "")


def test_the_policy_would_stop_markup_that_got_in(browser, scene):
    write_run_report(path := Path("report.html").absolute(), **scene())
    Path("beside.svg").write_text('<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9"/>')
    extra = '<script>document.title = "ran"</script><img id="intruder" src="beside.svg">'
    path.write_text(path.read_text(encoding="utf-8").replace("<main>", "<main>" + extra), encoding="utf-8")
    page = browser.new_page()
    page.goto(path.as_uri())
    assert page.title().startswith("uda: Improved")
    assert page.evaluate("intruder.naturalWidth") == 0
