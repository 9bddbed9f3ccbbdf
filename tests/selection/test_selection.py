from itertools import combinations
from math import log

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vidpara import Caption, Selection, VidparaError
from vidpara.records import Segment
from vidpara.selection.coverage import story_parts
from vidpara.selection.selection import best_set
from vidpara.text.tokens import ngrams, words


def chosen(selection, *texts):
    return [caption.text for caption in selection([Caption(text, score=-i) for i, text in enumerate(texts)])]


def test_a_common_opening_blocks_only_under_the_papers_rule():
    texts = "A person is cooking.", "A person is reading a book."
    assert chosen(Selection(blocking="trigram"), *texts) == [texts[0]]
    assert chosen(Selection(), *texts) == list(texts)


def test_paraphrases_and_exact_repeats_are_blocked():
    texts = "A man opens the fridge door.", "The woman is opening a door.", "Hello!", "hello"
    assert chosen(Selection(), *texts) == [texts[0], "Hello!"]
    assert chosen(Selection(blocking="none"), *texts) == list(texts)


def test_with_trusted_times_a_paraphrase_at_another_time_is_another_event():
    steps = [("add the salt", 0, 5), ("add salt", 2, 6), ("add more salt", 9, 12), ("add the salt", 20, 25)]
    candidates = [Caption(text, start=start, end=end) for text, start, end in steps]
    assert Selection(trust_times=True)(candidates) == [candidates[0], candidates[2]]
    assert Selection()(candidates) == Selection(3, trust_times=True)(candidates) == candidates[:1]


def test_one_of_each_action():
    texts = "A man stands in a room with a lamp.", "A person is standing in a room beside two green chairs."
    assert len(chosen(Selection(), *texts)) == 2
    assert len(chosen(Selection(one_of_each_action=True), *texts)) == 1


def test_coverage_prefers_what_is_untold():
    late, early = Caption("late", start=8, end=10, score=0.5), Caption("early", start=0, end=4, score=0.9)
    again = Caption("overlapping", start=1, end=5, score=0.8)
    assert Selection(2)([late, early, again]) == [early, again]
    assert Selection(2, coverage=0.5)([late, early, again]) == [early, late]
    assert Selection(max_overlap=0.5)([late, early, again]) == [early, late]


def test_coverage_spreads_the_picks_over_a_video_that_repeats_itself():
    hour = [Caption(["bird", "dog"][i % 2], start=60 * i, end=60 * i + 60, score=1) for i in range(60)]
    assert [(c.start, c.end) for c in Selection(coverage=0.1)(hour)] == [(0, 60), (3540, 3600)]


def test_widening_takes_in_adjoining_repeats_up_to_the_neighbours():
    spans = [("runs", 0, 2, 0), ("runs", 3, 5, 0), ("runs", 4, 6, 1), ("runs", 6, 9, 0), ("sits", 8, 10, 1)]
    picks = Selection(widen=True)([Caption(text, start=a, end=b, score=score) for text, a, b, score in spans])
    assert [(c.text, c.start, c.end) for c in picks] == [("runs", 3, 8), ("sits", 8, 10)]


def test_a_set_chosen_as_a_whole_gives_up_the_best_caption_for_two_that_it_blocks():
    texts = {"he cuts the bread and pours the tea": 0.6, "he cuts the bread slowly": 0.5, "she pours the tea out": 0.5}
    candidates = [Caption(text, score=score) for text, score in texts.items()]
    assert Selection(2, "trigram")(candidates) == candidates[:1]
    assert Selection(2, "trigram", sentence_words=5)(candidates) == candidates[1:]
    assert Selection(2, sentence_words=1)(candidates[1:]) == candidates[1:]


@given(st.integers(1, 7), st.integers(1, 3), st.integers(0, 999))
def test_the_beam_finds_the_best_of_all_small_sets(count, most, seed):
    random = np.random.default_rng(seed)
    scores, lengths = random.uniform(0.1, 1, count), random.integers(1, 20, count)
    shared = np.triu(random.choice([0, 0, 1, np.inf], (count, count)), 1)

    def value(members):
        total = sum(lengths[i] for i in members)
        cosine = sum(scores[i] * lengths[i] ** 0.5 for i in members) / total**0.5
        return log(cosine) - 0.1 * sum(shared[pair] for pair in combinations(members, 2)) - log(total / 20) ** 2 / 0.245

    everything = [members for size in range(1, most + 1) for members in combinations(range(count), size)]
    assert best_set(scores, lengths, shared + shared.T, most, 20) == max(everything, key=value)


def test_embeddings_block_paraphrases_with_no_words_in_common():
    candidates = [Caption("He walks in.", score=1), Caption("A man enters.", score=0)]
    assert Selection()(candidates, np.ones((2, 1))) == candidates[:1]


def covered_share(segment, others):
    """Measure how much of a segment lies inside at least one of the others, from 0 to 1."""
    if segment.end <= segment.start:
        return float(any(other.start <= segment.start < other.end for other in others))
    covered, reached = 0.0, segment.start
    for other in sorted(others, key=lambda other: other.start):
        start, end = max(other.start, reached), min(other.end, segment.end)
        if end > start:
            covered, reached = covered + end - start, end
    return covered / (segment.end - segment.start)


def test_covered_share_counts_overlaps_once():
    assert covered_share(Segment(0, 10), [Segment(1, 4), Segment(3, 5), Segment(9, 20)]) == 0.5


@pytest.mark.parametrize("settings", [{"max_sentences": 0}, {"blocking": "bigram"}])
def test_bad_settings(settings):
    with pytest.raises(VidparaError, match=next(iter(settings))):
        Selection(**settings)


texts = st.lists(st.sampled_from("a man dog runs sits red door the".split()), max_size=6).map(" ".join)
captions = st.builds(
    lambda text, start, length, score: Caption(text, start=start, end=start + length, score=score),
    texts,
    st.floats(0, 50),
    st.floats(0, 9),
    st.floats(-1, 1),
)


@given(st.lists(captions, max_size=12), st.none() | st.integers(1, 4), st.sampled_from(["content", "trigram"]))
def test_properties(candidates, limit, blocking):
    picks = Selection(limit, blocking)(candidates)
    assert len(picks) <= (limit or len(candidates))
    assert [(c.start, c.end) for c in picks] == sorted((c.start, c.end) for c in picks)
    assert all(a.text != b.text for a, b in combinations(picks, 2))
    if worded := [c for c in candidates if c.text]:
        assert max(worded, key=lambda c: c.score) in picks
    if blocking == "trigram":
        assert all(
            set(ngrams(words(a.text), 3)).isdisjoint(ngrams(words(b.text), 3)) for a, b in combinations(picks, 2)
        )


def plain_selection(candidates, settings):
    """Greedy selection with trigram blocking, written pair by pair."""
    left, picks = [caption for caption in candidates if caption.text], []

    def value(caption):
        gaps = [max(caption.start - pick.end, pick.start - caption.end, 0) for pick in picks]
        return caption.score + settings.coverage * (min(gaps, default=0) / 600 - covered(caption))

    def covered(caption):
        return covered_share(caption.span, [pick.span for pick in picks])

    while left and len(picks) != settings.max_sentences:
        picks.append(best := max(left, key=value))
        trigrams = set(ngrams(words(best.text), 3))
        left = [c for c in left if c.text != best.text and trigrams.isdisjoint(ngrams(words(c.text), 3))]
        left = [caption for caption in left if covered(caption) <= settings.max_overlap]
    return picks


whole_seconds = st.builds(
    lambda text, start, length, score: Caption(text, start=start, end=start + length, score=score / 7),
    texts,
    *(st.integers(0, most) for most in (12, 6, 7)),
)


@given(st.lists(whole_seconds, min_size=6, max_size=14), st.sampled_from([None, 3]), st.sampled_from([0.3, 1]))
def test_selection_equals_the_plain_one(candidates, limit, max_overlap):
    settings = Selection(limit, "trigram", coverage=0.5, max_overlap=max_overlap)
    assert set(map(id, settings(candidates))) == set(map(id, plain_selection(candidates, settings)))


def test_embeddings_are_compared_across_blocks():
    candidates = [Caption(f"word{number}", score=-number) for number in range(600)]
    assert Selection()(candidates, np.eye(300, dtype=np.float32)[np.arange(600) % 300]) == candidates[:300]


DIFFERENT_EVENTS = [
    ("The light turns on.", "The light turns off."),
    ("The dog chases the cat.", "The cat chases the dog."),
    ("The dog chases the cat.", "The dog is chased by the cat."),
    ("He passes the ball to her.", "She passes the ball to him."),
    ("A man opens the door.", "A woman opens the door."),
    ("A man opens the door.", "Another man opens the door."),
    ("She locks the old door.", "She unlocks the old door."),
    ("He is eating the soup.", "He isn't eating the soup."),
    ("He runs along the beach.", "He stops running along the beach."),
    ("Add two eggs.", "Add three eggs."),
    ("Bake for 10 minutes.", "Bake for 10 hours."),
    ("It is 5 degrees.", "It is -5 degrees."),
    ("She pours it from the cup to the bowl.", "She pours it to the cup from the bowl."),
    ("He puts the cup on the table.", "He puts the cup under the table."),
    ("He raises the bar.", "He lowers the bar."),
    ("Er isst die Suppe.", "Er isst die Suppe nicht."),
    ("他在吃饭。", "他不在吃饭。"),
]


@pytest.mark.parametrize("pair", DIFFERENT_EVENTS)
def test_different_events_stay_even_if_their_embeddings_are_equal(pair):
    for limit in (None, 2):
        select = Selection(limit, keep_distinct=True, sentence_words=1)
        for candidates in (list(map(Caption, pair)), list(map(Caption, pair[::-1]))):
            assert select(candidates, np.ones((2, 1))) == candidates


@pytest.mark.parametrize(
    ("first", "second", "cosine", "kept"),
    [
        ("A man is playing a guitar.", "He plays the guitar.", 0.0, [0]),
        ("A man plays a guitar.", "A man plays a guitar outdoors.", 0.9, [1]),
        ("A man sits on a sofa.", "A man sits on a couch.", 0.97, [0]),  # 3/4 of the terms and 0.88 of the rest.
        ("A man sits on a sofa.", "A man sits on a horse.", 0.95, [0, 1]),
    ],
)
def test_what_keep_distinct_counts_as_a_repeat(first, second, cosine, kept):
    candidates = [Caption(first, score=1), Caption(second, score=0)]
    embeddings = np.array([[1, 0], [cosine, (1 - cosine**2) ** 0.5]])
    assert Selection(keep_distinct=True)(candidates, embeddings) == [candidates[i] for i in kept]


def test_with_a_limit_similar_events_only_fill_the_places_that_are_left():
    texts = "He walks up the wide steps.", "He walks down the wide steps.", "He walks past the wide steps.", "Rain."
    assert chosen(Selection(2, keep_distinct=True), *texts) == [texts[0], texts[3]]
    assert chosen(Selection(3, keep_distinct=True), *texts) == [texts[0], texts[1], texts[3]]


@pytest.mark.parametrize("limit", [{"max_sentences": 3}, {"max_sentences": 3, "sentence_words": 1}, {"max_words": 3}])
def test_covering_the_timeline_takes_the_best_of_each_third(limit):
    frames = [Caption(f"step{second}", start=second, end=second + 1, score=1 - second / 12) for second in range(9)]
    assert Selection(**limit)(frames) == frames[:3]
    assert Selection(**limit, cover_timeline=True)(frames) == frames[::3]


@given(st.lists(captions, max_size=10), st.integers(6, 15), st.sampled_from([None, 3]), st.booleans())
def test_the_word_limit_holds(candidates, max_words, max_sentences, new_rules):
    select = Selection(
        max_sentences, max_words=max_words, sentence_words=5, keep_distinct=new_rules, cover_timeline=new_rules
    )
    count = sum(len(caption.text.split()) for caption in select(candidates))
    assert any(caption.text for caption in candidates) <= count <= max_words


def test_a_word_limit_that_nothing_fits_is_reported():
    with pytest.warns(UserWarning, match="longer than max_words=1"):
        assert chosen(Selection(max_words=1), "Two words.") == []


def test_diversity_gives_up_a_better_caption_for_a_different_one():
    candidates = [Caption(text, score=score) for text, score in [("dog", 0.9), ("puppy", 0.8), ("rain", 0.7)]]
    embeddings = np.array([[1, 0], [0.8, 0.6], [0, 1]])  # "puppy" loses 0.8 times the diversity.
    assert Selection(2, diversity=0.12)(candidates, embeddings) == candidates[:2]
    assert Selection(2, diversity=0.13)(candidates, embeddings) == candidates[::2]


def test_small_talk_fills_no_room():
    scores = {"We ship the new release on Friday.": 0.2, "Okay.": 0.3, "Sell it.": 0.9, "Right.": 0.1}
    candidates = [Caption(text, score=score) for text, score in scores.items()]
    assert Selection(3, small_talk=0.5)(candidates) == candidates[::2]
    assert Selection(small_talk=0.5)(candidates) == candidates
    assert Selection(1, small_talk=0.5)(candidates[1::2]) == [candidates[1]]


@pytest.mark.parametrize(("count", "kept"), [(7, 7), (16, 10), (100, 20), (900, 60)])
def test_the_automatic_limit_grows_with_the_root_of_the_length(count, kept):
    texts = [f"word{number}" for number in range(count)]
    assert chosen(Selection(auto_limit=True), *texts) == texts[:kept]
    assert len(chosen(Selection(auto_limit=True, max_words=count), *texts)) == count


def test_a_story_is_cut_where_it_changes_and_else_evenly():
    assert story_parts(np.eye(2)[[0] * 7 + [1] * 3], 3)[:, 0].tolist() == [0] * 7 + [1, 1, 2]
    for same_change in (np.eye(17), np.zeros((17, 2))):
        assert np.bincount(story_parts(same_change, 5)[:, 0]).tolist() == [4, 4, 4, 4, 1]


@given(st.integers(1, 30), st.integers(0, 30))
def test_a_story_has_as_many_parts_as_asked(count, extra):
    parts = story_parts(np.random.default_rng(extra).standard_normal((count + extra, 3)), count)[:, 0].tolist()
    assert (sorted(parts), set(parts)) == (parts, set(range(count)))


@pytest.mark.parametrize(
    ("subjects", "reaches_the_end"),
    [([0, 0, 0, 0, 1, 2, 3, 4], True), ([0, 0, 0, 0, 1, 2, 1, 4], False), ([0, 1, 2, 3, 4, 5, 6, 7], False)],
)
def test_untimed_captions_have_an_end_to_reach_if_they_dwell_and_move_on(subjects, reaches_the_end):
    candidates = [Caption(f"word{number}", score=-number) for number in range(8)]
    picks = Selection(3, cover_timeline=True)(candidates, np.eye(8)[subjects])
    assert (picks[-1] == candidates[-1]) == reaches_the_end
