"""The records of a data set: events, examples and batches."""

import random
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from vidpara.errors import DataError, SettingError
from vidpara.paths import PathLike
from vidpara.records import Caption, Features, FeatureSpec, Segment
from vidpara.runtime import pad_rows
from vidpara.video.source import Video

REPAIRED_SECONDS = 1.0  # The length given to an event that has none.

Table: TypeAlias = PathLike | list[dict[str, Any]]  # Or a DataFrame. vidpara does not depend on pandas.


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


class Batch(NamedTuple):
    """Some videos, with their features padded to the longest.

    There are no rows if the data set has no features, or if the model sets ``needs_features = False``.

    Attributes:
        examples: Each video's text.
        features: ``(batch, rows, width)``.
        mask: ``(batch, rows)``, true at real rows.
        videos: The videos as inference methods take them: unpadded features and, for a folder of
            videos, the file's ``path`` and its frames. Empty for a data set of text alone.
    """

    examples: list[Example]
    features: Tensor
    mask: Tensor
    videos: list[Video]

    @classmethod
    def collate(cls, items: Sequence[tuple[Example, Features | None] | tuple[Example, Features | None, Path]]) -> Self:
        """Make a batch of `items`: each is an example, its features or None, and optionally its video file."""
        examples, features = [item[0] for item in items], [item[1] for item in items if item[1] is not None]
        paths = [item[2] if len(item) == 3 else None for item in items]
        if not features:
            videos = [Video(None, e.id, path, duration=e.duration) for e, path in zip(examples, paths, strict=True)]
            empty = torch.zeros(len(items), 0, 0), torch.zeros(len(items), 0, dtype=torch.bool)
            return cls(examples, *empty, videos if all(paths) else [])
        padded, mask = pad_rows([torch.from_numpy(one.rows) for one in features])
        # Each video is a view of the batch, so that a loader's worker sends its features only once.
        videos = [
            Video(partial(_unpadded, padded, index, *one[1:]), example.id, path, duration=one.duration)
            for index, (example, one, path) in enumerate(zip(examples, features, paths, strict=True))
        ]
        return cls(examples, padded, mask, videos)

    def to(self, device: torch.device, **options: Any) -> Self:
        """Return the batch with its tensors on `device`. `options` go to ``Tensor.to``."""
        return self._replace(features=self.features.to(device, **options), mask=self.mask.to(device, **options))


def _unpadded(batch: Tensor, index: int, times: NDArray[np.float64], duration: float, spec: FeatureSpec) -> Features:
    return Features(batch[index, : len(times)].numpy(), times, duration, spec)


def example_of(video_id: str, paragraphs: Iterable[Sequence[Caption]], duration: float | None) -> Example:
    """Make a reference of each list of captions, in its own order, and events of the first one's timed captions."""
    paragraphs = [[caption for caption in captions if caption.sentence] for captions in paragraphs]
    references = tuple(" ".join(caption.sentence for caption in captions) for captions in paragraphs if captions)
    if not references:
        raise DataError(f"The annotations give no text for the video {video_id}. Add some, or remove it.")
    return Example(video_id, references, events_of(paragraphs[0]), duration)


def events_of(captions: Iterable[Caption]) -> tuple[Event, ...]:
    """Return an event for each caption that has times."""
    return tuple(Event(" ".join(c.text.split()), span.start, span.end) for c in captions if (span := c.span))


def repair_events(example: Example, counts: Counter[str]) -> Example:
    """Bring every event inside its video with a positive length, and sort them. Add what was done to `counts`."""
    duration = example.duration or float("inf")
    events = []
    for text, start, end in example.events:
        counts.update(
            {"reversed": start > end, "empty": start == end, "overlong": max(start, end) > duration},
            negative=min(start, end) < 0,
            outside=min(start, end) >= duration,
        )
        start, end = (min(max(time, 0.0), duration) for time in sorted([start, end]))
        if start == end:
            end = min(start + REPAIRED_SECONDS, duration)
            start = max(end - REPAIRED_SECONDS, 0.0)
        events.append(Event(text, start, end))
    return example._replace(events=tuple(sorted(events, key=lambda event: (event.start, event.end))))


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
