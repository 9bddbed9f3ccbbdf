import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from vidpara.models.memory.reranking import CiderIndex
from vidpara.text.cider import CiderScorer

texts = st.lists(st.lists(st.integers(0, 4), max_size=9), min_size=1, max_size=3)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(texts, min_size=1, max_size=5), texts)
def test_it_equals_scoring_against_each_video_in_turn(corpus, candidates):
    scorer = CiderScorer(corpus)
    expected = [[scorer(text, references) for references in corpus] for text in candidates]
    np.testing.assert_allclose(CiderIndex(corpus)(candidates), expected, atol=1e-9)
