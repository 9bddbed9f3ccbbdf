"""The plain records that every layer passes around. Times are seconds."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias, get_args

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Image: TypeAlias = "NDArray[np.uint8]"  # RGB, (height, width, 3).
Text: TypeAlias = str | Sequence[str]  # A paragraph, or its sentences.
Detail: TypeAlias = Literal["brief", "normal", "full"]

DETAILS = get_args(Detail)
FULL_STOPS = ".!?…。！？।؟"
CLOSERS = "\"')]”’»」』"


class Segment(NamedTuple):
    """A stretch of a video.

    Attributes:
        start: Where it starts, in seconds.
        end: Where it ends.
        score: The proposer's confidence, if it gives one.
    """

    start: float
    end: float
    score: float | None = None


# Caption and Paragraph are not frozen, because Lightning's predict rebuilds what it returns field by field.
@dataclass
class Caption:
    """One sentence about a video.

    Attributes:
        text: The sentence, as it was written.
        start: When what it describes starts, in seconds. None if that is not known.
        end: When it ends, likewise.
        index: Its position among the candidates, as they were given.
        score: What it was ranked by: ``text_score + visual_weight * visual_score``.
        text_score: The summarizer's score.
        visual_score: The visual scorer's score.
        confidence: The estimated probability that it is true, if it was checked against the video.
        heard: Whether it is speech from the soundtrack, and not a description of the picture.
        speaker: Who said it, if a transcript names them.

    Examples:
        >>> caption = Caption("A dog barks", start=2.0, end=4.5)
        >>> caption.sentence, caption.span.end
        ('A dog barks.', 4.5)
    """

    text: str
    _: KW_ONLY
    start: float | None = None
    end: float | None = None
    index: int | None = None
    score: float | None = None
    text_score: float | None = None
    visual_score: float | None = None
    confidence: float | None = None
    heard: bool = False
    speaker: str | None = None

    @property
    def span(self) -> Segment | None:
        """Its start and end, if it has both."""
        return None if self.start is None or self.end is None else Segment(self.start, self.end)

    @property
    def sentence(self) -> str:
        """The text on one line, with a full stop if it lacked one."""
        text = " ".join(self.text.split())
        if not text or text.rstrip(CLOSERS).endswith(tuple(FULL_STOPS)):
            return text
        return text.rstrip(",;: ") + "."

    def __str__(self) -> str:
        return self.text


class Section(NamedTuple):
    """A titled part of a long video. Its sentences are those that start inside it."""

    title: str
    start: float
    end: float


class Attention(NamedTuple):
    """Where a model looked for each word.

    Attributes:
        words: The words, in order.
        times: The time of each clip, in seconds.
        weights: ``(words, clips)``. A clip that was not kept has none.
        kept: Which clips the decoder was given, if it was given only keyframes.
        scores: Each clip's keyframe score, from 0 to 1, if the model learned to select them.
    """

    words: list[str]
    times: NDArray[np.float64]
    weights: NDArray[np.float32]
    kept: NDArray[np.bool_] | None = None
    scores: NDArray[np.float32] | None = None


@dataclass
class Paragraph:
    """A description of one video.

    Attributes:
        captions: The chosen sentences, in time order.
        candidates: Everything that was considered, with its scores.
        video_id: The video's name in results, which is usually its file's stem.
        duration: When the video, or the part of it that was described, ends.
        speech: The whole transcript, if the pipeline had a transcriber.
        sections: The parts of a long video, in order and with no gaps. A short video has none.
        source: The video file, if there was one. The HTML page takes its thumbnails from it.
        attention: Where the model looked for each word, if it records that.

    Examples:
        >>> Paragraph([Caption("A man waves"), Caption("Hello!", heard=True)]).text
        'A man waves. [Speech: Hello!]'
    """

    captions: list[Caption]
    candidates: list[Caption] = field(default_factory=list, repr=False)
    _: KW_ONLY
    video_id: str | None = None
    duration: float | None = None
    speech: list[Caption] = field(default_factory=list, repr=False)
    sections: list[Section] = field(default_factory=list, repr=False)
    source: Path | None = field(default=None, repr=False, compare=False)
    attention: Attention | None = field(default=None, repr=False, compare=False)

    @property
    def text(self) -> str:
        """The sentences on one line. Those that were heard stand in ``[Speech: ...]``."""
        runs = groupby((caption for caption in self.captions if caption.sentence), lambda caption: caption.heard)
        texts = ((heard, " ".join(caption.sentence for caption in run)) for heard, run in runs)
        return " ".join(f"[Speech: {text}]" if heard else text for heard, text in texts)

    def by_section(self) -> list[tuple[Section, Paragraph]]:
        """Pair each of the `sections` with a paragraph of its own captions, candidates and speech."""
        boundaries = [section.start for section in self.sections[1:]]

        def inside(number: int, captions: list[Caption]) -> list[Caption]:
            return [caption for caption in captions if bisect_right(boundaries, caption.start or 0.0) == number]

        return [
            (section, Paragraph(inside(n, self.captions), inside(n, self.candidates), speech=inside(n, self.speech)))
            for n, section in enumerate(self.sections)
        ]

    def __str__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        from vidpara.export.html import to_fragment

        return to_fragment(self)


@dataclass(frozen=True)
class FeatureSpec:
    """What a feature row is. A model saves this, to refuse other features and to extract its own.

    Attributes:
        extractor: The encoder's name, if it is known.
        step: Seconds from one row to the next, if that is fixed and known.
    """

    width: int
    extractor: str | None = None
    step: float | None = None

    def __str__(self) -> str:
        origin = f" from {self.extractor}" if self.extractor else ""
        spacing = f", a row every {self.step:g} s" if self.step else ""
        return f"{self.width}-wide features{origin}{spacing}"

    def accepts(self, other: FeatureSpec) -> bool:
        """Whether the widths agree, and the extractors too where both are known."""
        if not (self.extractor and other.extractor):
            return self.width == other.width
        own, others = self.extractor.split(" + "), other.extractor.split(" + ")  # A name for each joined stream.
        return self.width == other.width and len(own) == len(others) and all(map(_same_model, own, others))


def _same_model(*names: str) -> bool:
    """Compare folders by their digests, and hub models without their revisions. A download stands in by its name."""
    if all("#" in name for name in names):
        return len({name.rpartition("#")[2] for name in names}) == 1
    if any("#" in name for name in names):
        return len({re.split("[#@]", name)[0].rpartition("/")[2] for name in names}) == 1
    return len({name.partition("@")[0] for name in names}) == 1


class Features(NamedTuple):
    """One video's ``(rows, width)`` features, and the time at the centre of each row."""

    rows: NDArray[np.float32]
    times: NDArray[np.float64]
    duration: float
    spec: FeatureSpec
