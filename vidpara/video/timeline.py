"""Giving decoded frames their true times, whatever the container's clock does."""

import heapq
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from av import VideoFrame

REORDER_DEPTH = 8  # AVI stamps frames in coding order, which strays this far at most.
RESTART_SECONDS = 1.0


class Timed(NamedTuple):
    start: float
    end: float
    frame: VideoFrame


def on_timeline(
    frames: Iterable[VideoFrame], frame_length: float, max_gap: float, reordered: bool, origin: float | None = None
) -> Iterator[Timed]:
    """Time frames in seconds from the first one shown.

    Args:
        frame_length: How long a frame lasts if it does not say.
        max_gap: A longer leap forward is a new clock, not a still picture.
        reordered: Whether frames are stored out of order. One may then carry another's length.
        origin: The clock's reading at time zero, if `frames` begin later than that.
    """
    waiting: deque[tuple[VideoFrame, float]] = deque()
    starts: list[float] = []
    offset = None if origin is None else -origin
    latest = end = 0.0

    def release() -> Timed:
        (frame, length), start = waiting.popleft(), max(heapq.heappop(starts), 0.0)
        return Timed(start, start + length, frame)

    for frame in frames:
        length = float(frame.duration * frame.time_base) if frame.duration and frame.time_base else frame_length
        if reordered:
            length = min(length, frame_length)
        if frame.pts is None or frame.time_base is None:
            start = end
        else:
            if offset is None or (waiting and not -RESTART_SECONDS <= frame.time + offset - latest <= max_gap):
                offset = end - frame.time
            start = frame.time + offset
        latest, end = start, max(end, start + length)
        waiting.append((frame, length))
        heapq.heappush(starts, start)
        if len(waiting) > REORDER_DEPTH:
            yield release()
    while waiting:
        yield release()
