from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocoevalcap.rouge.rouge import my_lcs

from vidpara import Caption
from vidpara.models.vpcsum.summarizer.labels import hard_labels, rouge_l, soft_labels
from vidpara.models.vpcsum.summarizer.module import overlapping_windows
from vidpara.stages import LSA, LexRank

sentences = st.lists(st.sampled_from("abcd"), max_size=12)


@given(sentences, sentences)
def test_rouge_l_equals_the_plain_table(first, second):
    assert rouge_l(first, second) == 2 * my_lcs(first, second) / max(len(first + second), 1)


def test_labels_by_hand():
    captions = ["abc", "abx", "de", "xyz"]
    assert soft_labels(captions, ["abc", "def"]) == pytest.approx([1, 2 / 3, 0.8, 0])
    assert hard_labels(captions, "abcdef", most=3) == [1, 0, 1, 0]
    assert hard_labels(captions, "abcdef", most=1) == [1, 0, 0, 0]


@given(st.lists(st.integers(1, 9), max_size=40), st.integers(9, 30))
def test_windows_cover_everything_within_the_budget(sizes, budget):
    windows = overlapping_windows(sizes, budget)
    assert {index for window in windows for index in window} == set(range(len(sizes)))
    assert all(sum(sizes[index] for index in window) <= budget for window in windows)
    assert all(later.start < earlier.stop for earlier, later in pairwise(windows) if len(earlier) > 1)


def test_lexrank_is_the_stationary_distribution():
    # "a b" links to both of the others, at cosine 1/√2. The two ends have equal ranks x, and it has y.
    end, middle = 1 / (1 + 2**-0.5), 1 / (1 + 2**0.5)
    x, y = 1.0, 1.0
    for _ in range(300):
        x, y = 1 + 0.85 * (end * x + (1 - middle) / 2 * y), 1 + 0.85 * (2 * (1 - end) * x + middle * y)
    assert LexRank().score([Caption("a"), Caption("a b"), Caption("b")]) == pytest.approx([x / y, 1, x / y], abs=1e-5)


def test_lsa_keeps_the_main_topic():
    assert LSA().score([Caption("dog")] * 5 + [Caption("cake")]) == pytest.approx([1] * 5 + [0], abs=1e-5)


@pytest.mark.parametrize("stage", [LexRank(), LSA()])
@pytest.mark.parametrize("texts", [[], [""], ["", "a", "a"]])
def test_degenerate_lists_get_finite_scores(stage, texts):
    scores = stage.score([Caption(text) for text in texts])
    assert len(scores) == len(texts)
    assert all(0 <= score <= 1.0001 for score in scores)
