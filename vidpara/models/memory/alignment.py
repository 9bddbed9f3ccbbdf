"""Turning generated tokens and their attention into a paragraph with timed sentences."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vidpara.records import Attention, Caption, Paragraph
from vidpara.spans import edges_between
from vidpara.text.vocabulary import Vocabulary
from vidpara.video.source import Video


class Seen(NamedTuple):
    """The clips of one video that the encoder read: their times, the indices of those kept, and any keyframe scores."""

    times: NDArray[np.float64]
    kept: NDArray[np.int64]
    scores: NDArray[np.float32] | None


def timed_paragraph(
    ids: Sequence[int], weights: NDArray[np.float32], seen: Seen, vocabulary: Vocabulary, video: Video
) -> Paragraph:
    """Build a paragraph whose sentences are timed by the decoder's attention.

    Args:
        ids: The generated tokens.
        weights: Their ``(words, kept clips)`` attention.
        seen: The clips.
        vocabulary: The vocabulary of `ids`.
        video: The video that they describe.
    """
    weights = weights / weights.sum(1, keepdims=True).clip(1e-12)
    sentences = vocabulary.sentences(ids)
    attended = np.array([weights[sentence].mean(0) for sentence in sentences])
    spans = pairwise(ordered_spans(attended, edges_between(seen.times[seen.kept], video.duration))) if sentences else []
    captions = [
        Caption(Caption(vocabulary.decode(ids[i] for i in sentence)).sentence, start=start, end=end, index=index)
        for index, (sentence, (start, end)) in enumerate(zip(sentences, spans, strict=True))
    ]
    positions = [position for sentence in sentences for position in sentence]
    kept, everywhere = (
        np.isin(range(len(seen.times)), seen.kept),
        np.zeros((len(positions), len(seen.times)), np.float32),
    )
    everywhere[:, kept] = weights[positions]
    words = [vocabulary[ids[i]] for i in positions]
    attention = Attention(words, seen.times, everywhere, None if kept.all() else kept, seen.scores)
    return Paragraph(
        captions, list(captions), video_id=video.id, duration=video.duration, source=video.path, attention=attention
    )


def ordered_spans(attention: NDArray[np.float32], edges: Sequence[float]) -> list[float]:
    """Cut a video into one span for each sentence, in order, so that the spans hold the most attention.

    Args:
        attention: Each sentence's mean attention, ``(sentences, clips)``.
        edges: The ``clips + 1`` times that bound the clips.

    Returns:
        The ``sentences + 1`` times that bound the spans.
    """
    sentences, clips = attention.shape
    pieces = -(-sentences // clips)  # With too few clips, sentences share one.
    cumulative = np.pad(np.repeat(attention, pieces, 1).cumsum(1), [(0, 0), (1, 0)])
    best = [cumulative[0]]  # best[s][j]: the most attention that sentences 0 to s can get in the first j pieces.
    best[0][0] = -np.inf
    for row in cumulative[1:]:
        best.append(row + np.append(-np.inf, np.maximum.accumulate(best[-1] - row)[:-1]))
    cuts = [clips * pieces]
    for sentence in range(sentences - 1, 0, -1):
        cuts.append(int((best[sentence - 1] - cumulative[sentence])[: cuts[-1]].argmax()))
    return np.interp(np.array([0, *cuts[::-1]]) / pieces, np.arange(clips + 1), edges).tolist()
