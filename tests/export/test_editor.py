"""The page and the index, in a real browser."""

import json
import shutil
from pathlib import Path

import pytest

from tests.toys import films, world
from tests.toys.modules import MEMORY
from vidpara import Caption, MemoryParagraphCaptioner, Paragraph, VideoTextDataModule, export
from vidpara.records import Section

pytestmark = pytest.mark.slow
playwright = pytest.importorskip("playwright.sync_api", reason="playwright is not installed")
expect = playwright.expect

HOSTILE = "A sign says </script><img src=x onerror=alert(1)> & 'more'."
OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if path is None:
        pytest.skip("no Chromium or Chrome is on the PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path, args=OFFLINE)


@pytest.fixture
def page(browser, tmp_path, monkeypatch):
    """A tab with storage of its own. A script error or an alert fails the test."""
    monkeypatch.chdir(tmp_path)
    problems = []
    with browser.new_context() as context:
        tab = context.new_page()
        tab.set_default_timeout(15_000)
        tab.on("pageerror", lambda error: problems.append(error))
        tab.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
        yield tab
    assert not problems


def paragraph_of(name="film", **fields):
    told = [("It is red.", 0.9), ("It is a cat.", 0.2), ("It is blue.", 0.4)]
    captions = [Caption(text, start=2 * n, end=2 * n + 2, confidence=sure) for n, (text, sure) in enumerate(told)]
    fields = {"captions": captions, "duration": 6, "source": films.write(Path(f"films/{name}.mp4"))} | fields
    return Paragraph(video_id=name, **fields)


def show(page, paragraphs):
    export.save(paragraphs, "page.html")
    page.goto(Path("page.html").absolute().as_uri())
    page.wait_for_selector(".playable")


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def save(page):
    with page.expect_download() as download:
        page.keyboard.press("Control+s")
    download.value.save_as(download.value.suggested_filename)
    return download.value.suggested_filename


def saved_sentences(page):
    return [(c.text, c.start, c.end) for c in export.load(save(page)).captions]


def test_a_sentence_is_corrected_saved_rendered_and_learned(page, run, encoder):
    show(page, paragraph_of())
    press(page, "n", "Enter")
    page.keyboard.type(HOSTILE)
    page.reload()
    expect(page.locator(".story")).to_have_text(f"It is red. {HOSTILE} It is blue.")
    expect(page.get_by_role("status")).to_contain_text("not yet saved")
    corrected = save(page)
    expect(page.get_by_role("status")).to_have_text("Saved")

    assert run("render", corrected) == (0, f"It is red. {HOSTILE} It is blue.\n", "")
    assert run("render", corrected, "--videos", "films", "--format", "html", "--output", "pages/")[0] == 0
    page.goto(Path("pages/index.html").absolute().as_uri())
    page.get_by_text(HOSTILE).click()
    expect(page.locator(".entry:focus textarea")).to_have_value(HOSTILE)

    data = VideoTextDataModule(corrected, val=0, videos="films", extractor=encoder)
    assert [event[0] for event in data.examples("train")[0].events] == ["It is red.", HOSTILE, "It is blue."]
    model = MemoryParagraphCaptioner.for_data(data, **MEMORY, min_count=1, max_words=50, learning_rate=0.01)
    world.trainer(80).fit(model, data)
    assert "sign says" in model.generate("films/film.mp4").text


def test_an_untouched_page_saves_the_whole_result(page):
    heard = Caption("Hello.", start=1 / 3, end=1, heard=True, speaker="Ann")
    paragraphs = [
        paragraph_of("__proto__", speech=[heard], candidates=[Caption("A dog.", start=0, end=1, score=-0.25)]),
        paragraph_of("long", sections=[Section(HOSTILE, 0, 3), Section("Blue", 3, 6)]),
        Paragraph([Caption("No times."), heard], video_id="bare"),
        Paragraph([], video_id="blank"),
    ]
    show(page, paragraphs)
    assert export.load_all(save(page)) == paragraphs
    assert json.loads(Path("page.corrected.json").read_text()) == json.loads(export.render(paragraphs, "json"))


def test_the_keys_step_through_the_doubtful_sentences_of_every_video(page):
    show(page, [paragraph_of("one"), paragraph_of("two")])
    press(page, "n")
    page.wait_for_function("(video => video.paused && video.currentTime > 3.5)(document.querySelector('video'))")
    assert page.evaluate("document.querySelector('video').currentTime") < 4.5, "it stops where the sentence ends"
    press(page, "Delete", "y", "y")
    expect(page.locator("#next")).to_contain_text("Check 1 doubtful sentence")
    one, two = export.load_all(save(page))
    assert [(c.text, c.confidence) for c in one.captions] == [("It is red.", 0.9), ("It is blue.", 1)]
    assert [c.confidence for c in two.captions] == [0.9, 1, 0.4]


def test_times_are_changed_and_bad_ones_are_not_saved(page):
    show(page, paragraph_of())
    start, end = page.get_by_label("Start").first, page.get_by_label("End", exact=True).first
    start.fill("0:04,5")
    press(page, "Control+s")
    expect(page.locator(".verdict").first).to_have_text("The end must be after the start.")
    expect(page.get_by_role("status")).to_have_text("")
    end.fill("5.25")
    assert saved_sentences(page) == [("It is a cat.", 2, 4), ("It is blue.", 4, 6), ("It is red.", 4.5, 5.25)]
    page.evaluate("document.querySelector('video').currentTime = 1")
    press(page, "[")
    assert saved_sentences(page)[0] == ("It is red.", 1, 5.25)


def test_sentences_are_added_and_every_edit_can_be_undone(page):
    other = Caption("It is green.", start=2.5, end=4)
    show(page, paragraph_of(candidates=[other], sections=[Section("Warm", 0, 3), Section("Cold", 3, 6)]))
    page.evaluate("document.querySelector('video').currentTime = 5")
    press(page, "a")
    page.keyboard.type("It ends")
    page.get_by_text("Candidates").click()
    page.get_by_role("button", name="Use").click()
    page.get_by_label("Section title").last.fill("Cool")
    expect(page.locator("nav span")).to_have_text(["Warm", "Cool"])
    assert page.locator(".story").all_inner_texts() == ["It is red. It is a cat. It is green.", "It is blue. It ends."]
    assert saved_sentences(page)[2:] == [("It is green.", 2.5, 4), ("It is blue.", 4, 6), ("It ends", 5, 6)]
    assert export.load("page.corrected.json").sections[1].title == "Cool"
    press(page, "Enter", *["Control+z"] * 4)
    assert export.load(save(page)) == export.load("page.html")


def test_a_page_without_its_video_takes_another_file(page):
    export.save(paragraph_of(), "page.html")
    Path("films").rename("moved")
    page.goto(Path("page.html").absolute().as_uri())
    expect(page.locator(".missing")).to_be_visible()
    page.locator("[type=file]").set_input_files("moved/film.mp4")
    page.wait_for_selector(".playable")


def test_the_index_searches_every_sentence(page, run):
    said = [Caption("Un café noir.", start=1, end=2, heard=True)]
    export.save([paragraph_of("one"), paragraph_of("two", captions=[], speech=said)], "all.json")
    run("render", "all.json", "--videos", "films", "--format", "html", "--output", "pages/")
    page.goto(Path("pages/index.html").absolute().as_uri())
    page.get_by_role("searchbox").fill("NOIR cafe")
    expect(page.locator("li:visible span")).to_have_text(["Un café noir."])
    expect(page.get_by_role("status")).to_have_text("1 of 2 videos")
    page.get_by_role("searchbox").fill("")
    page.get_by_label("Only doubtful").check()
    expect(page.locator("li:visible span")).to_have_text(["It is a cat.", "It is blue."])
