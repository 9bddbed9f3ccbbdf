"""Opening video files, feature files and arrays as `Video` objects."""

from __future__ import annotations

import math
import os
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch

from vidpara.backbones.image_encoder import SIGLIP, FeatureExtractor
from vidpara.errors import DataError, ModelError, SettingError
from vidpara.paths import FEATURE_SUFFIXES
from vidpara.records import Features, FeatureSpec, Segment
from vidpara.runtime import Runtime
from vidpara.spans import rows_within
from vidpara.storage import hub
from vidpara.storage.features import check_features, from_array, read_features
from vidpara.video.source import Video, VideoLike


class VideoOpener:
    """Opens video files, feature files and arrays, and checks that their features suit a model.

    Args:
        needed: The features that the model was trained on. With None, any will do, and those of a video
            file are extracted only if they are used.
        extractor: The image encoder for video files, in place of the one that `needed` names.
        step: Seconds between feature rows, in place of the step that `needed` gives.
        runtime: The image encoder's device and precision.
    """

    def __init__(
        self,
        needed: FeatureSpec | None = None,
        extractor: str | None = None,
        step: float | None = None,
        runtime: Runtime | None = None,
    ) -> None:
        if needed and needed.extractor:  # A folder may stand in for the hub model of its name.
            needed = replace(needed, extractor=hub.portable_name(needed.extractor))
        self.needed, self.runtime = needed, runtime
        self.extractor_name = extractor or (needed and needed.extractor)
        self.step = step or (needed.step if needed else None)

    def __call__(self, source: VideoLike, start: float | None = None, end: float | None = None) -> Video:
        """Open a video, or a part of one.

        Args:
            source: A video file, a feature file, a ``(rows, width)`` array, or a video that is already open.
            start: Where the part starts, in seconds. The result's times count from here.
            end: Where the part ends. By default, and at the latest, that is the end of the video.

        Returns:
            The video. Its ``offset`` records `start`.
        """
        video = self._open(source)
        is_new_file = video.path is not None and video is not source
        if start or end is not None:
            start, end = _checked_span(video, start or 0.0, end)
            if is_new_file and video.path:
                features = partial(self._extractor, video.path, start=start, end=end)
            else:
                features = partial(_crop, video, start, end)
            video = Video(features, video.id, video.path, duration=end - start, offset=video.offset + start)
        if self.needed or video.path is None:
            check_features(video.features, video, self.needed)
        return video

    def _open(self, source: VideoLike) -> Video:
        if isinstance(source, Video):
            return source
        if isinstance(source, Features):
            return Video(source)
        if isinstance(source, torch.Tensor):
            source = source.detach().float().cpu().numpy()
        if isinstance(source, np.ndarray):
            return Video(from_array(source, "The array", self.step))
        if not isinstance(source, str | os.PathLike):
            raise DataError(f"A {type(source).__name__} is not a video. Give a path or a (rows, width) array.")
        path = Path(source).expanduser()
        if path.suffix.lower() in FEATURE_SUFFIXES:
            return Video(read_features(path, self.step), path.stem)
        if self.needed and not self.extractor_name:
            raise ModelError(
                f"{path}: the model was trained on {self.needed} of unknown origin, so it cannot read a video "
                "file. Give it such features, or name their image encoder with Pipeline(extractor=...)."
            )
        if self.extractor_name and " + " in self.extractor_name:
            raise ModelError(
                f"{path}: the model learned from several streams ({self.extractor_name}), so it cannot read a video "
                "file. Extract each, and give it vidpara.data.join_streams of them."
            )
        from vidpara.video.reader import VideoReader  # Captioning feature files must not need PyAV.

        VideoReader(path)  # Refuse a missing or unreadable file now, and not inside some stage.
        return Video(partial(self._extractor, path), path.stem, path)

    @cached_property
    def _extractor(self) -> FeatureExtractor:
        return FeatureExtractor(self.extractor_name or SIGLIP, self.step or 1.0, self.runtime)


def _checked_span(video: Video, start: float, end: float | None) -> tuple[float, float]:
    """Return the part of the video between two times, which must not be empty."""
    if not 0 <= start < (end := math.inf if end is None else end):
        raise SettingError(f"A part cannot start at {start:g} s and end at {end:g} s. Give 0 <= start < end.")
    if start >= video.duration:
        raise DataError(f"{video}: it ends at {video.duration:.1f} s, before the start at {start:g} s. Start earlier.")
    return start, min(end, video.duration)


def _crop(video: Video, start: float, end: float) -> Features:
    rows, times, _, spec = video.features
    kept = rows_within(times, Segment(start, end))
    return Features(rows[kept], (times[kept] - start).clip(0, end - start), end - start, spec)
