"""VPCSum's visual score: ESGN (Mun et al. 2019)."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vidpara.data import Batch, Example
from vidpara.errors import DataError, known_options, require_heads_divide, require_positive
from vidpara.metrics.proposals import sequence_scores
from vidpara.models.base import VidparaModule, inference
from vidpara.models.layers import AdditiveAttention, EncoderLayer, Standardize, at_least_float32, masked_mean
from vidpara.models.optimization import step_decay
from vidpara.models.results import segment_pairs
from vidpara.records import Caption, Segment
from vidpara.runtime import pad_rows
from vidpara.spans import as_array, location_masks, rows_within, tiou
from vidpara.video.source import Video, VideoLike

SAMPLING_GROWTH, SAMPLING_LIMIT = 0.05, 0.25  # The probability of scheduled sampling: its rise an epoch, and its cap.


class EventPointer(nn.Module):
    """Points at a video's proposals one after another. The last of its choices, index K, is END."""

    def __init__(self, in_width: int, width: int, heads: int, layers: int, feedforward: int, dropout: float) -> None:
        super().__init__()
        self.project = nn.Linear(in_width + 100, width)
        self.layers = nn.ModuleList(EncoderLayer(width, heads, feedforward, dropout) for _ in range(layers))
        self.norm = nn.LayerNorm(width)
        self.end = nn.Parameter(torch.randn(width))
        self.lstm = nn.LSTMCell(width, width, bias=False)
        self.attention = AdditiveAttention(width)

    def forward(
        self, proposals: Tensor, mask: Tensor, steps: int, teacher: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return ``(batch, steps, K + 1)`` logits, each for a sigmoid of its own, and the ``(batch, steps)`` choices.

        Args:
            proposals: ``(batch, K, in_width + 100)``: pooled features and location masks.
            teacher: ``(batch, steps)`` choices to continue from. Where it is -1, or None, the
                network's own choice is used: never a repeat, and never END first.
        """
        x = self.project(proposals)
        for layer in self.layers:
            x = layer(x, mask)
        x = self.norm(x)
        options = torch.cat([x, self.end.expand(len(x), 1, -1)], 1)
        keys, batch = self.attention.key(options), torch.arange(len(x), device=x.device)
        state = (masked_mean(x, mask),) * 2
        allowed = torch.cat([mask, torch.zeros_like(mask[:, :1])], 1)
        logits, choices = [], []
        for step in range(steps):
            logits.append(at_least_float32(self.attention(keys, state[0])))
            choice = logits[-1].masked_fill(~allowed, -math.inf).argmax(1)
            choices.append(choice if teacher is None else torch.where(teacher[:, step] < 0, choice, teacher[:, step]))
            allowed = allowed.scatter(1, choices[-1][:, None], False)
            allowed[:, -1] = True
            state = self.lstm(options[batch, choices[-1]], state)
        return torch.stack(logits, 1), torch.stack(choices, 1)


class ESGNScorer(VidparaModule):
    """Selects a video's events from its proposals with a pointer network, and gives each proposal a visual score.

    It learns from candidates with times: use `CandidateDataModule` with features, or ``Pipeline.fit``.
    The defaults are the paper's. ``for_data(data)`` builds a smaller model that trains on a CPU.

    Args:
        features: The `FeatureSpec` of the input features, as a dict. `for_data` sets it.
        width: The size of the hidden states.
        heads: The number of attention heads. It must divide `width`.
        layers: The number of transformer layers that encode the proposals.
        feedforward: The hidden size of their feed-forward layers.
        dropout: The dropout probability in those layers.
        feature_dropout: The dropout probability on each proposal's pooled features.
        max_events: The most events selected in one video.
        learning_rate: Adam's initial learning rate.
        weight_decay: Adam's L2 penalty.
        halve_every: The number of epochs between halvings of the learning rate.

    Examples:
        >>> import numpy as np
        >>> untrained = ESGNScorer({"width": 8}, width=16, layers=1)
        >>> captions = [Caption("A dog runs.", start=0, end=3), Caption("It sits.", start=3, end=8)]
        >>> [0 < score < 1 for score in untrained.score(captions, np.eye(8))]
        [True, True]
    """

    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "paper": {},
        "small": {
            "width": 64,
            "heads": 4,
            "layers": 1,
            "feedforward": 128,
            "feature_dropout": 0.5,
            "learning_rate": 2e-3,
        },
    }
    monitor = "val/f1"
    default_epochs = 25
    one_example_a_video = needs_events = needs_candidates = True

    def __init__(
        self,
        features: dict[str, Any],
        *,
        width: int = 512,
        heads: int = 8,
        layers: int = 3,
        feedforward: int = 2048,
        dropout: float = 0.1,
        feature_dropout: float = 0.0,
        max_events: int = 30,
        learning_rate: float = 5e-5,
        weight_decay: float = 1e-5,
        halve_every: int = 3,
    ) -> None:
        super().__init__()
        self.save_hyperparameters(logger=False)
        require_positive(
            width=width, heads=heads, feedforward=feedforward, max_events=max_events, halve_every=halve_every
        )
        require_heads_divide(width, heads)
        self.standardize, self.feature_dropout = Standardize(features["width"]), nn.Dropout(feature_dropout)
        self.network = EventPointer(features["width"], width, heads, layers, feedforward, dropout)

    @known_options
    def score(self, captions: Sequence[Caption], video: VideoLike) -> list[float]:
        """Estimate how well each caption's segment overlaps a true event.

        Args:
            captions: Captions with times. Their text is not read.
            video: A video file, a feature file or a ``(rows, width)`` array.

        Returns:
            One score from 0 to 1 for each caption.
        """
        return self._point([self.open(video)], [_spans(captions)])[0][1]

    @known_options
    def select(self, video: VideoLike, segments: Sequence[Sequence[Any]]) -> list[Segment]:
        """Select a video's events from some proposals.

        Args:
            video: A video file, a feature file or a ``(rows, width)`` array.
            segments: ``(start, end)`` proposals, in seconds.

        Returns:
            The selected proposals, with their scores, in time order.
        """
        return self._point([self.open(video)], [[Segment(*segment) for segment in segments]])[0][0]

    def training_step(self, batch: Batch, batch_idx: int = 0) -> Tensor:
        """Return the binary cross-entropy against the tIoUs of `batch`."""
        sampling = min(SAMPLING_GROWTH * self.current_epoch, SAMPLING_LIMIT)
        return self.log_losses(batch, self._loss(batch, sampling))

    def validation_loss(self, batch: Batch) -> Tensor:
        """Return the training loss on `batch`, without scheduled sampling."""
        return self._loss(batch, sampling=0.0)

    def predict_step(self, batch: Batch, batch_idx: int = 0) -> list[list[Segment]]:
        """Return the selected events of each video of `batch`."""
        return [chosen for chosen, _ in self._point(batch.videos, [_spans(e.candidates) for e in batch.examples])]

    def scores(self, results: dict[str, Any], final: bool) -> dict[str, float]:
        """Return the precision, recall and F1 of `results`. The test split (`final`) gets the same scores."""
        return sequence_scores(segment_pairs(results))

    def configure_optimizers(self) -> Any:
        """Return Adam, with a learning rate that halves at intervals."""
        schedule = step_decay(0.5, self.hparams.halve_every, self.hparams.halve_every, self.steps_per_epoch)
        return self.adam(self.hparams.learning_rate, schedule, weight_decay=self.hparams.weight_decay)

    def _loss(self, batch: Batch, sampling: float) -> Tensor:
        """At each step the network continues from its own choice with probability `sampling`, or from the true one."""
        proposals = [_spans(example.candidates) for example in batch.examples]
        inputs, mask = self._inputs(batch.features, batch.videos, proposals)
        tables = [
            self._targets(example, spans, mask.shape[1])
            for example, spans in zip(batch.examples, proposals, strict=True)
        ]
        targets, steps = (tensor.to(self.device) for tensor in pad_rows(tables))
        sampled = torch.rand(steps.shape, device=self.device) < sampling
        logits, _ = self.network(
            inputs, mask, max(steps.shape[1], 2), F.pad(targets.argmax(2).masked_fill(sampled, -1), (0, 1))
        )
        usable = torch.tensor([bool(e.events and e.candidates) for e in batch.examples], device=self.device)
        cells = (steps & usable[:, None])[..., None] & F.pad(mask, (0, 1), value=True)[:, None]
        losses = F.binary_cross_entropy_with_logits(logits[:, : steps.shape[1]], targets, reduction="none")
        return (losses * cells).sum() / cells.sum().clamp(min=1)

    def _targets(self, example: Example, proposals: Sequence[Segment], width: int) -> Tensor:
        """Return ``(events + 1, width + 1)``: each event's tIoU with each proposal, and then a row for END."""
        overlaps = tiou(as_array(example.spans[: self.hparams.max_events]), as_array(proposals))
        table = F.pad(torch.from_numpy(overlaps).float(), (0, width + 1 - len(proposals), 0, 1))
        table[-1, -1] = 1
        return table

    def _inputs(
        self, features: Tensor, videos: Sequence[Video], proposals: Sequence[Sequence[Segment]]
    ) -> tuple[Tensor, Tensor]:
        """Join each proposal's mean features to its location mask. A video with none gets an unused dummy."""
        described = []
        for video, spans in zip(videos, proposals, strict=True):
            spans, times = spans or [Segment(0, video.duration)], video.features.times
            weights = np.zeros((len(spans), features.shape[1]), np.float32)
            for row, span in zip(weights, spans, strict=True):
                row[rows_within(times, span)] = 1
            weights /= weights.sum(1, keepdims=True)
            described.append(torch.from_numpy(np.hstack([weights, location_masks(as_array(spans), video.duration)])))
        padded, mask = pad_rows(described)
        averaging, locations = padded.to(features).split([features.shape[1], 100], 2)
        pooled = self.feature_dropout(averaging @ self.standardize(features))
        return torch.cat([pooled, locations], 2), mask.to(self.device)

    @inference
    def _point(
        self, videos: Sequence[Video], proposals: Sequence[Sequence[Segment]]
    ) -> list[tuple[list[Segment], list[float]]]:
        """Return each video's event sequence, and every proposal's highest probability along the way."""
        inputs, mask = self._inputs(self.stack(videos), videos, proposals)
        logits, choices = self.network(inputs, mask, self.hparams.max_events)
        real = (choices == mask.shape[1]).cumsum(1) == 0
        scores = (logits.sigmoid() * real[..., None]).amax(1).tolist()
        return [
            (sorted({spans[i]._replace(score=score[i]) for i in chosen[keep].tolist() if spans}), score[: len(spans)])
            for spans, score, chosen, keep in zip(proposals, scores, choices.cpu(), real.cpu(), strict=True)
        ]


def _spans(captions: Sequence[Caption]) -> list[Segment]:
    spans = [span for caption in captions if (span := caption.span)]
    if len(spans) < len(captions):
        raise DataError("ESGNScorer reads candidates' times, and some have none. Give each a timestamp.")
    return spans
