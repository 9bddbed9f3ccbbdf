"""Matching a rewritten paragraph with its source sentences, and with other drafts of it."""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby, pairwise

import numpy as np

from vidpara.records import Caption
from vidpara.text.cider import LENGTH_SIGMA
from vidpara.text.content import bag_of_words, content_stems
from vidpara.text.tokens import ngrams, words

POSITION_WEIGHT = 0.05  # With no words to go by, a sentence matches the source at the same relative position.


def align(sentences: Sequence[str], sources: Sequence[str]) -> list[int]:
    """Match each sentence with a source, never going backwards, so that their total TF-IDF cosine is highest."""
    bags = bag_of_words([content_stems(text) for text in (*sentences, *sources)], idf=True)
    ours, theirs = ((np.arange(len(texts)) + 0.5) / len(texts) for texts in (sentences, sources))
    totals = bags[: len(sentences)] @ bags[len(sentences) :].T - POSITION_WEIGHT * abs(ours[:, None] - theirs)
    for row in range(1, len(totals)):
        totals[row] += np.maximum.accumulate(totals[row - 1])
    matches = [len(sources) - 1]
    for scores in totals[::-1]:
        matches.append(int(scores[: matches[-1] + 1].argmax()))
    return matches[:0:-1]


def with_source_times(sentences: Sequence[str], sources: Sequence[Caption]) -> list[Caption]:
    """Give each sentence the times and ``heard`` of its source. Sentences that share a source divide its span."""
    captions = []
    matches = align(sentences, [source.text for source in sources]) if sentences else []
    for match, group in groupby(zip(matches, sentences, strict=True), key=lambda pair: pair[0]):
        captions += divide_span(sources[match], [text for _, text in group])
    return captions


def divide_span(source: Caption, texts: Sequence[str]) -> list[Caption]:
    """Make a caption of each text, with an equal part of the span of `source`, and with its ``heard``."""
    span = source.span
    edges = np.linspace(span.start, span.end, len(texts) + 1).tolist() if span else []
    spans = pairwise(edges) if span else [(source.start, source.end)] * len(texts)
    return [Caption(text, start=a, end=b, heard=source.heard) for text, (a, b) in zip(texts, spans, strict=True)]


def consensus(drafts: Sequence[str]) -> int:
    """Find the draft that agrees best with the others in its n-grams and length (minimum Bayes risk decoding)."""
    tokens = [words(draft) for draft in drafts]
    bags = [bag_of_words([map(" ".join, Counter(ngrams(draft, n))) for draft in tokens], idf=False) for n in (1, 2, 3)]
    lengths = np.array(list(map(len, tokens)))
    agreement = sum(bag @ bag.T for bag in bags) * np.exp(-((lengths[:, None] - lengths) ** 2) / (8 * LENGTH_SIGMA**2))
    return int((agreement.sum(1) - agreement.diagonal()).argmax())
