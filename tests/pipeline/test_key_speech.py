import pytest
from hypothesis import given
from hypothesis import strategies as st

from vidpara import Caption
from vidpara.pipeline.key_speech import with_key_speech


def timed(texts, step=1.0):
    return [Caption(text, start=i * step, end=(i + 1) * step) for i, text in enumerate(texts)]


def bolts(count):
    return timed(f"Now tighten bolt {i} with the wrench." for i in range(count))


def test_speech_that_says_nothing_leaves_the_captions_alone():
    seen = timed(["A man holds a pan.", "He stirs."])
    assert with_key_speech(seen, timed(["Okay.", " ", "Thank you."]), 2) == seen


@pytest.mark.hub
@pytest.mark.filterwarnings("error::vidpara.errors.VidparaWarning")
def test_key_sentences_enter_in_time_order_without_small_talk_or_repeats():
    seen = timed(["A man holds a pan.", "He stirs."], 3)
    said = timed(["Hey guys, welcome back!", "Melt the butter.", "Melt the butter", "Okay.", "把面粉加进去。"])
    assert [(caption.text, caption.heard) for caption in with_key_speech(seen, said)] == [
        ("A man holds a pan.", False),
        ("Melt the butter.", True),
        ("He stirs.", False),
        ("把面粉加进去。", True),
    ]


@pytest.mark.hub
def test_the_topic_wins_over_an_aside():
    said = ["My cat hates Mondays.", "Knead the dough until it is smooth.", "Rest the dough for an hour.", "Who rang?"]
    assert [caption.text for caption in with_key_speech([], timed(said), 2)] == said[1:3]


@pytest.mark.hub
def test_a_long_transcript_is_covered_from_start_to_end():
    assert [caption.start // 5 for caption in with_key_speech([], bolts(100))] == list(range(20))


@pytest.mark.hub
def test_untimed_speech_follows_the_captions():
    merged = with_key_speech(timed(["A man cooks."]), [Caption("Melt the butter.")])
    assert [caption.heard for caption in merged] == [False, True]


@pytest.mark.hub
@given(st.integers(0, 9), st.integers(1, 30), st.integers(1, 12))
def test_the_limit_holds_and_both_kinds_get_a_share(seen, said, limit):
    captions = timed([f"Scene {i}." for i in range(min(seen, limit))], 3)
    merged = with_key_speech(captions, bolts(said), limit)
    assert len(merged) <= limit
    assert merged == sorted(merged, key=lambda caption: caption.start)
    if captions and limit > 1:
        assert {caption.heard for caption in merged} == {True, False}
