from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vidpara import Caption, Paragraph, VidparaError, export
from vidpara.records import Section
from vidpara.stages import Narrator
from vidpara.text.english import title_of


def test_chapters_are_the_sections():
    sections = [Section("Warming up", 0, 75.6), Section("The race", 75.6, 3725.9), Section("Medals", 3725.9, 4000)]
    paragraph = Paragraph([Caption("A dog runs.", start=20, end=30)], sections=sections)
    assert export.render(paragraph, "chapters") == "0:00 Warming up\n1:15 The race\n1:02:05 Medals\n"


def test_without_sections_the_titles_are_the_sentences_seen_without_their_narration():
    texts = ['The video shows the words "Setup".', 'The video shows a slide titled "Cats vs. Dogs".']
    texts += ["The video shows a lake.", "A person is rowing.", "A person is swimming."]
    captions = Narrator().write([Caption(text, start=12 * i + 3, end=12 * i + 15) for i, text in enumerate(texts)])
    paragraph = Paragraph([Caption("Hello.", start=0, end=1, heard=True), *captions])
    chapters = "0:00 Setup\n0:15 Cats vs. Dogs\n0:27 A lake\n0:39 Rowing\n0:51 Swimming\n"
    assert export.render(paragraph, "chapters") == chapters


@given(st.lists(st.floats(0, 59), min_size=1))
def test_chapters_start_at_zero_and_last_ten_seconds(starts):
    captions = [Caption(f"Step {i}.", start=start, end=start + 1) for i, start in enumerate([3, 20, 40, *starts])]
    lines = export.render(Paragraph(captions, duration=60), "chapters").splitlines()
    edges = [*(int(line[2:4]) for line in lines), 60]
    assert edges[0] == 0
    assert len(lines) >= 3
    assert all(end - start >= 10 for start, end in pairwise(edges))


def test_a_short_video_is_told_so():
    captions = [Caption(f"Step {i}.", start=4 * i, end=4 * i + 4) for i in range(6)]
    with pytest.raises(VidparaError, match="clip: it is too short for chapters"):
        export.render(Paragraph(captions, video_id="clip"), "chapters")


def test_chapters_need_times():
    with pytest.raises(VidparaError, match="chapters need times"):
        export.render(Paragraph([Caption("Hi")]), "chapters")


@pytest.mark.parametrize(
    ("sentence", "title"),
    [
        ("A person is opening a door.", "Opening a door"),
        ("He is tired.", "He is tired"),
        ("A man is waving a U.S. flag.", "A man waving a U.S. flag"),
        ("A ship is leaving the U.S.", "A ship leaving the U.S."),
        ("A football field with a large yellow and blue banner hanging from the upper stands.", "A football field"),
        ("A woman in a long, dark blue evening dress is putting on a very warm winter jacket.", None),
        ('A slide with the title "Results for 2024" appears.', "Results for 2024"),
        ("Ein Mann öffnet langsam die schwere Haustür seiner alten Nachbarin.", None),
    ],
)
def test_a_title_is_a_whole_phrase(sentence, title):
    assert title_of(sentence) == (title or sentence.replace(" is ", " ").removesuffix("."))
