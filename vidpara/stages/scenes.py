"""Proposals with no training: finding where a video changes, from its pixels or its features."""

import heapq
import math
from collections.abc import Collection
from dataclasses import dataclass
from itertools import pairwise
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from vidpara.errors import require_choice, require_positive, warn
from vidpara.records import DETAILS, Detail, Segment
from vidpara.spans import edges_between
from vidpara.storage.pretrained import Pretrained
from vidpara.video.source import Video
from vidpara.video.thumbnails import HELD, Thumbnails, patterns, still_runs, sudden_changes, without_inset

PARTS_PER_ROOT_SECOND = 1.1
LONGEST_FLASH = 2  # A scene goes on through so many blank thumbnails, and ends at more.
SHORTEST_SCENE = 4  # Thumbnails. Otherwise someone who brushes past the lens takes most of a video's scenes.
_DENSITY_FACTORS = {"brief": 0.75, "normal": 1.0, "full": 2.0}
_prefetched: WeakKeyDictionary[Video, Thumbnails] = WeakKeyDictionary()


def part_count(duration: float, most: int) -> int:
    """Say how finely to look at a video: 6 parts for 30 s, 19 for five minutes."""
    return max(1, min(round(PARTS_PER_ROOT_SECOND * math.sqrt(duration)), most))


def split_into_parts(
    rows: NDArray[np.float32], count: int, cuts: Collection[int] = (), shortest: int = 1
) -> list[slice]:
    """Cut ``(rows, width)`` features into `count` runs of like rows.

    Neighbouring runs merge in the order that adds least variance (Ward's criterion). They merge last where the
    second opens at one of the rows `cuts`, and first where one has fewer rows than `shortest`.
    """
    total = len(rows)
    sums = rows.astype(np.float64)
    stop = {start: start + 1 for start in range(total)}  # The runs, by their first rows.
    before = {start: start - 1 for start in range(total + 1)}

    def merge_of(left: int) -> tuple[bool, bool, float, int, int, int]:
        right = stop[left]
        m, n = right - left, stop[right] - right
        gap = sums[left] / m - sums[right] / n
        # The small constant makes a still picture split evenly.
        cost = m * n / (m + n) * (float(gap @ gap) + 1e-9)
        return min(m, n) >= shortest, right in cuts, cost, left, right, stop[right]

    merges = sorted(merge_of(start) for start in range(total - 1))
    while len(stop) > count or (merges and not merges[0][0]):
        *_, left, right, end = heapq.heappop(merges)
        if stop.get(left) != right or stop.get(right) != end:
            continue  # One of the two has merged since.
        sums[left] += sums[right]
        stop[left], before[end] = stop.pop(right), left
        if left > 0:
            heapq.heappush(merges, merge_of(before[left]))
        if end < total:
            heapq.heappush(merges, merge_of(left))
    return [slice(start, end) for start, end in sorted(stop.items())]


def typical_row(rows: NDArray[np.float32], part: slice) -> int:
    """Find the row of a part that is closest to the part's mean."""
    return part.start + int(np.linalg.norm(rows[part] - rows[part].mean(0), axis=1).argmin())


def _shot_starts(rows: NDArray[np.float32]) -> set[int]:
    """Find the rows that open a new shot: far from the row before, and far by this video's standards."""
    if len(rows) < 2:
        return set()
    unit = rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-12)
    change = 1 - (unit[1:] * unit[:-1]).sum(1)
    return set((np.flatnonzero(change > max(0.25, 2 * float(np.median(change)))) + 1).tolist())


@dataclass
class SceneProposer(Pretrained):
    """Splits a video into consecutive scenes, at the points where its thumbnails change most. It needs no model.

    Blank frames and fades belong to no scene. A still picture is one scene however long it lasts, and a slide
    show has at least one scene for each slide, whatever a speaker's inset does. What passes a fixed camera gets
    a scene of its own.

    Attributes:
        density: A video of `n` seconds has about ``density * sqrt(n)`` scenes.
        max_frames: The most scenes, and so key frames, in a video of any length.
        detail: ``"full"`` doubles the density, and ``"brief"`` lowers it by a quarter.

    Examples:
        >>> from pathlib import Path
        >>> from vidpara import Video
        >>> scenes = SceneProposer().propose(Video(None, "clip00", Path("clips/clip00.mp4")))
        >>> scenes[0].start, scenes[-1].end
        (0.0, 3.0)
    """

    density: float = 1.25
    max_frames: int = 48
    detail: Detail = "normal"

    def __post_init__(self) -> None:
        require_positive(density=self.density, max_frames=self.max_frames)
        require_choice("detail", self.detail, DETAILS)

    def prefetch(self, video: Video) -> None:
        """Decode `video` for a later call of `propose`. This may run in another thread."""
        _prefetched[video] = Thumbnails.of(video)

    def propose(self, video: Video) -> list[Segment]:
        """Return the scenes of `video`, in time order. A blank video has none, and gets a warning."""
        thumbnails = _prefetched.pop(video, None) or Thumbnails.of(video)
        visible = np.flatnonzero(~thumbnails.blank)
        if not len(visible):
            warn(f"{video}: the picture is blank throughout, so there is nothing to describe.")
            return []
        pixels, edges = without_inset(thumbnails.pixels[visible]), edges_between(thumbnails.times, thumbnails.duration)
        after_blanks = set((np.flatnonzero(np.diff(visible) > LONGEST_FLASH + 1) + 1).tolist())
        count = self._count(still_runs(pixels), thumbnails.duration)
        parts = split_into_parts(patterns(pixels), count, sudden_changes(pixels) | after_blanks, SHORTEST_SCENE)
        runs = np.split(visible, sorted(after_blanks | {part.start for part in parts[1:]}))
        longest = sorted(runs, key=len, reverse=True)[: self.max_frames]
        return sorted(Segment(edges[run[0]], edges[run[-1] + 1]) for run in longest)

    def _count(self, stills: list[int], duration: float) -> int:
        by_length = round(self.density * _DENSITY_FACTORS[self.detail] * math.sqrt(duration))
        held = sum(length >= HELD for length in stills)
        return min(max(by_length, held, 1), len(stills), self.max_frames)


@dataclass
class WindowProposer(Pretrained):
    """Splits a video at its change points, and proposes overlapping runs of those parts.

    No window crosses a cut between shots, since one sentence could not describe both sides.

    Attributes:
        scales: The windows' lengths, in parts.
        max_parts: The most parts in a video, however long it is.
    """

    scales: tuple[int, ...] = (2, 3)
    max_parts: int = 48

    def __post_init__(self) -> None:
        self.scales = tuple(self.scales)
        require_positive(max_parts=self.max_parts, scales=min(self.scales, default=0))

    def propose(self, video: Video) -> list[Segment]:
        """Return the windows of `video`, sorted by their start."""
        rows, times = video.features.rows, edges_between(video.features.times, video.duration)
        parts = split_into_parts(rows, part_count(video.duration, self.max_parts))
        edges = [*(part.start for part in parts), len(rows)]
        shot_starts = _shot_starts(rows) | {0, len(rows)}
        windows = set()
        for first, last in pairwise(index for index, row in enumerate(edges) if row in shot_starts):
            for scale in self.scales:
                length = min(scale, last - first)
                windows |= {(edges[start], edges[start + length]) for start in range(first, last - length + 1)}
        return [Segment(times[start], times[end]) for start, end in sorted(windows)]
