"""`VideoCaptions`: what a file says about one video."""

from typing import NamedTuple, Self

from vidpara.records import Caption, Text


class VideoCaptions(NamedTuple):
    """One video's captions, as a file gives them.

    Attributes:
        captions: In the file's order, except that the timed rows of a table are sorted by time.
        sentences: Whether the captions are known to be the sentences of one paragraph. Bare strings
            may also be whole paragraphs: they are separate references, but one prediction.
        duration: The video's length in seconds, if the file states it.
        unclear: Whether the captions come from several rows of a table, not all with times. They are taken
            for sentences, but may be alternative descriptions.
        spoken: Whether they are subtitle cues or transcript segments, which need not be whole sentences.
        alternatives: Whether the layout says that each is a complete description, as in COCO, MSR-VTT and VATEX.
    """

    captions: list[Caption]
    sentences: bool
    duration: float | None = None
    unclear: bool = False
    spoken: bool = False
    alternatives: bool = False

    @property
    def paragraphs(self) -> list[str]:
        """The captions as references: one paragraph of sentences, or else a paragraph each."""
        texts = [caption.sentence if self.sentences else caption.text for caption in self.captions]
        return [text for text in ([" ".join(texts)] if self.sentences else texts) if text.strip()]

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
