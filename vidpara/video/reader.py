"""Streaming upright RGB frames out of a video file with PyAV."""

import heapq
import math
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain, count
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from av.container import InputContainer

from vidpara.errors import VideoError, reason, warn
from vidpara.paths import PathLike, frames_instead_of_videos
from vidpara.records import Image
from vidpara.video.colour import to_rgb

MAX_PIXELS = 2**27  # Four 8K frames.
MAX_HOURS = 100
SEEK_GAP = 10.0  # Seconds. Across a shorter gap, decoding is about as quick as seeking.
_SEEKABLE_FORMATS = {"mp4", "matroska"}  # Seeking overshoots or fails in the others.
BROADCAST_FORMATS = {"mpegts", "mpeg"}  # Their timestamps may jump, so their stated durations are guesses.
_TEXT_FORMATS = {"tty", "bin", "concat", "hls", "dash"}  # FFmpeg would draw these, or open the files they list.
_UNSUPPORTED_MATRICES = {8: "YCgCo", 10: "constant-luminance BT.2020", 14: "ICtCp", 15: "IPT"}  # By ITU-T H.273 code.
_TOLERANCE = 1e-6

REORDER_DEPTH = 8  # AVI stamps frames in coding order, which is at most this many frames from display order.
RESTART_SECONDS = 1.0  # A longer leap back is a new clock.
MAX_BROADCAST_GAP = 10.0  # In a broadcast format, so is a longer leap forward.


class Frame(NamedTuple):
    """A ``(height, width, 3)`` RGB image, and its time in seconds from the video's first picture."""

    time: float
    image: Image


class TimedFrame(NamedTuple):
    """A decoded frame, and the seconds between which it is displayed."""

    start: float
    end: float
    frame: av.VideoFrame


class VideoReader:
    """Reads frames as a player shows them: upright, with square pixels, in standard range, timed from the first.

    Args:
        path: A local video file.
        max_side: Shrink frames so that neither side is longer than this many pixels.

    Attributes:
        duration: The end of the last frame, once `sample` has run to the end or `measure_duration` was called.
        declared_duration: The duration in the file's header, which is often missing or wrong.

    Raises:
        VideoError: If the file is missing or is not a video.
    """

    def __init__(self, path: PathLike, max_side: int | None = None) -> None:
        self.path, self.max_side = Path(path), max_side
        self.duration = 0.0
        self._size: tuple[int, int] | None = None
        self._damaged = False
        with self._open() as (container, stream):
            self._formats = set(container.format.name.split(","))
            self.declared_duration = (
                None if self._formats & BROADCAST_FORMATS else _declared_duration(container, stream)
            )
            self._pixel_aspect = float(stream.sample_aspect_ratio or 1)

    def sample(self, step: float, start: float = 0.0, end: float | None = None) -> Iterator[Frame]:
        """Yield the frame displayed in the middle of every `step` seconds, and always at least one.

        Args:
            step: Seconds between frames.
            start: Where to begin. Times are still counted from the beginning of the video.
            end: Where to stop, if the video is longer. `duration` is then this time.
        """
        sampled, stop = False, math.inf if end is None else end
        with self._frames_from(start) as frames:
            times = (start + (index + 0.5) * step for index in count())
            for time, shown in _displayed_at(frames, times):
                if time >= min(self.duration, stop) - _TOLERANCE:  # The decoder runs a frame ahead, so this is the end.
                    break
                sampled = True
                yield Frame(time, self._upright(shown.frame))
        duration = min(self.duration, stop)
        if start and start >= duration:
            raise VideoError(f"{self.path}: it ends at {duration:.1f} s, before {start:g} s. Give an earlier start.")
        if not sampled:
            yield Frame((start + duration) / 2, self.frames_at([(start + duration) / 2])[0])
        self.duration = duration
        self._warn_of_losses(reached_end=duration < stop)

    def measure_duration(self) -> float:
        """Return the end of the last frame in seconds. Where the file can seek, only its last seconds are decoded."""
        with self._frames_from(max((self.declared_duration or 0) - 1, 0)) as frames:
            deque(frames, maxlen=0)
        self._warn_of_losses(reached_end=True)
        return self.duration

    def frames_at(self, times: Iterable[float]) -> list[Image]:
        """Return the image displayed at each of `times`, in seconds. Past the end, that is the last frame."""
        times = list(times)
        pending = sorted(set(times))
        found = dict(self._seek(pending)) if self._formats & _SEEKABLE_FORMATS else {}
        if pending := [time for time in pending if time not in found]:
            with self._open() as (container, stream):
                frames = _displayed_at(self._timed(container, stream), pending)
                found |= {time: self._upright(shown.frame) for time, shown in frames}
        return [found[time] for time in times]

    def _warn_of_losses(self, reached_end: bool) -> None:
        if reached_end and self.duration < (self.declared_duration or 0) - 1:
            warn(
                f"{self.path}: only {self.duration:.1f} s of {self.declared_duration:.1f} s can be decoded, "
                "and only that part is used. Copy or download the file again."
            )
        elif self._damaged:
            warn(f"{self.path}: some frames are damaged and were skipped. Copy or download the file again.")

    @contextmanager
    def _frames_from(self, time: float) -> Iterator[Iterator[TimedFrame]]:
        """Decode from a keyframe at or before `time`, or from the beginning if seeking there fails."""
        if time > SEEK_GAP and self._formats & _SEEKABLE_FORMATS:
            with self._open() as (container, stream):
                landed = None
                if (first := self._first_frame(container, stream)) is not None:
                    with suppress(av.FFmpegError, VideoError):
                        frames = self._jump(container, stream, first, time)
                        landed = next(frames)
                if landed is not None and landed.start <= time + _TOLERANCE:
                    yield chain([landed], frames)
                    return
        with self._open() as (container, stream):
            yield self._timed(container, stream)

    def _first_frame(self, container: InputContainer, stream: av.VideoStream) -> av.VideoFrame | None:
        """Decode the frame that fixes time zero and the size. Return None if it has no timestamp to seek from."""
        first = next(self._decode(container, stream), None)
        if first is None or first.pts is None or stream.time_base is None:
            return None
        self._size = self._size or self._display_size(first)
        return first

    def _jump(
        self, container: InputContainer, stream: av.VideoStream, first: av.VideoFrame, time: float
    ) -> Iterator[TimedFrame]:
        container.seek((first.pts or 0) + int(time / (stream.time_base or 1)), stream=stream)
        return self._timed(container, stream, first.time)

    def _seek(self, times: list[float]) -> Iterator[tuple[float, Image]]:
        """Jump to each group of nearby times, giving up at the first jump that lands too late."""
        groups = np.split(times, np.flatnonzero(np.diff(times) > SEEK_GAP) + 1) if times else []
        with self._open() as (container, stream):
            if (first := self._first_frame(container, stream)) is None:
                return
            for group in groups:
                try:
                    for time, shown in _displayed_at(self._jump(container, stream, first, group[0]), group.tolist()):
                        if shown.start > time + _TOLERANCE:
                            return
                        yield time, self._upright(shown.frame)
                except (av.FFmpegError, VideoError):
                    return

    @contextmanager
    def _open(self) -> Iterator[tuple[InputContainer, av.VideoStream]]:
        with open_container(self.path) as container:
            stream = picture_stream(container, self.path)
            stream.thread_type = "AUTO"
            yield container, stream

    def _decode(self, container: InputContainer, stream: av.VideoStream) -> Iterator[av.VideoFrame]:
        try:
            for packet in container.demux(stream):
                if packet.is_corrupt and not self._formats & BROADCAST_FORMATS:
                    self._damaged = True  # Decoding it would lose the good frames still in other threads.
                    continue
                try:
                    yield from packet.decode()
                except av.FFmpegError:
                    self._damaged = True
        except av.FFmpegError:
            self._damaged = True

    def _timed(
        self, container: InputContainer, stream: av.VideoStream, origin: float | None = None
    ) -> Iterator[TimedFrame]:
        frame_length = float(1 / (stream.guessed_rate or stream.average_rate or 25))
        max_gap = MAX_BROADCAST_GAP if self._formats & BROADCAST_FORMATS else math.inf
        reordered, timed = bool(stream.codec_context.has_b_frames), None
        for timed in _on_timeline(self._decode(container, stream), frame_length, max_gap, reordered, origin):
            if timed.end > MAX_HOURS * 3600:
                raise VideoError(f"{self.path}: runs past the limit of {MAX_HOURS} hours. Cut it into parts.")
            self.duration = timed.end
            self._size = self._size or self._display_size(timed.frame)  # One size, though the stream's may change.
            yield timed
        if timed is None:
            raise VideoError(f"{self.path}: no frame of it can be decoded. Copy it again, or convert it to H.264.")

    def _display_size(self, frame: av.VideoFrame) -> tuple[int, int]:
        width, height = frame.width * self._pixel_aspect, frame.height
        scale = min(1.0, (self.max_side or math.inf) / max(width, height))
        return max(round(width * scale), 1), max(round(height * scale), 1)

    def _upright(self, frame: av.VideoFrame) -> Image:
        try:
            image = to_rgb(frame, *(self._size or self._display_size(frame)))
        except av.FFmpegError:
            matrix_name = _UNSUPPORTED_MATRICES.get(frame.colorspace)
            colours = f"{matrix_name} colours" if matrix_name else f"{frame.format.name} pixels"
            raise VideoError(
                f"{self.path}: its {colours} cannot be converted to RGB. Re-encode it as ordinary H.264 (BT.709)."
            ) from None
        if (matrix := frame.side_data.get("DISPLAYMATRIX")) is not None:
            a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
            image = np.rot90(image[::-1] if a * d < b * c else image, round(frame.rotation / 90))
        return np.ascontiguousarray(image, np.uint8)


def _on_timeline(
    frames: Iterable[av.VideoFrame], frame_length: float, max_gap: float, reordered: bool, origin: float | None = None
) -> Iterator[TimedFrame]:
    """Time frames in seconds from the first one shown, even where timestamps are missing, out of order or restart.

    Args:
        frames: In display order, as the decoder returns them.
        frame_length: How long a frame lasts if it does not say.
        max_gap: A longer jump forward is taken for a timestamp discontinuity, not a still picture.
        reordered: Whether frames are stored out of order. A frame may then carry another's duration.
        origin: The timestamp of the video's first frame in seconds, if `frames` begin after a seek.
    """
    waiting: deque[tuple[av.VideoFrame, float]] = deque()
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


def _displayed_at(frames: Iterator[TimedFrame], times: Iterable[float]) -> Iterator[tuple[float, TimedFrame]]:
    """Pair each of some increasing times with the last frame that starts at or before it."""
    shown = next(frames)
    upcoming = next(frames, None)
    for time in times:
        while upcoming is not None and upcoming.start <= time + _TOLERANCE:
            shown, upcoming = upcoming, next(frames, None)
        yield time, shown


def open_container(path: Path) -> InputContainer:
    """Open a local media file, or raise a `VideoError` that says why it cannot be."""
    if not path.is_file():
        if path.is_dir() and (frames := frames_instead_of_videos(path)):
            raise VideoError(frames)
        cause = "a folder, not a video file" if path.is_dir() else "no such file"
        raise VideoError(f"{path}: {cause}. Check the path.")
    if path.stat().st_size == 0:
        raise VideoError(f"{path}: the file is empty. Copy or download it again.")
    try:
        # An absolute path is never taken for a protocol, whatever colons it holds.
        return av.open(str(path.absolute()), options={"protocol_whitelist": "file"}, metadata_errors="replace")
    except OSError as error:
        raise VideoError(f"{path}: cannot be opened ({reason(error)}). Check the file.") from None
    except av.FFmpegError:
        with path.open("rb") as file:
            is_mp4 = file.read(8)[4:] == b"ftyp"
        if is_mp4:
            raise VideoError(f"{path}: cut off before its index. Copy or download the whole video again.") from None
        raise VideoError(f"{path}: not a video. Check that it is the file you meant, and that it plays.") from None


def picture_stream(container: InputContainer, path: Path) -> av.VideoStream:
    """Return the first video stream that is not cover art, or raise a `VideoError` about `path`."""
    streams = container.streams
    moving = [stream for stream in streams.video if not stream.disposition & av.stream.Disposition.attached_pic]
    if container.format.name in _TEXT_FORMATS or not (streams.video or streams.audio):
        raise VideoError(f"{path}: not a video. Give a video file.")
    if not moving:
        raise VideoError(f"{path}: no video, only {'cover art' if streams.video else 'audio'}. Give a video file.")
    stream = moving[0]
    if stream.codec_context is None:
        raise VideoError(f"{path}: there is no decoder for its video. Convert it to H.264.")
    if stream.width * stream.height > MAX_PIXELS:
        raise VideoError(f"{path}: frames of {stream.width}×{stream.height} are over the limit. Scale it down.")
    return stream


def _declared_duration(container: InputContainer, stream: av.VideoStream) -> float | None:
    """Read the length that the header gives for the pictures. The container's may be the audio's."""
    if stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base)
    start = float((stream.start_time or 0) * (stream.time_base or 0))
    try:
        hours, minutes, seconds = map(float, stream.metadata["DURATION"].split(":"))  # Matroska's tag.
    except (KeyError, ValueError):
        return container.duration / av.time_base - start if container.duration and len(container.streams) == 1 else None
    return hours * 3600 + minutes * 60 + seconds - start
