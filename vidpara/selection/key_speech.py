"""Choosing the spoken sentences that belong in a paragraph."""

import heapq
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from vidpara.records import Caption
from vidpara.text.content import content_stems

MIN_CONTENT_WORDS = 2
SHORT_TRANSCRIPT = 4  # A transcript of so many sentences is kept whole.
ONE_OFF_WEIGHT = 0.25  # The weight of a word that occurs in only one sentence.

_SMALL_TALK = frozenset(
    content_stems("""
    ok okay alright right yes yeah yep no not oh ah uh um hmm huh wow hey hi hello bye goodbye thanks thank please sorry
    well just like really actually basically now go going gonna get got come let's know mean think good great nice
    thing stuff guys everyone welcome back up down out off watching subscribe channel much time
    i'm i'll i've it's that's there's here's what's he's she's we're we'll you're you'll don't can't
    """)
)


def with_key_speech(
    captions: Sequence[Caption], speech: Sequence[Caption], max_sentences: int | None = None
) -> list[Caption]:
    """Merge the key sentences of a transcript into a paragraph, in time order and marked as heard.

    The transcript is cut into equal stretches, and each gives the sentence whose words matter most to the whole.
    Small talk and repeats are left out. The number of stretches grows with the square root of the transcript's
    length: 4 of 4 sentences, 10 of 25, 40 of 400.

    Args:
        captions: The paragraph's sentences about the picture, in time order.
        speech: The whole transcript, in time order. Sentences without times go after the captions.
        max_sentences: A limit on the total. Speech may take half of it, or more if the captions leave room.

    Returns:
        The captions, and the chosen spoken sentences with ``heard=True``.

    Example:
        >>> seen = [Caption("A man holds a pan.", start=0, end=9)]
        >>> said = [Caption("Okay, hi guys.", start=0, end=2), Caption("Melt the butter first.", start=3, end=5)]
        >>> [(caption.text, caption.heard) for caption in with_key_speech(seen, said)]
        [('A man holds a pan.', False), ('Melt the butter first.', True)]
    """
    informative: dict[tuple[str, ...], Caption] = {}
    for sentence in speech:
        if len(set(_content(sentence))) >= MIN_CONTENT_WORDS:
            informative.setdefault(tuple(sentence.sentence.casefold().split()), sentence)
    spoken = list(informative.values())
    count = min(len(spoken), round(math.sqrt(SHORT_TRANSCRIPT * len(spoken))))
    if max_sentences is not None and count:
        count = min(count, max(max_sentences - len(captions), max_sentences // 2))
        captions = _best_of_each_stretch(captions, [c.score or 0.0 for c in captions], max_sentences - count)
    key = [replace(sentence, heard=True) for sentence in _best_of_each_stretch(spoken, _importance(spoken), count)]
    if any(caption.start is None for caption in [*captions, *key]):
        return [*captions, *key]
    return list(heapq.merge(captions, key, key=lambda caption: caption.start or 0.0))


def _content(sentence: Caption) -> list[str]:
    return [stem for stem in content_stems(sentence.text) if stem not in _SMALL_TALK]


def _importance(sentences: Sequence[Caption]) -> list[float]:
    """Score each sentence by how often the transcript returns to its words, with a mild penalty for length."""
    stems = [set(_content(sentence)) for sentence in sentences]
    frequency = Counter(stem for sentence in stems for stem in sentence)
    return [
        math.fsum(ONE_OFF_WEIGHT + math.log(frequency[stem]) for stem in own) / math.sqrt(len(sentence.text))
        for sentence, own in zip(sentences, stems, strict=True)
    ]


def _best_of_each_stretch(captions: Sequence[Caption], scores: Sequence[float], count: int) -> list[Caption]:
    if count >= len(captions):
        return list(captions)
    stretches = np.array_split(np.arange(len(captions)), count) if count else []
    return [captions[max(stretch.tolist(), key=scores.__getitem__)] for stretch in stretches]
