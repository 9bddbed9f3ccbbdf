import json
from dataclasses import replace
from html.parser import HTMLParser

import pytest

from tests.toys import films
from vidpara import Caption, Paragraph, VidparaError, export
from vidpara.export.chapters import short_title
from vidpara.readers.captions import read_predictions
from vidpara.stages import Narrator

HOSTILE = '<script>alert("x")</script> --> {{ 7 * 7 }}.'


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def paragraph(tmp_path):
    chosen = [Caption(HOSTILE, start=0, end=2, score=1.0), Caption("It ends", start=4, end=6, score=0.5)]
    candidates = [*chosen, Caption("Passed over.", start=1, end=5, score=0.1)]
    return Paragraph(chosen, candidates, video_id="<b>id", duration=6, source=films.write(tmp_path / "a.mp4"))


@pytest.mark.parametrize("draw", [lambda p: export.render(p, "html"), Paragraph._repr_html_])
def test_the_page_is_self_contained_and_text_stays_text(draw, paragraph):
    page = Page(draw(paragraph))
    assert all(text in page.text for text in (HOSTILE, "<b>id", "Passed over."))
    tags = [tag for tag, _ in page.tags]
    assert not {"b", "link"} & set(tags)
    assert tags.count("script") == tags.count("video") == (draw is not Paragraph._repr_html_)
    assert [attributes["src"][:15] for tag, attributes in page.tags if tag == "img"] == ["data:image/jpeg"] * 2
    assert [attributes.get("class") for _, attributes in page.tags].count("row picked") == 2


def test_text_and_json(paragraph):
    assert export.render(paragraph) == f"{HOSTILE} It ends.\n"
    results = json.loads(export.render([paragraph, paragraph], "json"))["results"]
    assert len(results) == 2, "a repeated id loses nothing"
    assert results["<b>id"][0] == {"sentence": HOSTILE, "timestamp": [0, 2]}


def test_subtitles(tmp_path):
    export.save(Paragraph([Caption("Hi", start=59.9996, end=3661.5)]), tmp_path / "a.srt")
    assert (tmp_path / "a.srt").read_text() == "1\n00:01:00,000 --> 01:01:01,500\nHi.\n\n"
    with pytest.raises(VidparaError, match="need times"):
        export.render(Paragraph([Caption("Hi")]), "vtt")


def test_a_page_without_times_or_sentences():
    assert "Hi." in export.render([Paragraph([Caption("Hi")]), Paragraph([])], "html")


def test_the_page_finds_its_video_by_a_quoted_relative_address(paragraph, tmp_path):
    video = films.write(tmp_path / "in" / 'a:b #1 "é" 5%?.mp4')
    export.save(replace(paragraph, source=video), tmp_path / "out" / "page.html")
    tags = Page((tmp_path / "out" / "page.html").read_text(encoding="utf-8")).tags
    name = "a%3Ab%20%231%20%22%C3%A9%22%205%25%3F.mp4"
    assert [attributes["src"] for tag, attributes in tags if tag == "source"] == [f"../in/{name}", name]
    assert [found["data-start"] for _, found in tags if found.get("class") == "sentence"] == ["0.0", "4.0"]


def test_every_format_keeps_seen_and_heard_apart(tmp_path):
    speech = [Caption("Hello.", start=0, end=1, heard=True), Caption("Melt it.", start=2, end=3, heard=True)]
    paragraph = Paragraph([Caption("A pan.", start=1, end=4), speech[1]], video_id="a", speech=speech)
    export.save(paragraph, tmp_path / "a.json")
    document = json.loads((tmp_path / "a.json").read_text())
    assert [entry.get("heard") for entry in document["results"]["a"]] == [None, True]
    assert [entry["sentence"] for entry in document["speech"]["a"]] == ["Hello.", "Melt it."]
    assert read_predictions(tmp_path / "a.json") == {"a": ["A pan.", "Melt it."]}
    for format in "srt", "vtt":
        assert {"A pan.", "[Speech] Melt it."} <= set(export.render(paragraph, format).splitlines())
    assert export.render(paragraph, "chapters") == "0:00 A pan\n"
    text = " ".join(Page(export.render(paragraph, "html")).text.split())
    assert "A pan. Speech Melt it." in text
    assert "Transcript 2 sentences 0:00Hello." in text


def test_chapters_start_at_zero_and_rise(tmp_path):
    starts = {"Last.": 3725.9, "First.": 4, "Same second.": 4.5, "Second.": 59.9, "Then second.": 70}
    paragraph = Paragraph([Caption(text, start=start, end=start + 1) for text, start in starts.items()])
    export.save(paragraph, tmp_path / "a.chapters.txt")
    assert (tmp_path / "a.chapters.txt").read_text() == "0:00 First\n0:59 Second\n1:02:05 Last\n"
    with pytest.raises(VidparaError, match="one video"):
        export.render([paragraph, paragraph], "chapters")
    with pytest.raises(VidparaError, match="chapters need times"):
        export.render(Paragraph([Caption("Hi")]), "chapters")


@pytest.mark.parametrize(
    ("sentence", "title"),
    [
        ("A person is opening a door.", "Opening a door"),
        ("Then she sits down.", "Sits down"),
        ("He is tired.", "He is tired"),
        ("A dog is chasing a red ball, which rolls under a parked car.", "A dog chasing a red ball"),
        ('A slide with the title "Results for 2024" appears.', "Results for 2024"),
        (
            "Ein Mann öffnet langsam die schwere Haustür seiner Nachbarin.",
            "Ein Mann öffnet langsam die schwere Haustür…",
        ),
        ("字" * 60 + "。", "字" * 47 + "…"),
        ("...", "..."),
    ],
)
def test_titles_are_short(sentence, title):
    assert short_title(sentence) == title


def test_chapter_titles_leave_out_the_narration():
    texts = ['The video shows the words "Setup".', 'The video shows a slide titled "Costs".', "The video shows a lake."]
    texts += ["A person is rowing.", "A person is swimming."]
    captions = Narrator().write([Caption(text, start=9 * i, end=9 * i + 9) for i, text in enumerate(texts)])
    titles = [line.split(" ", 1)[1] for line in export.render(Paragraph(captions), "chapters").splitlines()]
    assert titles == ["Setup", "Costs", "A lake", "Rows", "Swim"]
