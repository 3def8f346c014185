"""`uda label` in headless Chromium, by keyboard alone, on a phone's screen."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

from uda.adapt.storage.record import open_run

KEYS = {"across": "1", "down": "2", "rings": "3"}
MARKUP = '"><img src=x onerror=alert(1)><b id=intruder>' + "W" * 80


@pytest.fixture
def page(browser):
    page, complaints = browser.new_page(viewport={"width": 360, "height": 640}), []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", complaints.append)
    yield page
    page.close()
    assert not complaints


def shown(page):
    return page.locator("#image[src]").get_attribute("src").removeprefix("large/")


def press(page, key):
    """Waits for the next image, or the next screen."""
    before = shown(page)
    page.keyboard.press(key)
    expect(page.locator(f"#asking:visible #image[src='large/{before}']")).to_have_count(0)
    return before


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_from_the_command_to_the_taught_run(page, finished, truth, saved):
    run = shutil.copytree(finished.run, "run")
    words = [Path(sys.executable).with_name("uda"), "label", "--model", run, "--count", "6", "--no-browser", "--json"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            page.goto(next(line.split()[-1] for line in process.stderr if line.startswith("Label at ")))
            skipped, slip = press(page, "s"), press(page, "n")
            assert [name for _, name in saved()] == ["unknown"]
            press(page, "u")
            assert (shown(page), saved()) == (slip, [])
            for button in page.locator("#asking button").all():
                expect(button).to_be_in_viewport(ratio=1)
            assert page.locator("#classes img").evaluate_all("all => all.map(one => one.naturalWidth)") == [32] * 3
            answered = [press(page, KEYS[truth[shown(page)]]) for _ in range(6)]
            assert skipped not in answered and {truth[image] for image in answered} == set(KEYS)
            expect(page.locator("#answers img")).to_have_count(6)
            page.keyboard.press("Enter")
            expect(page.locator("#verdict")).to_contain_text("with 6 labels", timeout=300_000)
            output, errors = process.communicate(timeout=60)
        finally:
            process.kill()
    result = json.loads(output)
    assert (process.returncode, result["labels"], "Traceback" in errors) == (0, 6, False)
    assert open_run(result["run"]).record.taught == {image: truth[image] for image in answered}
    expect(page.locator("#tiles")).to_contain_text(f"{sum(move['count'] for move in result['moves'])}of 45 target")
    assert fits(page)


def test_many_classes_are_searched_and_their_names_stay_text(page, serve, saved):
    page.goto(serve(added=[MARKUP, *(f"unused {number}" for number in range(100))]).address)
    expect(page.locator("#search")).to_be_focused()
    page.keyboard.press("Enter")  # with nothing typed it must choose nothing
    for typed in ("RIN", "intruder", "unused 1"):
        page.keyboard.type(typed)
        assert fits(page)
        press(page, "Enter")
    page.keyboard.type("unused 2")
    for _ in range(2):
        page.keyboard.press("ArrowDown")
    for key in ("Enter", "ArrowRight", "?"):
        press(page, key)
    assert [name for _, name in saved()] == ["rings", MARKUP, "unused 1", "unused 20", "unknown"]
    press(page, "!")
    expect(page.locator("#answers")).to_contain_text(MARKUP)
    assert fits(page) and not page.locator("#intruder").count()


def test_a_held_key_answers_once_and_any_answer_can_be_taken_back(page, serve, saved):
    page.goto(serve(count=3).address)
    first = shown(page)
    page.keyboard.down("1")
    expect(page.locator("#count")).to_have_text("1 of 3")
    page.keyboard.down("1")
    page.keyboard.up("1")
    for key in "22":
        press(page, key)
    page.locator("#answers button").first.press("Enter")
    expect(page.locator("#count")).to_have_text("2 of 3")
    assert press(page, "3") == first
    assert [name for _, name in saved()] == ["down", "down", "rings"]
    page.keyboard.press("m")
    expect(page.locator("#count")).to_have_text("3 of 13")


def test_a_phone_on_its_side_shows_every_class_and_a_tiny_image_is_not_blown_up(page, serve):
    page.goto(serve().address)
    shown(page)
    page.set_viewport_size({"width": 667, "height": 340})
    for button in page.locator("#asking button").all():
        expect(button).to_be_in_viewport(ratio=1)
    page.set_viewport_size({"width": 1200, "height": 800})
    assert page.locator("#image").bounding_box()["height"] == 320
