"""Choosing a paragraph's sentences jointly, by beam search, where a greedy choice would miss a better set."""

import numpy as np
from numpy.typing import NDArray

from vidpara.selection.repeats import Mask, Overlap, Tokens
from vidpara.text.tokens import ngrams

LENGTH_SPREAD = 0.35  # The standard deviation of the log length of different people's paragraphs about one video.
REPEAT_COST = 0.1  # For each trigram that two sentences share.
SIMILAR_FROM, SIMILARITY_COST = 0.6, 10.0  # A cosine of 0.7 costs as much as one shared trigram.
TIMELINE_GAIN = 1.5  # For covering all the parts of the timeline, rather than none.
BEAMS = 64


def redundancy(tokens: Tokens, embeddings: NDArray[np.float32] | None) -> NDArray[np.float64]:
    """Return ``(sentences, sentences)``: the trigrams that two share, plus a like cost for similar embeddings."""
    trigrams = Overlap(ngrams(sentence, 3) for sentence in tokens)
    shared = np.array([trigrams.shared_with(position) for position in range(len(tokens))], float)
    if embeddings is not None:
        shared += SIMILARITY_COST * (embeddings @ embeddings.T - SIMILAR_FROM).clip(0)
    return shared


def best_set(
    scores: NDArray[np.float64],
    lengths: NDArray[np.int64],
    shared: NDArray[np.float64],
    most: int,
    words: float,
    max_words: int | None = None,
    covers: Mask | None = None,
) -> tuple[int, ...]:
    """Find a set of sentences that score well, do not repeat each other and come to about the right length.

    A sentence's score stands for its cosine with the ideal paragraph. Sentences that do not overlap add up as
    orthogonal vectors do, each with the square root of its word count as its norm.

    Args:
        scores: Each sentence's score.
        lengths: Each sentence's number of words.
        shared: The result of `redundancy`, with infinity where two sentences may not both be chosen.
        most: The largest number of sentences.
        words: The length to aim for.
        max_words: The length never to exceed.
        covers: ``(sentences, parts)``: the parts of the timeline that each sentence covers.

    Returns:
        The chosen positions, in ascending order.
    """
    gains = scores.clip(1e-3) * np.sqrt(lengths)
    parts = np.zeros((len(scores), 0), np.float32) if covers is None else covers.astype(np.float32)
    # A set is known by the sum of its members' random keys, whatever order they were added in.
    keys = np.random.default_rng(0).integers(2**64, size=len(scores), dtype=np.uint64)

    members = np.zeros((1, len(scores)), bool)  # (beams, sentences)
    added_cost, cost = np.zeros(members.shape), np.zeros(1)  # The redundancy that each sentence would add, and so far.
    uncovered, key = np.ones((1, parts.shape[1]), np.float32), np.zeros(1, np.uint64)
    best, best_value = members[0], -np.inf
    for _ in range(min(most, len(scores))):
        total = (members @ lengths)[:, None] + lengths
        values = np.log(((members @ gains)[:, None] + gains) / np.sqrt(total))
        values -= REPEAT_COST * (cost[:, None] + added_cost) + np.log(total / words) ** 2 / (2 * LENGTH_SPREAD**2)
        values -= TIMELINE_GAIN * (uncovered.sum(1, keepdims=True) - uncovered @ parts.T) / max(parts.shape[1], 1)
        values[members | (total > (max_words or np.inf))] = -np.inf

        beams, added = np.divmod(_best_distinct(values.ravel(), (key[:, None] + keys).ravel()), len(scores))
        if not len(beams):
            break
        members, key, cost = members[beams], key[beams] + keys[added], cost[beams] + added_cost[beams, added]
        members[np.arange(len(beams)), added] = True
        added_cost, uncovered = added_cost[beams] + shared[added], uncovered[beams] * (1 - parts[added])
        if values[beams[0], added[0]] > best_value:
            best, best_value = members[0], values[beams[0], added[0]]
    return tuple(np.flatnonzero(best).tolist())


def _best_distinct(values: NDArray[np.float64], keys: NDArray[np.uint64]) -> NDArray[np.intp]:
    """Return the positions of the `BEAMS` highest finite values that have distinct keys, best first."""
    order = np.flatnonzero(values > -np.inf)
    if len(order) > BEAMS**2:  # Each beam makes a given set at most once, so these hold enough distinct ones.
        order = order[values[order] >= np.partition(values[order], -(BEAMS**2))[-(BEAMS**2)]]
    order = order[np.argsort(-values[order], kind="stable")]
    return order[np.sort(np.unique(keys[order], return_index=True)[1])[:BEAMS]]
