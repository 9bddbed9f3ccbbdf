"""Features of a sentence beyond its embedding: its place in time, its likeness to the others, and its salience."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from vidpara.records import Caption, Segment
from vidpara.selection.selection import SMALL_TALK_WORDS
from vidpara.spans import as_array, tiou
from vidpara.text.content import bag_of_words, content_stems
from vidpara.text.tokens import QUOTATION, ngrams, words

TIME_FEATURES, AGREEMENT_FEATURES, SALIENCE_FEATURES = 7, 11, 21
NEIGHBOURS = 3  # A sentence's context is this many sentences on each side.
# Text is prose if up to the first share of its sentences are very short, ask a question or say "I", "you" or "we",
# outside quotations. From the second share on, it is talk.
PROSE_SHARE, TALK_SHARE = 0.15, 0.3
TALK_LEAD = 0.125  # How much the opening of talk is favoured, where that of prose has 1.
MIN_SPREAD = 0.3  # Added to a feature's standard deviation, so that slight differences stay slight.
PASSAGE_REACH, PASSAGE_WEIGHT = 25, 2.0  # Sentences on each side, and their weight against the sentence's own.
_PERSONS = ({"i", "me", "my"}, {"you", "your"}, {"we", "us", "our", "let"})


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


def salience_features(
    texts: Sequence[str], token_ranks: Sequence[NDArray[np.float64]], embeddings: NDArray[np.float32]
) -> NDArray[np.float32]:
    """Describe how much each sentence of a document says, and how central it is, whatever the subject.

    Time and memory are linear in the document's length. Each column is scaled to a spread of about 1, and then
    standardized within the document, which is what lets a model carry over from one kind of text to another.

    Args:
        texts: The sentences, in order.
        token_ranks: For each, its tokens' places in the encoder's vocabulary, from 0 to 1. A vocabulary is
            ordered by frequency, so this measures how rare a word is without a corpus.
        embeddings: ``(sentences, width)`` means of the encoder's token vectors, not normalized.

    Returns:
        ``(sentences, SALIENCE_FEATURES)``.
    """
    stems, styles = zip(*map(_wording, texts), strict=True)
    count, sizes = len(texts), np.array(list(map(len, stems)))
    frequency = Counter(stem for own in stems for stem in own)
    rows, seen = [], set[str]()
    for own, ranks in zip(stems, token_ranks, strict=True):
        logs, new = [math.log(frequency[stem]) for stem in own], own - seen
        seen |= new
        rarity = np.log(ranks) if len(ranks) else np.zeros(1)
        rows.append([
            2 * math.fsum(logs) / (len(own) + 1),  # The document returns to its words.
            # The same, without the words that are everywhere.
            math.fsum(log * (1 - log / math.log(count + 1)) for log in logs) / math.sqrt(len(own) + 1),
            4 * len(new) / (len(own) + 1),
            2 * sum(frequency[stem] > 1 for stem in new) / math.sqrt(len(own) + 1),  # It brings up a topic.
            3 * rarity.mean(),
            rarity.max(),
        ])  # fmt: skip

    norms, vectors = np.linalg.norm(embeddings, axis=1).clip(1e-6), _unit(embeddings)
    weighted = sizes[:, None].astype(np.float32) * vectors
    others = [vectors.sum(0) - vectors, weighted.sum(0) - weighted, _sum_of_neighbours(weighted)]
    columns = [6 * (vectors * _unit(other)).sum(1) for other in others]
    position, answers = np.linspace(0, 3, count), np.append(0, [2 * text.endswith("?") for text in texts[:-1]])
    columns += [position, answers, 8 * np.log(norms / np.median(norms)).clip(-0.5, 0.5)]
    table = np.hstack([np.array(styles), np.array(rows), np.stack(columns, 1)])
    return ((table - table.mean(0)) / (table.std(0) + MIN_SPREAD)).astype(np.float32)


def lead_prior(captions: Sequence[Caption]) -> NDArray[np.float32]:
    """Favour the first sentences, by 1 / √position. Writers put what matters first, and speakers much less so."""
    weight = TALK_LEAD
    if not any(caption.heard or caption.speaker or caption.start is not None for caption in captions):
        talk = np.mean([_sounds_spoken(caption.text) for caption in captions])
        weight = float(np.interp(talk, [PROSE_SHARE, TALK_SHARE], [1, TALK_LEAD]))
    counted = np.array([len(words(caption.text)) > SMALL_TALK_WORDS for caption in captions])  # No greeting or heading.
    prior = weight * counted / np.sqrt(counted.cumsum().clip(1))
    return (prior - prior.mean()).astype(np.float32)


def relevance(embeddings: NDArray[np.float32], query: NDArray[np.float32]) -> NDArray[np.float32]:
    """Rate each sentence, from 0 to 1, by its cosine with a query and by that of the passage that it stands in."""
    cosines = embeddings @ query
    # An answer runs over several sentences, few of which repeat the question. A passage is up to a tenth of the text.
    reach = min(len(cosines) // 20, PASSAGE_REACH)
    kernel = np.bartlett(2 * reach + 3)[1:-1]
    passage = np.convolve(cosines, kernel, "same") / np.convolve(np.ones_like(cosines), kernel, "same")
    rated = cosines + PASSAGE_WEIGHT * passage
    return (rated - rated.min()) / max(np.ptp(rated), 1e-6)


@lru_cache(maxsize=2**16)  # Training asks again in every epoch.
def _wording(text: str) -> tuple[frozenset[str], tuple[float, ...]]:
    """Return a sentence's content stems, and the features that depend on it alone."""
    tokens, stems = words(text), frozenset(content_stems(text))
    length = len(tokens)
    return stems, (
        math.log1p(min(length, 60)),
        math.log1p(min(len(stems), 30)),
        6 * len(stems) / (length + 2),
        8 * (1 - len(set(tokens)) / max(length, 1)),  # Stammering.
        2 * text.endswith("?"),
        2 * any(map(str.isdigit, text)),
        *(15 * uses / (length + 2) for uses in _persons(tokens)),
    )


def _sounds_spoken(text: str) -> bool:
    unquoted = QUOTATION.sub("", f" {text}")
    return len(words(text)) <= 3 or "?" in unquoted or any(_persons(words(unquoted)))


def _persons(tokens: Sequence[str]) -> list[int]:
    """Count the English pronouns of the speaker, of the listener and of both."""
    return [sum(token.partition("'")[0] in pronouns for token in tokens) for pronouns in _PERSONS]


def _sum_of_neighbours(rows: NDArray[np.float32]) -> NDArray[np.float32]:
    padded = np.pad(rows, [(NEIGHBOURS, NEIGHBOURS), (0, 0)])
    return sum((padded[shift : shift + len(rows)] for shift in range(2 * NEIGHBOURS + 1)), -rows)


def _unit(rows: NDArray[np.float32]) -> NDArray[np.float32]:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-3)
