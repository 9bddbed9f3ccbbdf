from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vidpara import Caption, VidparaError
from vidpara.text.fragments import as_sentences, join_fragments, split_prose
from vidpara.text.tokens import words


def cues(*texts, pause=0):
    return [Caption(text, start=i * (2 + pause), end=i * (2 + pause) + 2, heard=True) for i, text in enumerate(texts)]


def test_a_sentence_that_ends_inside_a_cue_takes_its_share_of_the_time():
    joined = join_fragments(cues("Lift the", "bike. Spin the wheel,", "and listen."))
    assert joined == [
        Caption("Lift the bike.", start=0, end=2.5, heard=True),
        Caption("Spin the wheel, and listen.", start=2.5, end=6, heard=True),
    ]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (["[Music]", "Hello [laughs] there.", "(applause)", "♪ ♪", "(DOOR SLAMS) Bye."], ["Hello there.", "Bye."]),
        (["Add salt (not much) and", "stir."], ["Add salt (not much) and stir."]),
        (["Ask Dr. Lee, or Mr.", "Park, for 2.5 kg."], ["Ask Dr. Lee, or Mr. Park, for 2.5 kg."]),
        (["- Ready? - Yes.", "We were", ">> Stop."], ["Ready?", "Yes.", "We were", "Stop."]),
        (["I think...", "that it works."], ["I think... that it works."]),
        (["先把洋葱", "切碎。然后加", "盐。"], ["先把洋葱切碎。", "然后加盐。"]),
        (["A man walks in", "He sits down"], ["A man walks in", "He sits down"]),
        (["Good morning", "We begin.", "I drive a", "Honda."], ["Good morning", "We begin.", "I drive a Honda."]),
        (["We visit", "Paris, and then", "go home."], ["We visit Paris, and then go home."]),
        (["so today", "I will cook"], ["so today I will cook"]),
        (["[Music]", " "], []),
    ],
)
def test_joining(given, expected):
    assert [caption.text for caption in join_fragments(cues(*given))] == expected


def test_without_punctuation_pauses_and_length_end_a_sentence():
    assert len(join_fragments(cues("chop the onion", "fry it", pause=1))) == 2
    assert [len(words(caption.text)) for caption in join_fragments(cues(*["and so on and on"] * 7))] == [15, 15, 5]


@given(st.lists(st.lists(st.sampled_from(["go", "Stop.", "on,", "Dr.", "why?", "so..."]), max_size=6).map(" ".join)))
def test_no_word_is_lost_and_times_stay_in_order(texts):
    joined = join_fragments(cues(*texts))
    assert words(" ".join(caption.text for caption in joined)) == words(" ".join(texts))
    times = [time for caption in joined for time in (caption.start, caption.end)]
    assert times == sorted(times)


@pytest.mark.parametrize(
    "sentences",
    [
        ["A man waves a U.S. flag at Dr. Lee.", "It is Cats vs. Dogs today."],
        ["Add 2 tbsp. of oil and wait approx. 20 min. or so.", "He ran 5 km.", "Then he sat."],
        ["Das Fest beginnt am 5. Juni im Hof.", "Es kommen ca. 80 Gäste bzw. Nachbarn."],
    ],
)
def test_an_abbreviation_ends_no_sentence_wherever_the_cues_break(sentences):
    tokens = " ".join(sentences).split()
    for cut in range(1, len(tokens)):
        joined = join_fragments(cues(" ".join(tokens[:cut]), " ".join(tokens[cut:])))
        assert [caption.text for caption in joined] == sentences


def test_speech_is_not_joined_to_a_description():
    given = [Caption("a man waves"), Caption("hello there", heard=True)]
    assert join_fragments(given) == given


def test_prose_breaks_at_headings_and_list_items_and_not_at_wrapped_lines():
    text = "Repairs\nPress the [Start] button and wait for\nDr. Lee to arrive. Then leave.\n\n- a pump\n2. A tube"
    expected = [
        "Repairs",
        "Press the [Start] button and wait for Dr. Lee to arrive.",
        "Then leave.",
        "a pump",
        "A tube",
    ]
    assert [caption.text for caption in split_prose(text)] == expected


def test_prose_without_punctuation_is_cut_into_even_pieces():
    assert [len(words(caption.text)) for caption in split_prose("and so on " * 17)] == [17, 17, 17]


@pytest.mark.parametrize("name", ["talk.srt", "my talks/Team meeting.vtt", Path("notes.txt")])
def test_a_files_name_is_not_taken_for_its_text(name):
    with pytest.raises(VidparaError, match="a file's name, not a text"):
        as_sentences(name)
    assert len(as_sentences(f"We met on Monday. The minutes are in {name}")) == 2
