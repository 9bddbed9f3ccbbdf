"""Giving decoded frames their playback times, even where timestamps are missing, out of order or restart."""

import heapq
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from av import VideoFrame

REORDER_DEPTH = 8  # AVI stamps frames in coding order, which is at most this many frames from display order.
RESTART_SECONDS = 1.0


class TimedFrame(NamedTuple):
    """A decoded frame, and the seconds between which it is displayed."""

    start: float
    end: float
    frame: VideoFrame


def on_timeline(
    frames: Iterable[VideoFrame], frame_length: float, max_gap: float, reordered: bool, origin: float | None = None
) -> Iterator[TimedFrame]:
    """Time frames in seconds from the first one shown.

    Args:
        frames: In display order, as the decoder returns them.
        frame_length: How long a frame lasts if it does not say.
        max_gap: A longer jump forward is taken for a timestamp discontinuity, not a still picture.
        reordered: Whether frames are stored out of order. A frame may then carry another's duration.
        origin: The timestamp of the video's first frame in seconds, if `frames` begin after a seek.
    """
    waiting: deque[tuple[VideoFrame, float]] = deque()
    starts: list[float] = []
    offset = None if origin is None else -origin
    latest = end = 0.0

    def release() -> TimedFrame:
        (frame, length), start = waiting.popleft(), max(heapq.heappop(starts), 0.0)
        return TimedFrame(start, start + length, frame)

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
