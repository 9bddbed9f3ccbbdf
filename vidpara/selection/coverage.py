"""How well the chosen captions cover a video's timeline. Spans are ``(captions, 2)`` seconds, NaN where unknown."""

import heapq
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from vidpara.records import Caption

FAR_SECONDS = 600.0  # Gaps are measured against at least this length, so that none in a short video counts as large.
DWELLING_COSINE, REPEAT_COSINE = 0.55, 0.9
RECENT = 64  # How far back to look for a repeat.

Spans = NDArray[np.float64]


def spans_of(captions: Sequence[Caption]) -> Spans:
    """Gather the captions' spans, with each column contiguous."""
    return np.array([(caption.span or (np.nan, np.nan))[:2] for caption in captions], float, order="F")


class Coverage:
    """Tracks where each caption lies relative to those chosen so far.

    Attributes:
        covered: The share of each caption's span that lies inside chosen spans.
        bonus: Each caption's distance from the nearest chosen span as a share of the video, less `covered`.
    """

    def __init__(self, spans: Spans) -> None:
        self._starts, self._ends = spans.T
        self._timed = ~np.isnan(self._starts)
        self._duration = self._ends[self._timed].max(initial=FAR_SECONDS)
        self._gaps = np.where(self._timed, np.inf, 0)
        self._seconds = np.zeros(len(spans))
        self._chosen = np.zeros(len(spans), bool)
        self.covered, self.bonus = np.zeros(len(spans)), np.zeros(len(spans))

    def add(self, position: int) -> None:
        """Record that the caption at `position` was chosen."""
        if not self._timed[position]:
            return
        start, end = self._starts[position], self._ends[position]
        gaps = np.maximum(self._starts - end, start - self._ends)
        near = np.flatnonzero(gaps <= 0)
        starts, ends = self._starts[near], self._ends[near]
        for first, last in self._uncovered(start, end, near[self._chosen[near]]):
            self._seconds[near] += (np.minimum(ends, last) - np.maximum(starts, first)).clip(0)
        instants = ends <= starts
        self.covered[near[~instants]] = self._seconds[near[~instants]] / (ends - starts)[~instants]
        self.covered[near[instants & (start <= starts) & (starts < end)]] = 1
        self._chosen[position] = True
        self._gaps = np.fmin(self._gaps, gaps.clip(0))
        self.bonus = self._gaps / self._duration - self.covered

    def _uncovered(self, start: float, end: float, others: NDArray[np.intp]) -> Spans:
        """Return the pieces of a span that lie outside the spans of `others`."""
        others = others[np.argsort(self._starts[others])]
        firsts = np.maximum.accumulate(np.append(start, self._ends[others]))
        lasts = np.append(self._starts[others], end)
        return np.stack([firsts, lasts], 1)[firsts < lasts]


def timeline_parts(captions: Sequence[Caption], count: int) -> NDArray[np.int64] | None:
    """Cut the time that the captions span into `count` equal parts.

    Returns:
        ``(captions, 2)``: the first part that each caption covers, and the part after its last. A caption covers the
        part that holds its middle, and those whose middles it holds. None if any caption has no start.
    """
    if any(caption.start is None for caption in captions):
        return None
    starts, ends = np.array([(c.start, c.start if c.end is None else c.end) for c in captions], float).T
    if not 0 < (duration := ends.max() - starts.min()) < np.inf:
        return None
    starts, ends = (np.stack([starts, ends]) - starts.min()) * count / duration
    middles = np.floor((starts + ends) / 2).clip(0, count - 1)
    first, last = np.minimum(middles, np.ceil(starts - 0.5)), np.maximum(middles, np.floor(ends - 0.5))
    return np.stack([first, last + 1], 1).clip(0, count).astype(int)


def is_sequence(captions: Sequence[Caption]) -> bool:
    """Whether no two of these captions, which all have a start, overlap in time."""
    spans = sorted((caption.start or 0.0, caption.end or 0.0) for caption in captions)
    return all(end <= start + 1e-6 for (_, end), (start, _) in pairwise(spans))


def dwells_then_moves_on(embeddings: NDArray[np.float32]) -> bool:
    """Whether half of the captions in a row say much the same, and none repeats after the main change of subject.

    Untimed captions of successive frames are like that. A caption may repeat the one just before it.
    """
    if (half := len(embeddings) // 2) < 2:
        return False
    sums = np.vstack([np.zeros(embeddings.shape[1]), embeddings.cumsum(0, float)])
    mean_cosines = (np.square(sums[half:] - sums[:-half]).sum(1) - half) / (half * (half - 1))
    later = range(max(int(story_parts(embeddings, 2)[:, 0].argmax()), 2), len(embeddings))
    repeats = ((embeddings[max(i - RECENT, 0) : i - 1] @ embeddings[i]).max() > REPEAT_COSINE for i in later)
    return bool(mean_cosines.max() > DWELLING_COSINE) and not any(repeats)


def story_parts(embeddings: NDArray[np.float32], count: int) -> NDArray[np.int64]:
    """Cut a sequence of at least `count` captions into so many parts, where what they say changes most.

    This is binary segmentation, with a bias to even parts that decides where nothing stands out. Of three or more
    parts the last is short, so that a paragraph which covers them all reaches the end.

    Returns:
        What `timeline_parts` does.
    """
    sums = np.vstack([np.zeros(embeddings.shape[1]), embeddings.cumsum(0, float)])
    options: list[tuple[float, int, int, int]] = []  # A heap of each part's best cut.

    def add_best_cut(first: int, stop: int) -> None:
        if len(cuts := np.arange(first + 1, stop)):
            left, right = cuts - first, stop - cuts
            change = (sums[cuts] - sums[first]) / left[:, None] - (sums[stop] - sums[cuts]) / right[:, None]
            # With the power 1, this would be the fall in the squared distances from the parts' means.
            gains = (left * right / (stop - first)) ** 1.5 * (np.square(change).sum(1) + 1e-9)
            heapq.heappush(options, (-gains.max(), first, int(cuts[gains.argmax()]), stop))

    total = len(embeddings)
    edges = [total - max(total // (3 * count), 1)] if count >= 3 else []
    add_best_cut(0, min(edges, default=total))
    while len(edges) < count - 1:
        _, first, cut, stop = heapq.heappop(options)
        edges.append(cut)
        add_best_cut(first, cut)
        add_best_cut(cut, stop)
    return np.add.outer(np.searchsorted(sorted(edges), np.arange(total), "right"), [0, 1])


def widened(own: Spans, repeats: Spans, neighbours: Spans) -> tuple[float, float]:
    """Extend the span `own` over the `repeats` that adjoin it, without growing into the `neighbours`."""
    start, end = own
    for first, last in sorted(repeats.tolist()):
        end = max(end, last) if first <= end else end
    for first, last in sorted(repeats.tolist(), key=lambda span: -span[1]):
        start = min(start, first) if last >= start else start
    starts, ends = neighbours.T
    start = max(start, min(ends[starts < own[0]].max(initial=-np.inf), own[0]))
    end = min(end, max(starts[ends > own[1]].min(initial=np.inf), own[1]))
    return float(start), float(end)
