"""Features of a caption beyond its own words: its position in time, and its similarity to the other captions."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from vidpara.records import Caption, Segment
from vidpara.spans import as_array, tiou
from vidpara.text.content import bag_of_words, content_stems
from vidpara.text.tokens import ngrams, words

TIME_FEATURES, AGREEMENT_FEATURES = 7, 11


def time_features(captions: Sequence[Caption], use_times: bool = True) -> NDArray[np.float32]:
    """Return ``(captions, TIME_FEATURES)``: each one's position in the list and, given times, in the video."""
    features = np.zeros((len(captions), TIME_FEATURES), np.float32)
    features[:, 0] = np.linspace(-1, 1, len(captions))
    if use_times and all(caption.span for caption in captions):
        spans = as_array(caption.span or Segment(0, 0) for caption in captions)
        length = max(spans.max(), 1.0)
        start, end = spans.T / length
        features[:, 1], features[:, 2] = 1, np.clip(np.log(length / 100), -2, 2)
        features[:, 3:] = 2 * np.stack([start, end, end - start, tiou(spans, spans).mean(1)], 1) - 1
    return features


def agreement_features(captions: Sequence[Caption]) -> NDArray[np.float32]:
    """Return ``(captions, AGREEMENT_FEATURES)``: each one's similarity to the others, length and repetition."""
    tokens = [words(caption.text) for caption in captions]
    views = [
        [content_stems(caption.text) for caption in captions],
        tokens,
        [list(map(" ".join, ngrams(t, 2))) for t in tokens],
    ]
    columns = []
    for view in views:
        bags = bag_of_words(view, idf=False)
        similarity = bags @ bags.T * (1 - np.eye(len(bags)))
        mean = similarity.sum(1) / max(len(bags) - 1, 1)
        columns += [4 * mean - 1, 6 * (mean - mean.mean())]
    copies = Counter(map(tuple, tokens))
    columns += [np.log([copies[tuple(t)] for t in tokens]), np.log([min(len(t) + 1, 60) / 12 for t in tokens]) * 3]
    columns += [
        np.array([6 * (1 - len(set(ngrams(t, n))) / (len(t) - n + 1)) if len(t) >= n else 0 for t in tokens])
        for n in (1, 3)
    ]
    columns.append(np.full(len(tokens), np.clip(np.log(len(tokens) / 14), -1.5, 1.5)))
    return np.stack(columns, 1).astype(np.float32)
