from hypothesis import given
from hypothesis import strategies as st

from vidpara.records import Caption
from vidpara.selection.key_speech import with_key_speech


def timed(texts, step=1.0):
    return [Caption(text, start=i * step, end=(i + 1) * step) for i, text in enumerate(texts)]


def test_key_sentences_enter_in_time_order_without_small_talk_or_repeats():
    seen = timed(["A man holds a pan.", "He stirs."], 3)
    said = timed(["Hey guys, welcome back!", "Melt the butter.", "Melt the butter", "Okay.", "把面粉加进去。"])
    assert [(caption.text, caption.heard) for caption in with_key_speech(seen, said)] == [
        ("A man holds a pan.", False),
        ("Melt the butter.", True),
        ("He stirs.", False),
        ("把面粉加进去。", True),
    ]


def test_the_topic_wins_over_an_aside():
    said = timed(["My cat hates Mondays.", "Knead the dough.", "Rest the dough.", "Someone rang the bell."])
    assert [caption.text for caption in with_key_speech([], said, 2)] == ["Knead the dough.", "Rest the dough."]


def test_a_long_transcript_is_covered_from_start_to_end():
    key = with_key_speech([], timed(f"Tighten bolt {i}." for i in range(400)))
    assert [caption.start // 10 for caption in key] == list(range(40))


def test_untimed_speech_follows_the_captions():
    merged = with_key_speech(timed(["A man cooks."]), [Caption("Melt the butter.")])
    assert [caption.heard for caption in merged] == [False, True]


@given(st.integers(0, 9), st.integers(1, 30), st.integers(1, 12))
def test_the_limit_holds_and_both_kinds_get_a_share(seen, said, limit):
    captions = timed([f"Scene {i}." for i in range(min(seen, limit))], 3)
    merged = with_key_speech(captions, timed(f"Tighten bolt {i}." for i in range(said)), limit)
    assert len(merged) <= limit
    assert merged == sorted(merged, key=lambda caption: caption.start)
    if captions and limit > 1:
        assert {caption.heard for caption in merged} == {True, False}
