"""How well segments match the true events."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from vidpara.errors import DataError
from vidpara.metrics.paragraph import PerVideoMetric
from vidpara.records import Segment
from vidpara.spans import as_array, tiou

Spans = Sequence[Sequence[float]]
RECALL_THRESHOLDS = np.linspace(0.5, 0.95, 10) - 1e-9
SEQUENCE_THRESHOLDS = np.array([0.3, 0.5, 0.7, 0.9]) - 1e-9


class AverageRecall(PerVideoMetric):
    """The average recall of proposals (AR@AN), and the area under its curve for 1 to 100 proposals a video."""

    higher_is_better = True

    def update(self, proposals: Sequence[Spans], events: Sequence[Spans], ids: Sequence[str]) -> None:
        """Add some videos.

        Args:
            proposals: Each video's ``(start, end)`` proposals, from best to worst.
            events: Each video's true ``(start, end)`` events.
            ids: The videos' ids. A video that is added twice counts once.
        """
        for video_id, *spans in zip(ids, proposals, events, strict=True):
            self.record(video_id, [_array(some).tolist() for some in spans])

    def compute(self) -> dict[str, Tensor]:
        """Return ``ar1``, ``ar5``, ``ar10``, ``ar100`` and ``auc``, each ×100."""
        scores = average_recall(list(self.records().values()))
        return {name: torch.tensor(score, device=self.device) for name, score in scores.items()}


def average_recall(videos: Sequence[Sequence[Spans]]) -> dict[str, float]:
    """Score ``(proposals, events)`` pairs. Every video keeps the same fraction of its proposals, so AN is a mean."""
    overlaps = _overlaps(videos)
    mean_count = max(sum(map(len, overlaps)) / len(overlaps), 1e-9)
    matched = np.zeros(100)
    for overlap in overlaps:
        best_so_far = np.maximum.accumulate(np.pad(overlap, [(1, 0), (0, 0)]))
        kept = np.minimum(len(overlap) * np.arange(1, 101) / mean_count + 1e-9, len(overlap)).astype(int)
        matched += (best_so_far[kept, :, None] >= RECALL_THRESHOLDS).mean(2).sum(1)
    recall = 100 * matched / sum(overlap.shape[1] for overlap in overlaps)
    return {f"ar{count}": float(recall[count - 1]) for count in (1, 5, 10, 100)} | {
        "auc": float(np.trapezoid(recall)) / 100
    }


def sequence_scores(videos: Sequence[Sequence[Spans]]) -> dict[str, float]:
    """Score ``(chosen, events)`` pairs by precision and recall, each a mean over videos and thresholds."""
    overlaps = _overlaps(videos)
    precision, recall = (
        100 * float(np.mean([(o.max(axis)[:, None] >= SEQUENCE_THRESHOLDS).mean() if o.size else 0 for o in overlaps]))
        for axis in (1, 0)
    )
    f1 = 2 * precision * recall / max(precision + recall, 1e-9)
    return {"precision": precision, "recall": recall, "f1": f1, "events": float(np.mean(list(map(len, overlaps))))}


def _overlaps(videos: Sequence[Sequence[Spans]]) -> list[np.ndarray]:
    overlaps = [tiou(_array(found), _array(events)) for found, events in videos if len(events)]
    if not overlaps:
        raise DataError("None of these videos has event times to score segments against. Give start and end times.")
    return overlaps


def _array(spans: Spans) -> np.ndarray:
    return as_array(Segment(float(span[0]), float(span[1])) for span in spans)
