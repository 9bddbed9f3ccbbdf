"""Finding where a video changes, from its features alone."""

import heapq
import math

import numpy as np
from numpy.typing import NDArray

PARTS_PER_ROOT_SECOND = 1.1


def part_count(duration: float, most: int) -> int:
    """Say how finely to look at a video: 6 parts for 30 s, 19 for five minutes."""
    return max(1, min(round(PARTS_PER_ROOT_SECOND * math.sqrt(duration)), most))


def split_into_parts(rows: NDArray[np.float32], count: int) -> list[slice]:
    """Cut ``(rows, width)`` features into `count` runs of like rows.

    Neighbouring runs merge in the order that adds least variance (Ward's criterion).
    """
    total = len(rows)
    sums = rows.astype(np.float64)
    stop = {start: start + 1 for start in range(total)}  # The runs, by their first rows.
    before = {start: start - 1 for start in range(total + 1)}

    def merge_of(left: int) -> tuple[float, int, int, int]:
        right = stop[left]
        m, n = right - left, stop[right] - right
        gap = sums[left] / m - sums[right] / n
        # The small constant makes a still picture split evenly.
        return m * n / (m + n) * (float(gap @ gap) + 1e-9), left, right, stop[right]

    merges = sorted(merge_of(start) for start in range(total - 1))
    while len(stop) > count:
        _, left, right, end = heapq.heappop(merges)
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


def cuts(rows: NDArray[np.float32]) -> set[int]:
    """Find the rows that open a new shot: far from the row before, and far by this video's standards."""
    if len(rows) < 2:
        return set()
    unit = rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-12)
    change = 1 - (unit[1:] * unit[:-1]).sum(1)
    return set((np.flatnonzero(change > max(0.25, 2 * float(np.median(change)))) + 1).tolist())
