"""The records of a data set, and dividing them into splits."""

import random
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

from vidpara.errors import DataError, SettingError, first_few, warn
from vidpara.paths import PathLike
from vidpara.readers.entries import split_speech
from vidpara.records import Caption, Segment

Table: TypeAlias = list[dict[str, Any]] | PathLike  # Or a DataFrame. vidpara does not depend on pandas.

_WORDLESS = "sentences with no word"


class Event(NamedTuple):
    """A sentence and its time span.

    Attributes:
        text: The sentence.
        start, end: Seconds from the start of the video.
    """

    text: str
    start: float
    end: float

    @property
    def span(self) -> Segment:
        """The start and end."""
        return Segment(self.start, self.end)


class Example(NamedTuple):
    """One video's text.

    Attributes:
        id: The video's name in the annotations.
        references: Whole paragraphs. In a training batch, the first is the one to learn.
        events: The sentences that have times, sorted by start.
        duration: The video's length in seconds, if it is known.
        candidates: What earlier stages proposed or wrote, for the later stages of VPCSum to learn from.
    """

    id: str
    references: tuple[str, ...]
    events: tuple[Event, ...] = ()
    duration: float | None = None
    candidates: tuple[Caption, ...] = ()

    @property
    def spans(self) -> list[Segment]:
        """The events' times. A span with several sentences is listed once."""
        return list(dict.fromkeys(event.span for event in self.events))


Splits = dict[str, list[Example]]


def examples_of(
    source: object, videos: Iterable[tuple[str, Iterable[Sequence[Caption]], float | None]]
) -> list[Example]:
    """Make examples of what annotations say, leaving out the captions that describe nothing in the picture.

    A video with no captions, or only speech, is left out too: that is how vidpara's own results list a blank one.

    Args:
        source: What messages call the annotations.
        videos: Each video's id, paragraphs and duration. Each paragraph becomes a reference, in its own order,
            and the first one's timed captions become the events.
    """
    examples, blank, left_out = [], [], Counter[str]()
    for video, paragraphs, duration in videos:
        written = [[run for one in captions for run in split_speech(one) if run.sentence] for captions in paragraphs]
        others = Counter(kind for captions in written for caption in captions if (kind := _no_target(caption)))
        kept = [some for captions in written if (some := [caption for caption in captions if not _no_target(caption)])]
        if kept:
            references = tuple(" ".join(caption.sentence for caption in captions) for captions in kept)
            examples.append(Example(video, references, events_of(kept[0]), duration))
            left_out += others
        elif others[_WORDLESS]:
            raise DataError(f"{source}: the video {video} has only {_WORDLESS}. Describe what it shows, or remove it.")
        else:
            blank.append(video)
    if blank and not examples:
        raise DataError(f"{source}: its videos have no text, or only speech ({first_few(blank)}). Say what they show.")
    if blank:
        warn(f"{source}: left out {len(blank):,} videos that have no text, or only speech: {first_few(blank)}.")
    if left_out:
        counts = " and ".join(f"{count:,} {kind}" for kind, count in left_out.items())
        warn(f"{source}: left out {counts}, since a model learns to describe what it sees.")
    return examples


def events_of(captions: Iterable[Caption]) -> tuple[Event, ...]:
    """Return an event for each caption that has times and describes the picture."""
    seen = (caption for caption in captions if not caption.heard)
    return tuple(Event(" ".join(c.text.split()), span.start, span.end) for c in seen if (span := c.span))


def has_words(text: str) -> bool:
    """Tell whether a text has a letter or a digit, in any script."""
    return any(map(str.isalnum, text))


def _no_target(caption: Caption) -> str | None:
    if caption.heard:
        return "rows of speech"
    return None if has_words(caption.text) else _WORDLESS


def hold_out(examples: Sequence[Example], share: float, seed: int) -> tuple[list[Example], list[Example]]:
    """Split off a seeded fraction of the videos, whatever their order. Return the rest, then that fraction."""
    if not 0 <= share < 1:
        raise SettingError(f"The share held out cannot be {share}. Give a fraction from 0 up to 1, or a file.")
    count = max(round(share * len(examples)), 1) if share else 0
    if count and count >= len(examples):
        raise DataError(f"{len(examples)} video(s) are too few to hold out {share:.0%}. Add videos, or set val=0.")
    held = set(random.Random(seed).sample(sorted(example.id for example in examples), count))
    return [e for e in examples if e.id not in held], [e for e in examples if e.id in held]


def split_off(read: Callable[[Any], list[Example]], train: Any, val: Any, test: Any, seed: int) -> Splits:
    """Read each split that is a file or a table, and hold out of the training videos each that is a fraction."""
    splits = {"train": read(train) if _is_given(train) else []}
    for name, source in [("test", test), ("val", val)]:
        if not isinstance(source, int | float):
            splits[name] = read(source) if _is_given(source) else []
        elif _is_given(train):
            splits["train"], splits[name] = hold_out(splits["train"], source, seed)
    return splits


def _is_given(source: object) -> bool:
    return bool(source) if isinstance(source, str) else source is not None  # A DataFrame has no truth value.
