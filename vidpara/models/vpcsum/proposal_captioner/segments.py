"""Batches of segments, and the interface of a network that captions them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from vidpara.data import Event, Example
from vidpara.models.search import Stepper
from vidpara.records import Segment
from vidpara.runtime import pad_rows
from vidpara.spans import as_array, location_masks, rows_within, spread, tiou
from vidpara.video.source import Video

# Decodes some rows, given a function that starts a decoder on them. Returns (rows, words) tokens.
Searcher = Callable[[Callable[[Tensor], Stepper], Tensor], Tensor]


class SegmentBatch(NamedTuple):
    """Segments of a batch of videos. Those of one video are adjacent, and in time order.

    Attributes:
        features: ``(videos, rows, width)``. Segments overlap, so a network projects these once and then gathers.
        video, order: ``(events,)``: which video an event is of, and its place among that video's.
        rows, mask: ``(events, clips)``: its rows in that video.
        spans: ``(events, 2)``, in seconds.
        locations: ``(events, 100)`` location masks.
    """

    features: Tensor
    video: Tensor
    order: Tensor
    rows: Tensor
    mask: Tensor
    spans: Tensor
    locations: Tensor

    def gather(self, projected: Tensor) -> Tensor:
        """Take each event's ``(events, clips, width)`` from ``(videos, rows, width)``."""
        return projected[self.video[:, None], self.rows]


class SegmentNetwork(nn.Module):
    """One architecture of `ProposalCaptioner`. The layers that read the features are named ``project``."""

    def forward(self, events: SegmentBatch, targets: Tensor) -> Tensor:
        """Return the ``(events, words, vocabulary)`` logits of ``(events, words)`` targets."""
        raise NotImplementedError

    def write(self, events: SegmentBatch, search: Searcher, steps: int) -> Tensor:
        """Return ``(events, words)`` tokens, at most `steps` of them."""
        raise NotImplementedError


def gather_events(
    features: Tensor, videos: Sequence[Video], segments: Sequence[Sequence[Segment]], stride: int, max_clips: int
) -> SegmentBatch:
    """Describe each video's segments, which are in time order, by every `stride`-th row, up to `max_clips`."""
    owners, orders, rows, locations = [], [], [], []
    for owner, (video, spans) in enumerate(zip(videos, segments, strict=True)):
        times = video.features.times
        locations.append(location_masks(as_array(spans), video.duration))
        for order, span in enumerate(spans):
            inside = np.arange(len(times))[rows_within(times, span)][::stride]
            owners.append(owner)
            orders.append(order)
            rows.append(torch.from_numpy(inside[spread(len(inside), max_clips)]))
    seconds = torch.from_numpy(as_array(span for spans in segments for span in spans)).float()
    tensors = (
        torch.tensor(owners),
        torch.tensor(orders),
        *pad_rows(rows),
        seconds,
        torch.from_numpy(np.concatenate(locations)),
    )
    return SegmentBatch(features, *(tensor.to(features.device) for tensor in tensors))


def on_proposals(example: Example, count: int) -> list[Event]:
    """Draw `count` of a video's proposals, and give each the sentence of the event that it overlaps most.

    Each event is then assigned its best proposal among those drawn. A proposal that overlaps no event is never drawn.
    """
    proposals = [span for caption in example.candidates if (span := caption.span)]
    overlaps = tiou(as_array(proposals), as_array(event.span for event in example.events))
    usable = np.flatnonzero(overlaps.max(1, initial=0) > 0)
    if not len(usable):
        return []
    drawn = usable[torch.randperm(len(usable))[:count].numpy()]
    overlaps = overlaps[drawn] * (1 + 1e-6 * torch.rand(len(drawn), len(example.events)).numpy())  # Breaks ties.
    owners = overlaps.argmax(1)
    touched = np.flatnonzero(overlaps.max(0) > 0)
    owners[overlaps.argmax(0)[touched]] = touched
    events = [Event(example.events[owner].text, *proposals[i][:2]) for i, owner in zip(drawn, owners, strict=True)]
    return sorted(events, key=lambda event: (event.start, event.end))
