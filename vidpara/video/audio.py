"""Streaming a video's soundtrack and embedded subtitles with PyAV, timed from the first picture."""

import math
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import Any

import av
import langcodes
import numpy as np
from av.container import InputContainer
from av.stream import Disposition, Stream
from numpy.typing import NDArray

from vidpara.errors import VideoError, warn
from vidpara.records import Caption
from vidpara.video.reader import BROADCAST_FORMATS, MAX_BROADCAST_GAP, RESTART_SECONDS, open_container, picture_stream

RATE = 16_000  # Samples a second, as speech models expect.
MAX_DRIFT = 0.1  # Seconds by which samples may stray from their timestamps before silence is added or sound is cut.
OPPOSITE_PHASE = 4.0  # The channels' difference has this many times the energy of their sum: a correlation of -0.6.
PHASE_MEMORY = 0.98  # How much of those energies carries over to the next block: about a second's worth.

Samples = NDArray[np.float32]


def soundtracks(path: Path, language: str | None = None) -> list[int]:
    """List the numbers of a video's audio tracks, in the order in which to listen for speech.

    The default track comes first, and commentaries last. Given a `language` code that some track is tagged with,
    those tagged with another are left out.
    """
    with open_container(path) as container:
        tracks = list(container.streams.audio)
        spoken = [track for track in tracks if same_language(track.language, language)]
        untagged = [track for track in tracks if track.language in (None, "und")]
        usable = sorted(spoken, key=_preference) + sorted(untagged, key=_preference) if spoken else None
        return [tracks.index(track) for track in usable or sorted(tracks, key=_preference)]


def same_language(tag: str | None, other: str | None) -> bool:
    """Tell whether two tags, such as ``ger``, ``deu`` and ``de-AT``, name one language."""
    with suppress(ValueError):  # Not a language tag.
        first, second = (langcodes.Language.get(each or "und").language for each in (tag, other))
        return first is not None and first == second
    return False


def stream_audio(path: Path, start: float = 0.0, end: float = math.inf, track: int = 0) -> Iterator[Samples]:
    """Yield a soundtrack in short blocks of 16 kHz mono samples, or nothing if there is none.

    The blocks join without gaps, and their first sample is heard at `start`. Where the file has no sound for a
    while, as when the audio begins after the pictures, they hold silence.

    Args:
        path: The video file.
        start: Seconds from the first picture at which to begin.
        end: Seconds from the first picture at which to stop.
        track: Which of the `soundtracks` to read.
    """
    position, stop = round(start * RATE), end * RATE
    for time, samples in _timed_blocks(path, end, track):
        first = round(time * RATE)
        while position < min(first, stop):
            length = math.ceil(min(first - position, stop - position, RATE))
            position += length
            yield np.zeros(length, np.float32)
        if position >= stop:
            return
        if len(block := samples[position - first : math.ceil(min(stop - first, len(samples)))]):
            position += len(block)
            yield block


def embedded_subtitles(path: Path, language: str | None = None) -> list[Caption] | None:
    """Return the cues of the video's text subtitle track, or None if it has no such track.

    Of several tracks, one in the `language` wins (by default, the soundtrack's), and then the default one. Forced
    tracks, which translate only signs and foreign lines, and commentaries are passed over.
    """
    with open_container(path) as container:
        tracks = [
            stream
            for stream in container.streams.subtitles
            if stream.codec_context is not None
            and stream.codec_context.codec.text_sub
            and not stream.disposition & (Disposition.forced | Disposition.comment | Disposition.descriptions)
        ]
        if not tracks:
            return None
        spoken = language or getattr(min(container.streams.audio, key=_preference, default=None), "language", None)
        track = min(tracks, key=lambda track: (not same_language(track.language, spoken), _preference(track)))
        if language and track.language not in (None, "und") and not same_language(track.language, language):
            return None  # A translation.
        origin, cues = _first_picture_time(path), []
        try:
            for packet in container.demux(track):
                if packet.pts is not None and packet.time_base is not None:
                    start = float(packet.pts * packet.time_base) - origin
                    end = start + float((packet.duration or 0) * packet.time_base)
                    lines: list[Any] = packet.decode()
                    text = " ".join(line.dialogue.decode(errors="replace") for line in lines)
                    cues += [Caption(text, start=start, end=end)] if text.strip() else []
        except av.FFmpegError:
            warn(f"{path}: its subtitle track is damaged, and is not used. Copy or download the file again.")
            return None
        return cues or None


def _timed_blocks(path: Path, end: float, track: int) -> Iterator[tuple[float, Samples]]:
    """Yield resampled blocks with their start times. Blocks follow on exactly unless the timestamps leap."""
    with open_container(path) as container:
        if not container.streams.audio:
            return
        if (stream := container.streams.audio[track]).codec_context is None:
            raise VideoError(f"{path}: there is no decoder for its sound. Convert it to AAC, or give a transcript.")
        is_broadcast = container.format.name in BROADCAST_FORMATS
        offset = -_first_picture_time(path)
        expected: float | None = None
        for frame, samples in _downmixed(_resampled(_decoded(container, stream, path))):
            time = (expected or 0.0) if frame.time is None else frame.time + offset
            if expected is not None:
                leap = time - expected
                if leap < -RESTART_SECONDS or (is_broadcast and leap > MAX_BROADCAST_GAP):
                    offset, time = offset - leap, expected
                elif abs(leap) <= MAX_DRIFT:
                    time = expected
            expected = time + frame.samples / RATE
            yield time, samples
            if expected >= end:
                return


def _decoded(container: InputContainer, stream: av.AudioStream, path: Path) -> Iterator[av.AudioFrame]:
    failures = 0
    try:
        for packet in container.demux(stream):
            try:
                yield from packet.decode()
            except av.FFmpegError:
                failures += 1
                if failures == 2:  # A recording that was cut mid-stream opens with one broken packet.
                    warn(f"{path}: some of its sound is damaged, and is taken as silence. Copy the file again.")
    except av.FFmpegError:
        warn(f"{path}: its sound breaks off early. Copy or download the file again.")


def _resampled(frames: Iterator[av.AudioFrame]) -> Iterator[av.AudioFrame]:
    """Convert to planar stereo floats at `RATE`. Broadcasts change their rate and channels between programmes."""
    for _, run in groupby(frames, lambda frame: (frame.format.name, frame.layout.name, frame.sample_rate)):
        resampler = av.AudioResampler("fltp", "stereo", RATE)
        for frame in run:
            yield from resampler.resample(frame)
        yield from resampler.resample(None)


def _downmixed(frames: Iterator[av.AudioFrame]) -> Iterator[tuple[av.AudioFrame, Samples]]:
    """Pair stereo frames with their mono samples. Channels in opposite phase would cancel, so they are subtracted."""
    energies = np.zeros(2)
    for frame in frames:
        left, right = np.nan_to_num(frame.to_ndarray()).astype(np.float32)
        mid, side = (left + right) / 2, (left - right) / 2
        energies = PHASE_MEMORY * energies + [mid @ mid, side @ side]
        yield frame, side if energies[1] > OPPOSITE_PHASE * energies[0] else mid


def _preference(track: Stream) -> tuple[bool, bool]:
    """Order tracks as a player would offer them."""
    aside = Disposition.comment | Disposition.visual_impaired
    return bool(track.disposition & aside), not track.disposition & Disposition.default


def _first_picture_time(path: Path) -> float:
    """Read the container's clock at the first picture, which is time zero for everything else."""
    with open_container(path) as container, suppress(av.FFmpegError):
        for packet in container.demux(picture_stream(container, path)):
            with suppress(av.FFmpegError):
                for frame in packet.decode():
                    return frame.time or 0.0
    return 0.0
