"""Choosing the few frames that stand for each segment. Segments that overlap share their frames."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from vidpara.records import Features, Segment
from vidpara.spans import rows_within, spread
from vidpara.stages.scenes import part_count, split_into_parts, typical_row


def typical_rows(
    features: Features, segments: Sequence[Segment], max_frames: int, per_segment: int
) -> list[tuple[int, ...]]:
    """Split the video at its change points, and give each segment the most typical row of each part inside it."""
    parts = split_into_parts(features.rows, part_count(features.duration, max_frames))
    keys = {typical_row(features.rows, part) for part in parts}
    views = []
    for segment in segments:
        span = rows_within(features.times, segment)
        inside = sorted(key for key in keys if span.start <= key < span.stop)
        if not inside:  # Take a frame of its own while the budget lasts, and then the nearest.
            own = typical_row(features.rows, span)
            inside = [own if len(keys) < max_frames else min(keys, key=lambda key: abs(key - own))]
            keys.update(inside)
        views.append(tuple(inside[i] for i in spread(len(inside), per_segment)))
    return views


def middle_times(
    segments: Sequence[Segment], max_frames: int, per_segment: int
) -> tuple[NDArray[np.float64], list[tuple[int, ...]]]:
    """Return times half-way between neighbouring boundaries, and the positions of those that each segment shows.

    If the budget allows, each stretch between two boundaries has `per_segment` evenly spaced times.
    """
    edges = np.unique([edge for segment in segments for edge in segment[:2]]).astype(float)
    each = max(min(per_segment, max_frames // len(segments)), 1)
    times = (edges[:-1, None] + np.diff(edges)[:, None] * (np.arange(each) + 0.5) / each).ravel()
    times = times[[any(s.start <= time <= s.end for s in segments) for time in times]] if len(times) else times
    times = times[spread(len(times), max_frames)] if len(times) else edges[:1]
    inside = [range(len(times))[rows_within(times, segment)] for segment in segments]
    return times, [tuple(keys[i] for i in spread(len(keys), per_segment)) for keys in inside]
