"""Tiny copies of a video's frames: enough to find cuts, still pictures and blank frames, with no model."""

from typing import NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from vidpara.errors import DataError
from vidpara.records import Image
from vidpara.video.source import Video

STEP = 0.5  # Seconds between thumbnails.
MAX_THUMBNAILS = 2400  # The step grows for a video that would have more.
SIZE = 32  # A thumbnail's side, in pixels.
BLANK_SIDE = 192  # Frames are judged blank at this size, at which noise has averaged out and small print has not.
BLANK_RANGE = 12  # Of 255.
NOISE = 6  # Of 255: the most by which compression changes a thumbnail of a still picture.
HELD = 6  # A still picture that lasts for so many thumbnails is meant to be read, as a slide is.


class Thumbnails(NamedTuple):
    """Thumbnails at even times.

    Attributes:
        pixels: ``(frames, SIZE * SIZE * 3)``.
        times: ``(frames,)``, in seconds.
        blank: ``(frames,)``: true where a frame is one flat colour, or is fading to or from one.
        duration: The video's length.
    """

    pixels: NDArray[np.uint8]
    times: NDArray[np.float64]
    blank: NDArray[np.bool_]
    duration: float

    @classmethod
    def of(cls, video: Video) -> Self:
        """Read a video from start to end."""
        if video.path is None:
            raise DataError(f"{video}: features alone, and this pipeline looks at frames. Give it the video file.")
        from vidpara.video.reader import VideoReader  # Captioning feature files must not need PyAV.

        duration, reader = video.duration, VideoReader(video.path, BLANK_SIDE)
        frames = reader.sample(max(STEP, duration / MAX_THUMBNAILS), video.offset, video.offset + duration)
        read = [(shrink(image, SIZE, SIZE).ravel(), time - video.offset, is_blank(image)) for time, image in frames]
        pixels, times, flat = map(np.array, zip(*read, strict=True))
        return cls(pixels, times, flat | _fading(pixels, flat), duration)


def is_blank(image: Image) -> bool:
    """Whether a ``(height, width, 3)`` frame is one flat colour, apart from noise and any black bars around it."""
    height, width, _ = image.shape
    if (scale := BLANK_SIDE / max(height, width)) < 1:
        image = shrink(image, max(round(width * scale), 1), max(round(height * scale), 1))
    lit = image.max(2) > BLANK_RANGE
    rows, columns = np.flatnonzero(lit.any(1)), np.flatnonzero(lit.any(0))
    if not len(rows):
        return True
    if len(rows) == len(lit) or len(columns) == lit.shape[1]:  # Bars are on two sides. Their edges are blurred.
        inside = image[rows[0] + 2 : rows[-1] - 1, columns[0] + 2 : columns[-1] - 1]
        image = inside if inside.size > image.size / 4 else image
    return bool(np.ptp(image, axis=(0, 1)).max() <= BLANK_RANGE)


def patterns(pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Centre and scale thumbnails to unit length, so that a change of exposure is no change of scene."""
    centred = pixels - pixels.mean(1, keepdims=True, dtype=np.float32)
    return centred / np.linalg.norm(centred, axis=1, keepdims=True).clip(1.0)


def still_runs(pixels: NDArray[np.uint8]) -> list[int]:
    """Split thumbnails into runs over which the picture does not change at all. Return the runs' lengths."""
    lengths: list[int] = []
    first = None
    for row in pixels.astype(np.int16):
        if first is None or np.abs(row - first).max() > NOISE:
            first = row
            lengths.append(0)
        lengths[-1] += 1
    return lengths


def without_inset(pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Leave out the pixels of a speaker's inset or a pointer, if what remains is a slide show."""
    changed = _steps(pixels).reshape(-1, SIZE, SIZE, 3).max(3) > NOISE
    # A slide's pixels change once and rest. An inset's go on changing.
    moving = (changed[:-2] & changed[1:-1] & changed[2:]).any(0)
    inset = sliding_window_view(np.pad(moving, 3), (7, 7)).any((2, 3))
    if not 0 < inset.mean() < 1 / 3:
        return pixels
    rest = pixels[:, np.repeat(~inset.ravel(), 3)]
    lengths = np.array(still_runs(rest))
    held = lengths[lengths >= HELD]
    if len(held) < 2 or held.sum() < 0.8 * len(pixels):
        return pixels
    # A room in which someone moves is still too, but it changes by a few pixels at a time.
    sizes = changed[lengths.cumsum()[:-1] - 1][:, ~inset].sum(1)
    return rest if np.median(sizes) >= SIZE / 4 else pixels


def sudden_changes(pixels: NDArray[np.uint8]) -> set[int]:
    """Find the thumbnails at which a calm picture starts or stops changing: a cut, or someone who passes through."""
    if len(pixels) < 2:
        return set()
    peaks = _steps(pixels).max(1)
    sudden = np.pad(peaks > 4 * max(float(np.median(peaks)), NOISE), 1)
    first, last = np.flatnonzero(sudden[1:] & ~sudden[:-1]), np.flatnonzero(sudden[:-1] & ~sudden[1:])
    return {*(first + 1).tolist(), *last.tolist()}


def _steps(pixels: NDArray[np.uint8]) -> NDArray[np.int16]:
    return np.abs(np.diff(pixels.astype(np.int16), axis=0))


def _fading(pixels: NDArray[np.uint8], flat: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Find the frames between a flat frame (or either end of the video) and the same picture at full contrast."""
    contrast = pixels.reshape(len(pixels), -1, 3).std(1).mean(1)
    shapes, fading = patterns(pixels), np.zeros_like(flat)
    for order in (range(len(flat) - 1), range(len(flat) - 1, 0, -1)):
        after_flat = True
        for here in order:
            there = here + order.step
            rises = contrast[there] > 1.15 * contrast[here] and shapes[here] @ shapes[there] > 0.9
            after_flat = bool(flat[here] or (after_flat and rises))
            fading[here] |= after_flat
    return fading


def shrink(image: Image, width: int, height: int) -> Image:
    """Resize a frame by averaging its pixels."""
    from PIL.Image import Resampling, fromarray

    return np.asarray(fromarray(image).resize((width, height), Resampling.BOX))
