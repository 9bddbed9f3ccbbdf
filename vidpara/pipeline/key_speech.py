"""Choosing the spoken sentences that belong in a paragraph."""

import heapq
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
import torch

from vidpara import zoo
from vidpara.records import Caption
from vidpara.selection.selection import summary_length
from vidpara.text.content import content_stems

if TYPE_CHECKING:
    from vidpara.models import CaptionSummarizer

MIN_CONTENT_WORDS = 2  # Scores are relative to the transcript, so in one of "Okay. Thank you." something scores well.


def with_key_speech(
    captions: Sequence[Caption],
    speech: Sequence[Caption],
    max_sentences: int | None = None,
    device: str | torch.device = "cpu",
) -> list[Caption]:
    """Merge the key sentences of a transcript into a paragraph, in time order and marked as heard.

    Repeats, and what ``summarizer-transcripts`` scores as small talk, are left out. The rest is cut into equal
    stretches, and each gives its best sentence: 4 of 4 sentences, 10 of 25, 40 of 400.

    Args:
        captions: The paragraph's sentences about the picture, in time order.
        speech: The whole transcript, in time order. Sentences without times go after the captions.
        max_sentences: A limit on the total. Speech may take half of it, or more if the captions leave room.
        device: Where the summarizer runs.

    Returns:
        The captions, and the chosen spoken sentences with ``heard=True``.

    Examples:
        >>> seen = [Caption("A man holds a pan.", start=0, end=9)]
        >>> said = [Caption("Okay, hi guys.", start=0, end=2), Caption("Melt the butter first.", start=3, end=5)]
        >>> [(caption.text, caption.heard) for caption in with_key_speech(seen, said)]
        [('A man holds a pan.', False), ('Melt the butter first.', True)]
    """
    spoken = _worth_telling([replace(said, heard=True) for said in speech if said.sentence], device)
    count = summary_length(len(spoken))
    if max_sentences is not None and count:
        count = min(count, max(max_sentences - len(captions), max_sentences // 2))
        captions = _best_of_each_stretch(captions, max_sentences - count)
    key = [replace(said, score=None) for said in _best_of_each_stretch(spoken, count)]  # No caption's score compares.
    if any(caption.start is None for caption in [*captions, *key]):
        return [*captions, *key]
    return list(heapq.merge(captions, key, key=lambda caption: caption.start or 0.0))


@cache
def _summarizer(multilingual: bool) -> "CaptionSummarizer":
    from vidpara.models.vpcsum.summarizer.module import MULTILINGUAL_ENCODER, CaptionSummarizer

    folder = zoo.folder(zoo.TRANSCRIPT_SUMMARIZER)
    if multilingual:
        return CaptionSummarizer.from_pretrained(folder, encoder=MULTILINGUAL_ENCODER)
    return CaptionSummarizer.from_pretrained(folder)


@torch.no_grad()
def _worth_telling(speech: list[Caption], device: str | torch.device) -> list[Caption]:
    """Return the sentences that are neither small talk nor repeats, with their scores."""
    firsts: dict[str, int] = {}
    for position, said in enumerate(speech):
        if len(set(content_stems(said.text))) >= MIN_CONTENT_WORDS:
            firsts.setdefault(said.sentence.casefold(), position)
    if not firsts:
        return []
    from vidpara.models.vpcsum.summarizer.module import needs_multilingual  # Lightning is slow to import.

    summarizer = _summarizer(needs_multilingual(speech)).to(device)
    # Not `score`, which would warn of a stray sentence in another script, with advice that cannot be followed here.
    scores = summarizer([speech])[0][0].sigmoid().tolist()
    scored = (replace(speech[position], score=scores[position]) for position in firsts.values())
    return [said for said in scored if not summarizer.selection.is_small_talk(said)]


def _best_of_each_stretch(captions: Sequence[Caption], count: int) -> list[Caption]:
    if count >= len(captions):
        return list(captions)
    stretches = np.array_split(np.arange(len(captions)), count) if count else []
    return [max((captions[i] for i in stretch), key=lambda caption: caption.score or 0.0) for stretch in stretches]
