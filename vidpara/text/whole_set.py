"""Choosing a paragraph's sentences together, where one at a time would miss a better set."""

import numpy as np
from numpy.typing import NDArray

LENGTH_SPREAD = 0.35  # How far, in log words, people's paragraphs about one video stray from their usual length.
REPEAT_COST = 0.1  # For each trigram that two sentences share.
BEAMS = 64


def best_set(
    scores: NDArray[np.float64], lengths: NDArray[np.int64], shared: NDArray[np.float64], most: int, words: float
) -> tuple[int, ...]:
    """Find, by beam search, up to `most` sentences that are good, do not repeat and come to about `words` words.

    A sentence's score stands for its cosine with the ideal paragraph. Sentences that do not
    overlap add up as orthogonal vectors do, each as long as the root of its word count.

    Args:
        shared: ``(sentences, sentences)``: the trigrams that two have in common, or infinity if they may not meet.
    """
    gains = scores.clip(1e-3) * np.sqrt(lengths)
    found: dict[tuple[int, ...], float] = {(): -np.inf}
    beam: list[tuple[int, ...]] = [()]
    for _ in range(min(most, len(scores))):
        grown: dict[tuple[int, ...], float] = {}
        for members in map(list, beam):
            total = lengths[members].sum() + lengths
            repeats = np.triu(shared[np.ix_(members, members)], 1).sum() + shared[members].sum(0)
            values = np.log((gains[members].sum() + gains) / np.sqrt(total)) - REPEAT_COST * repeats
            values -= np.log(total / words) ** 2 / (2 * LENGTH_SPREAD**2)
            values[members] = -np.inf
            grown |= {tuple(sorted([*members, i])): values[i] for i in np.flatnonzero(values > -np.inf).tolist()}
        beam = sorted(grown, key=grown.__getitem__, reverse=True)[:BEAMS]
        found |= {members: grown[members] for members in beam[:1]}
    return max(found, key=found.__getitem__)
