"""Arithmetic on stretches of time."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from vidpara.records import Segment


def covered_share(segment: Segment, others: Iterable[Segment]) -> float:
    """Measure how much of a segment lies inside at least one of the others, from 0 to 1."""
    if segment.end <= segment.start:
        return float(any(other.start <= segment.start < other.end for other in others))
    covered, reached = 0.0, segment.start
    for other in sorted(others, key=lambda other: other.start):
        start, end = max(other.start, reached), min(other.end, segment.end)
        if end > start:
            covered, reached = covered + end - start, end
    return covered / (segment.end - segment.start)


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
