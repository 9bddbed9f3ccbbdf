"""Training targets for an extractive summarizer."""

from collections import Counter
from collections.abc import Sequence, Set

import numpy as np

from vidpara.text.content import stem
from vidpara.text.tokens import ngrams

Words = Sequence[str]

EXTRA_WORDS = 4  # Added to a sentence's length, so that a word or two cannot have a perfect precision.


def rouge_l(first: Words, second: Words) -> float:
    """ROUGE-L F1: twice the longest common subsequence, over the sum of both lengths."""
    # Bit-parallel (Hyyrö 2004): one integer holds a whole row of the usual table.
    positions: dict[str, int] = {}
    for index, word in enumerate(first):
        positions[word] = positions.get(word, 0) | 1 << index
    row = ones = (1 << len(first)) - 1
    for word in second:
        matches = row & positions.get(word, 0)
        row = ((row + matches) | (row - matches)) & ones
    return 2 * (len(first) - row.bit_count()) / max(len(first) + len(second), 1)


def soft_labels(captions: Sequence[Words], gold: Sequence[Words]) -> list[float]:
    """Label each caption with its best ROUGE-L against any gold sentence (VPCSum, Eq. 2)."""
    return [max((rouge_l(sentence, caption) for sentence in gold), default=0.0) for caption in captions]


def precision_labels(sentences: Sequence[Words], references: Sequence[Words]) -> list[float]:
    """Label each sentence by the share of its stems, and pairs of them, that are in the references.

    A summary of speech rewords and merges, so no sentence matches one of its own as Eq. 2 expects. The shares are
    standardized within the document and put through a sigmoid, since domains differ in how much they copy.
    """

    def grams(tokens: Words) -> Counter[tuple[str, ...]]:
        stems = list(map(stem, tokens))
        return Counter(ngrams(stems, 1) + ngrams(stems, 2))

    wanted = list(map(grams, references))
    matches = [sum((own & reference).total() for reference in wanted) for own in map(grams, sentences)]
    shares = np.array(matches) / (np.array(list(map(len, sentences))) + EXTRA_WORDS)
    return (1 / (1 + np.exp((shares.mean() - shares) / (shares.std() + 1e-6)))).tolist()


def hard_labels(captions: Sequence[Words], reference: Words, most: int) -> list[float]:
    """Mark up to `most` captions, adding the one that most raises ROUGE-1 plus ROUGE-2 while any does."""
    grams = [[set(ngrams(caption, n)) for n in (1, 2)] for caption in captions]
    wanted = [set(ngrams(reference, n)) for n in (1, 2)]
    chosen: list[int] = []

    def score(indices: list[int]) -> float:
        return sum(_f1(set().union(*(grams[i][n] for i in indices)), wanted[n]) for n in (0, 1))

    while captions and len(chosen) < most:
        best = max(range(len(captions)), key=lambda i: score([*chosen, i]))
        if score([*chosen, best]) <= score(chosen):
            break
        chosen.append(best)
    return [float(i in chosen) for i in range(len(captions))]


def _f1(found: Set[tuple[str, ...]], wanted: Set[tuple[str, ...]]) -> float:
    return 2 * len(found & wanted) / max(len(found) + len(wanted), 1)
