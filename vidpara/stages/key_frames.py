"""Choosing the few frames that stand for each segment, and the part of a frame in which something happens."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from vidpara.records import Features, Image, Segment
from vidpara.spans import rows_within, spread
from vidpara.stages.scenes import part_count, split_into_parts, typical_row
from vidpara.video.source import Video
from vidpara.video.thumbnails import NOISE, SIZE, is_blank, patterns, shrink

FRAME_SIDE = 768  # Frames are decoded no larger than this.
SAMPLES = (1 / 2, 1 / 6, 5 / 6)  # Where a scene is looked at, as shares of its length.
MOVED = 24  # Of 255: a smaller change of a thumbnail's pixel may be a shadow or a tremor.


def scene_frames(video: Video, segments: Sequence[Segment]) -> list[dict[float, Image]]:
    """Return up to three frames of each segment by time, the most typical first. None is blank, and no two alike."""
    times = [[start + share * (end - start) for share in SAMPLES] for start, end, _ in segments]
    frames, scenes = iter(video.frames([time for own in times for time in own], FRAME_SIDE)), []
    for own in times:
        shown = [(time, frame) for time, frame in zip(own, frames, strict=False) if not is_blank(frame)]
        if shown:
            shapes = patterns(np.stack([thumbnail(frame).ravel() for _, frame in shown]))
            likeness = (shapes @ shapes.T).sum(1)
            likeness[0] += 0.1  # Among equals, the middle frame is furthest from the cuts.
            shown.insert(0, shown.pop(int(likeness.argmax())))
        scenes.append(dict(shown[position] for position in first_alike([frame for _, frame in shown])))
    return scenes


def thumbnail(frame: Image) -> Image:
    """Shrink a frame to the size at which frames are compared."""
    return shrink(frame, SIZE, SIZE)


def first_alike(frames: Sequence[Image]) -> list[int]:
    """Return, for each frame, the position of the first one that differs from it by no more than noise."""
    # These are finer than thumbnails, so that one digit tells two slides apart.
    pixels = np.array([shrink(frame, 2 * SIZE, 2 * SIZE).ravel() for frame in frames], np.int16)
    firsts: list[int] = []
    for position, row in enumerate(pixels):
        firsts.append(next((i for i in dict.fromkeys(firsts) if np.abs(pixels[i] - row).max() <= 2 * NOISE), position))
    return firsts


def moving_part(frames: Sequence[Image]) -> "Image | None":
    """Crop the first of a scene's frames round what moves. Return None if nothing does, or most of the picture."""
    first, *others = (thumbnail(frame).astype(np.int16) for frame in frames)
    changes = [np.abs(first - other).max(2) > MOVED for other in others]
    if not changes or not 0.01 < np.any(changes, 0).mean() < 0.3:
        return None
    # What differs from every other frame is where the mover is now, and not where it was or will be.
    here = np.all(changes, 0)
    points = np.argwhere(here if here.mean() > 0.01 else np.any(changes, 0)) + 0.5
    size = np.array(frames[0].shape[:2])
    low, high = np.quantile(points, [0.05, 0.95], axis=0) * size / SIZE
    sides = np.minimum(max(1.5 * (high - low).max(), 0.75 * size.min()), size).astype(int)
    if sides.prod() > 0.7 * size.prod():
        return None
    top, left = ((low + high - sides) / 2).clip(0, size - sides).astype(int)
    return frames[0][top : top + sides[0], left : left + sides[1]]


def brightened(frame: Image) -> Image:
    """Lift the shadows of a dark frame, in which a small model sees little."""
    mean = max(float(frame.mean()), 1.0) / 255
    if mean >= 0.25:
        return frame
    curve = 255 * np.linspace(0, 1, 256) ** max(np.log(0.35) / np.log(mean), 0.5)
    return curve.astype(np.uint8)[frame]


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
