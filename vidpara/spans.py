"""Arithmetic on stretches of time."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from vidpara.records import Caption, Paragraph, Section, Segment


def moved_later(paragraph: Paragraph, seconds: float) -> Paragraph:
    """Move every time in a paragraph later, from the clock of a part of a video to that of the whole."""
    if not seconds:
        return paragraph

    def later(time: float | None) -> float | None:
        return None if time is None else time + seconds

    def move(captions: list[Caption]) -> list[Caption]:
        return [replace(caption, start=later(caption.start), end=later(caption.end)) for caption in captions]

    attention = paragraph.attention
    return replace(
        paragraph,
        captions=move(paragraph.captions),
        candidates=move(paragraph.candidates),
        speech=move(paragraph.speech),
        sections=[Section(title, start + seconds, end + seconds) for title, start, end in paragraph.sections],
        duration=later(paragraph.duration),
        attention=attention and attention._replace(times=attention.times + seconds),
    )


def rows_within(times: NDArray[np.float64], segment: Segment) -> slice:
    """Find the rows whose centres lie in a segment, or else the one row nearest to it."""
    first = int(np.searchsorted(times, segment.start, "left"))
    last = int(np.searchsorted(times, segment.end, "right"))
    if last > first:
        return slice(first, last)
    nearest = int(np.abs(times - (segment.start + segment.end) / 2).argmin())
    return slice(nearest, nearest + 1)


def spread(total: int, count: int) -> NDArray[np.int64]:
    """Pick at most `count` of `total` indices, evenly: the middle one of each equal part."""
    count = min(count, total)
    return (2 * np.arange(count) + 1) * total // (2 * count)


def edges_between(times: NDArray[np.float64], duration: float) -> list[float]:
    """Return the times half-way between rows, with zero before the first and the duration after the last."""
    return [0.0, *((times[1:] + times[:-1]) / 2).tolist(), duration]


def as_array(segments: Iterable[Segment]) -> NDArray[np.float64]:
    """Return ``(segments, 2)`` starts and ends."""
    return np.array([segment[:2] for segment in segments], float).reshape(-1, 2)


def tiou(first: NDArray[np.float64], second: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the ``(n, m)`` temporal intersection over union of ``(n, 2)`` and ``(m, 2)`` spans."""
    (starts, ends), (other_starts, other_ends) = first.T[..., None], second.T
    shared = np.maximum(np.minimum(ends, other_ends) - np.maximum(starts, other_starts), 0)
    return shared / np.maximum(ends - starts + (other_ends - other_starts) - shared, 1e-12)


def soft_nms(spans: NDArray[np.float64], scores: NDArray[np.float64], count: int) -> list[Segment]:
    """Take the best span and lower the scores of those that overlap it, `count` times (BMN's variant).

    Args:
        spans: ``(n, 2)``, as shares of the video's length. A longer pick tolerates more overlap.
    """
    spans, scores, kept = np.asfortranarray(spans), scores.astype(float), []
    for _ in range(min(count, len(scores))):
        best = int(scores.argmax())
        start, end = spans[best].tolist()
        kept.append(Segment(start, end, float(scores[best])))
        overlaps = tiou(spans[best : best + 1], spans)[0]
        close = np.flatnonzero(overlaps > 0.5 + 0.4 * (end - start))
        scores[close] *= np.exp(-(overlaps[close] ** 2) / 0.4)
        scores[best] = -np.inf
    return kept


def location_masks(spans: NDArray[np.float64], duration: float) -> NDArray[np.float32]:
    """Mark ``(n, 2)`` spans on a ruler of 100 entries, as ``(n, 100)``."""
    first, last = np.floor(99 * spans / duration).clip(0, 99).T[..., None]
    return ((first <= np.arange(100)) & (np.arange(100) <= last)).astype(np.float32)
