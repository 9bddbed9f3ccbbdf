"""`Video`, the input of every pipeline stage."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, TypeVar

import numpy as np
import torch

from vidpara.errors import DataError
from vidpara.records import Features

if TYPE_CHECKING:
    from vidpara.records import Image

T = TypeVar("T")
VideoLike: TypeAlias = "Video | Features | str | os.PathLike[str] | np.ndarray | torch.Tensor"


class Video:
    """A video's features and frames, each computed only when a stage asks for it.

    ``Pipeline.open`` and a data module's ``video`` build these. A video that came from a feature file or an
    array has no frames.

    Args:
        features: The features, or a function that computes them on first use. None for frames alone.
        video_id: The video's name in results.
        path: The video file, if there is one.
        duration: The length in seconds, if it is known. Otherwise it is read from the features or the file.
        offset: Where this video starts in the file, in seconds, if it is only a part of it.

    Attributes:
        id: The `video_id`.
        path: The video file, or None.
        offset: Add this to any of the video's times to get the time in the file.

    Examples:
        >>> from pathlib import Path
        >>> video = Video(None, "clip00", Path("clips/clip00.mp4"))
        >>> video.duration
        3.0
        >>> [frame.shape for frame in video.frames([0.5, 2.5])]
        [(180, 320, 3), (180, 320, 3)]
    """

    def __init__(
        self,
        features: Features | Callable[[], Features] | None,
        video_id: str | None = None,
        path: Path | None = None,
        *,
        duration: float | None = None,
        offset: float = 0.0,
    ) -> None:
        self.id, self.path, self.offset = video_id, path, offset
        self._features, self._duration = features, duration

    @property
    def features(self) -> Features:
        """The ``(rows, width)`` features with their times. For a video file, the first use extracts them."""
        if self._features is None:
            raise DataError(f"{self}: it was opened without features, and this model needs them. Give it the path.")
        if callable(self._features):
            self._features = self._features()
        return self._features

    @features.setter
    def features(self, features: Features) -> None:
        self._features, self._duration = features, None

    @property
    def duration(self) -> float:
        """The length in seconds. Reading it never extracts features from a video file."""
        if self._duration is None:
            if self.path is None or isinstance(self._features, Features):
                return self.features.duration
            self._duration = measure_duration(self.path) - self.offset
        return self._duration

    def __str__(self) -> str:
        return str(self.path or self.id or "The array")

    def frames(self, times: Iterable[float], max_side: int | None = None) -> list[Image]:
        """Decode the frame that is shown at each time.

        Args:
            times: Seconds from the start of this video, in any order.
            max_side: Shrink the frames so that neither side has more pixels than this.

        Returns:
            One ``(height, width, 3)`` RGB array for each time.

        Raises:
            DataError: If the video has features but no file.
        """
        if self.path is None:
            raise DataError(f"{self}: features alone, and this model looks at frames. Give it the video file.")
        from vidpara.video.reader import VideoReader

        return VideoReader(self.path, max_side).frames_at(self.offset + time for time in times)


def prefetched(inputs: Iterator[T], prefetchers: Sequence[Callable[[Video], object]], size: int) -> Iterator[list[T]]:
    """Yield `inputs` in batches, while a thread calls the `prefetchers` on the videos of the next batch.

    What they raise is dropped: the stage meets the same fault when it reads that video itself.
    """
    with ThreadPoolExecutor(1) as decoder:
        batch = list(islice(inputs, size))
        while batch:
            upcoming = list(islice(inputs, size))
            jobs = [
                decoder.submit(call, video) for video in upcoming if isinstance(video, Video) for call in prefetchers
            ]
            yield batch
            wait(jobs)
            batch = upcoming


def measure_duration(path: Path) -> float:
    """Return the time at which a video file's last frame ends."""
    from vidpara.video.reader import VideoReader  # Training from feature files must not need PyAV.

    return VideoReader(path).measure_duration()
