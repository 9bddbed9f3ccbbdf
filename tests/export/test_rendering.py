import csv
import json
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.toys import films
from vidpara import Caption, Paragraph, VidparaError, export
from vidpara.export.formats import SHARED_FORMATS
from vidpara.readers.captions import read_predictions
from vidpara.records import Section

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
    assert results["<b>id"][0] == {"sentence": HOSTILE, "timestamp": [0, 2], "score": 1.0}


def test_subtitles(tmp_path):
    export.save(Paragraph([Caption("Hi", start=59.9996, end=3661.5)]), tmp_path / "a.srt")
    assert (tmp_path / "a.srt").read_text() == "1\n00:01:00,000 --> 01:01:01,500\nHi.\u2060\n\n"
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


@pytest.mark.parametrize("format", ["text", "json", "csv", "srt", "vtt", "html"])
def test_every_format_keeps_seen_and_heard_apart(format, tmp_path):
    captions = [Caption("A pan.", start=1, end=4), Caption("Melt it.", start=2, end=3, heard=True)]
    export.save(Paragraph(captions, video_id="a"), path := tmp_path / f"a{export.SUFFIXES[format]}")
    assert [(c.text, c.heard) for c in export.load(path).captions] == [("A pan.", False), ("Melt it.", True)]


def test_the_page_shows_speech_and_doubt():
    speech = [Caption("Hello.", start=0, end=1, heard=True), Caption("Melt it.", start=2, end=3, heard=True)]
    seen = [Caption("A pan.", start=1, end=2, confidence=0.9), Caption("A cat.", start=4, end=5, confidence=0.2)]
    page = Page(Paragraph([seen[0], speech[1], seen[1]], speech=speech)._repr_html_())
    assert "A pan. Speech Melt it. A cat." in " ".join(page.text.split())
    assert "Transcript 2 sentences 0:00Hello." in " ".join(page.text.split())
    classes = [found["class"] for tag, found in page.tags if tag == "span" and "class" in found]
    assert classes == ["sentence", "sentence heard", "sentence doubtful"]


def test_sections_have_titles_and_paragraphs_and_only_the_sentences_are_scored(tmp_path):
    captions = [Caption(text, start=start, end=start + 5) for text, start in [("One.", 0), ("Two.", 9), ("Six.", 3700)]]
    paragraph = Paragraph(captions, video_id="a", sections=[Section("Low", 0, 3600), Section("High", 3600, 3800)])
    assert export.render(paragraph) == "## 0:00 Low\nOne. Two.\n\n## 1:00:00 High\nSix.\n"
    assert "0:00 Low One. Two. 1:00:00 High Six." in " ".join(Page(export.render(paragraph, "html")).text.split())
    for suffix in ".txt", ".json":
        export.save(paragraph, tmp_path / suffix[1:] / f"a{suffix}")
        assert " ".join(read_predictions(tmp_path / suffix[1:])["a"]) == "One. Two. Six."


def test_a_spreadsheet_runs_no_formula_and_vidpara_reads_the_text_back(tmp_path):
    texts = ["=1+1", "-18 °C", "@home", "'=quoted", "'tis", 'a, "b"']
    paragraph = Paragraph([Caption(text, start=n, end=n + 0.5) for n, text in enumerate(texts)], video_id="-id")
    export.save(paragraph, tmp_path / "a.csv")
    with (tmp_path / "a.csv").open(encoding="utf-8-sig", newline="") as file:
        assert not any(cell.startswith(tuple("=+-@")) for row in csv.reader(file) for cell in row)
    assert export.load(tmp_path / "a.csv") == paragraph


awkward = st.lists(
    st.sampled_from(["a", " ", ": ", ":", '"', "'", "=", "#", ",", "\n", "é", "</article>", "\\"]),
    min_size=1,
    max_size=4,
).map("".join)


@pytest.mark.parametrize("format", SHARED_FORMATS)
@given(st.dictionaries(awkward, st.tuples(st.lists(awkward, max_size=2), st.booleans()), min_size=1, max_size=3))
def test_a_file_of_several_videos_splits_into_the_parts_that_it_was_joined_from(format, videos):
    layout, parts = SHARED_FORMATS[format], {}
    for video, (texts, is_long) in videos.items():
        sections = [Section(video, 0, 1), Section("", 1, 2)] * is_long
        parts[video] = layout.part(video, Paragraph([Caption(text) for text in texts], sections=sections), Path())
    assert layout.split(layout.join(parts).lstrip("\ufeff")) == parts
