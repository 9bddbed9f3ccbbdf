"""`VideoCaptions`: what a file says about one video."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple, Self

from vidpara.records import Caption, Text
from vidpara.text.fragments import detect_language, join_fragments, split_prose

SPEAKING_RATE = 15  # Characters a second.

SPEECH_RUN = re.compile(r"\[Speech: ((?:[^\[\]]|\[[^\[\]]*\])*)\]")  # As in `Paragraph.text`.
_SPEECH_LABEL = re.compile(r"\[Speech(?:, ([^\]]+))?\] ")


class VideoCaptions(NamedTuple):
    """One video's captions, as a file gives them.

    Attributes:
        captions: In the file's order, except that the timed rows of a table are sorted by time.
        sentences: Whether the captions are known to be the sentences of one paragraph. Bare strings
            may also be whole paragraphs: they are separate references, but one prediction.
        duration: The video's length in seconds, if the file states it.
        unclear: Whether they come from several rows with no times, or the same times, and the file does not say
            whether those are sentences or alternative descriptions.
        spoken: Whether they are speech or prose, which `as_sentences` regroups, and not a sentence each.
        alternatives: The captions of each separate description, if there are several, as by several annotators.
    """

    captions: list[Caption]
    sentences: bool
    duration: float | None = None
    unclear: bool = False
    spoken: bool = False
    alternatives: Sequence[list[Caption]] = ()

    @property
    def references(self) -> list[list[Caption]]:
        """The captions of each separate description."""
        return list(self.alternatives) or [self.captions]

    def as_sentences(self, language: str | None = None) -> list[Caption]:
        """Return captions as they are, and speech or prose as whole sentences. `language` is an ISO 639-1 code."""
        if not self.spoken:
            return self.captions
        if any(caption.start is not None for caption in self.captions):
            return join_fragments(self.captions, language)
        language = language or detect_language(" ".join(caption.text for caption in self.captions)) or "en"
        return [
            replace(paragraph, text=sentence.text, speaker=sentence.speaker or paragraph.speaker)
            for paragraph in self.captions
            for sentence in split_prose(paragraph.text, language)
        ]

    @property
    def paragraphs(self) -> list[str]:
        """The captions as references: one paragraph of sentences, or else a paragraph each."""
        parts = self.references if self.sentences or self.alternatives else [[caption] for caption in self.captions]
        as_given = bool(self.alternatives) or not self.sentences
        texts = (p[0].text if as_given and len(p) == 1 else " ".join(c.sentence for c in p) for p in parts)
        return [text for text in texts if text.strip()]

    @property
    def prediction(self) -> Text:
        """The captions as one predicted paragraph: a single string, or its sentences."""
        texts = [caption.text for caption in self.captions]
        return texts[0] if len(texts) == 1 and not self.sentences else texts

    @property
    def out_of_order(self) -> bool:
        """Whether every caption has times, and one of them starts before the one that precedes it."""
        starts = [caption.span.start for caption in self.captions if caption.span]
        return len(starts) == len(self.captions) and starts != sorted(starts)

    def in_time_order(self) -> Self:
        """Return the entry with its captions sorted by start, then end. Unless all have times, it is unchanged."""
        if not all(caption.span for caption in self.captions):
            return self
        return self._replace(captions=sorted(self.captions, key=lambda caption: (caption.start, caption.end)))


def with_speech_mark(caption: Caption) -> Caption:
    """Turn the label of ``[Speech] Hello.`` or ``[Speech, Ann] Hello.`` into the caption's fields."""
    if not (label := _SPEECH_LABEL.match(caption.text)):
        return caption
    return replace(caption, text=caption.text[label.end() :], heard=True, speaker=label[1] or caption.speaker)


def split_speech(caption: Caption) -> list[Caption]:
    """Part ``He waves. [Speech: Hello.]`` into what was seen and what was heard. Either may be empty."""
    runs = enumerate(SPEECH_RUN.split(caption.text))
    return [replace(caption, text=run.strip(), heard=caption.heard or position % 2 == 1) for position, run in runs]


def with_ends(speech: Sequence[Caption]) -> list[Caption]:
    """Close each open segment at its neighbour. The last one ends after the time that it takes to say."""
    closed = list(speech)
    for position, (said, following) in enumerate(pairwise([*speech, Caption("")])):
        if said.start is None and said.end is not None:
            closed[position] = replace(said, start=min(closed[position - 1].end or 0.0, said.end) if position else 0.0)
        elif said.start is not None and said.end is None:
            end = following.start or round(said.start + len(said.text) / SPEAKING_RATE, 3)
            closed[position] = replace(said, end=max(end, said.start))
    return closed
