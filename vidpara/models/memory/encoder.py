"""The keyframe-aware video encoder of Song et al. (Eq. 1 and 4-6), its input layer, and the joint embedding."""

from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from vidpara.models.layers import (
    Dropout,
    EncoderLayer,
    FeedForward,
    at_least_float32,
    each,
    masked_mean,
    sinusoids,
    xavier,
)

NEIGHBOURS = 16


class AnchorInput(nn.Module):
    """Projects the weighted mean of each row's nearest anchors.

    In an image-text model, frame embeddings and sentence embeddings occupy separate regions (the
    modality gap). Which sentences are nearest to a row does carry across that gap. So each row is
    replaced by a mean of its nearest anchor sentences, weighted by their rank alone.

    Args:
        in_width: The size of the embeddings.
        width: The size of the output.
        count: The number of anchors.
    """

    anchors: Tensor

    def __init__(self, in_width: int, width: int, count: int) -> None:
        super().__init__()
        self.register_buffer("anchors", torch.zeros(count, in_width))
        self.project = nn.Linear(in_width, width)

    def calibrate(self, sentences: Tensor, rounds: int = 6) -> None:
        """Place the anchors by spherical k-means on ``(sentences, in_width)`` unit vectors."""
        centred = sentences - sentences.mean(0)
        centres = centred[torch.randperm(len(sentences))[: len(self.anchors)]]
        for _ in range(rounds):
            directions = F.normalize(centres)
            nearest = torch.cat([(some @ directions.T).argmax(1) for some in centred.split(4096)])
            counts = torch.bincount(nearest, minlength=len(centres))[:, None]
            centres = torch.where(
                counts > 0, torch.zeros_like(centres).index_add(0, nearest, centred) / counts, centres
            )
        self.anchors.copy_(F.normalize(centres + sentences.mean(0)))

    def forward(self, features: Tensor) -> Tensor:
        """Map ``(..., in_width)`` to ``(..., width)``."""
        centred = self.anchors - self.anchors.mean(0)
        nearest = (features @ centred.T).topk(min(NEIGHBOURS, len(centred))).indices
        weights = (1 / (2 + torch.arange(nearest.shape[-1]).to(centred))).expand_as(nearest).flatten(0, -2)
        mean = F.embedding_bag(nearest.flatten(0, -2), centred, mode="sum", per_sample_weights=weights)
        return self.project(F.layer_norm(mean, mean.shape[1:]).view(*features.shape))


class Clips(NamedTuple):
    """An encoded video.

    Attributes:
        vectors: ``(batch, clips, width)``.
        mask: ``(batch, clips)``, true at real clips.
        positions: ``(batch, clips)``, each clip's index before any selection.
        scores: ``(batch, clips)``, each clip's informativeness ``sᴺ``. It is 1 in an encoder without gates.
    """

    vectors: Tensor
    mask: Tensor
    positions: Tensor
    scores: Tensor

    @classmethod
    def of(cls, vectors: Tensor, mask: Tensor, scores: Tensor | None = None) -> Self:
        """Wrap an encoder's output, before any selection."""
        positions = torch.arange(mask.shape[1], device=mask.device).expand_as(mask)
        return cls(vectors, mask, positions, vectors.new_ones(mask.shape) if scores is None else scores)

    def take(self, rows: Tensor) -> Self:
        """Select, or repeat, videos by their index in the batch."""
        return type(self)(*(tensor[rows] for tensor in self))

    def keyframes(self, ratio: float) -> Self:
        """Keep each video's ⌈δL⌉ most informative clips, in time order."""
        counts = self._counts(ratio)
        ranked = self.scores.masked_fill(~self.mask, -1).argsort(dim=1, descending=True, stable=True)
        mask = self.positions < counts[:, None]
        return self._gather(ranked.masked_fill(~mask, mask.shape[1] - 1).sort(dim=1).values, mask)

    def evenly(self, ratio: float) -> Self:
        """Keep ⌈δL⌉ evenly spaced clips: the baseline of Figure 2."""
        counts, lengths = self._counts(ratio)[:, None], self.mask.sum(1, keepdim=True)
        index = ((2 * self.positions + 1) * lengths // (2 * counts)).clamp(max=self.mask.shape[1] - 1)
        return self._gather(index, self.positions < counts)

    def _counts(self, ratio: float) -> Tensor:
        return (self.mask.sum(1) * ratio - 1e-4).ceil().long().clamp(min=1)  # 0.3 × 10 must not round up to 4.

    def _gather(self, index: Tensor, mask: Tensor) -> Self:
        longest = int(mask.sum(1).max())
        index, mask = index[:, :longest], mask[:, :longest]
        return type(self)(self.vectors.take_along_dim(index[..., None], 1), mask, index, self.scores.gather(1, index))


class KeyframeEncoder(nn.Module):
    """Transformer layers that each scale a clip by its informativeness, if `gated`.

    Left to itself the last gate becomes a constant, which meets Eq. 8 and, as the embeddings have unit length, Eq. 7.
    So within each video its logits are centred on its bias, and scaled to the deviation `contrast`. The losses
    then decide which clips get the high scores, and not whether any do.

    With `original` it has the position table of the authors' code.
    """

    def __init__(
        self,
        width: int,
        heads: int,
        layers: int,
        feedforward: int,
        dropout: float,
        gated: bool,
        contrast: float = 0.0,
        original: bool = False,
    ) -> None:
        super().__init__()
        self.contrast, self.original = contrast, original
        self.dropout = Dropout(dropout)
        self.layers = nn.ModuleList(EncoderLayer(width, heads, feedforward, dropout) for _ in range(layers))
        self.gates = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(width), FeedForward(width, width // 4, dropout, out=1))
            for _ in range(layers if gated else 0)
        )
        self.norm = nn.LayerNorm(width)
        xavier(self)

    def forward(self, x: Tensor, mask: Tensor) -> Clips:
        """Encode ``(batch, clips, width)`` under a ``(batch, clips)`` mask."""
        x = self.dropout(x + sinusoids(x.shape[1], x, paired=not self.original))
        scores = torch.ones_like(x[..., :1])
        for index, layer in enumerate(each(self.layers, EncoderLayer)):
            attended = layer.attend(x * scores, mask)  # Eq. 6 of the layer before, and Eq. 4
            if self.gates:
                logits = self.gates[index](attended)
                if self.contrast and layer is self.layers[-1]:
                    bias = self.gates[index].get_parameter("1.contract.bias")
                    logits = self.contrast * _standardized(logits, mask) + bias
                scores = logits.sigmoid().to(x.dtype)  # Eq. 5
            x = layer.transform(attended)
        return Clips.of(self.norm(x) * scores, mask, scores[..., 0])  # After the norm, which would cancel it.


def _standardized(values: Tensor, mask: Tensor) -> Tensor:
    """Give each video's real ``(batch, clips, 1)`` values a mean of 0 and a deviation of 1."""
    centred = at_least_float32(values) - masked_mean(at_least_float32(values), mask)[:, None]
    return centred * (masked_mean(centred.square(), mask)[:, None] + 1e-6).rsqrt()


class SequenceEmbedder(nn.Module):
    """A bidirectional GRU, mean-pooled and projected to a unit vector twice its width."""

    def __init__(self, in_width: int, width: int) -> None:
        super().__init__()
        self.gru = nn.GRU(in_width, width, batch_first=True, bidirectional=True)
        self.project = nn.Linear(2 * width, 2 * width)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        """Embed ``(batch, length, in_width)`` as ``(batch, 2 * width)``."""
        packed = pack_padded_sequence(x, mask.sum(1).cpu(), batch_first=True, enforce_sorted=False)
        states, _ = pad_packed_sequence(self.gru(packed)[0], batch_first=True, total_length=mask.shape[1])
        return F.normalize(at_least_float32(self.project(masked_mean(states, mask))), dim=-1)

    def fixed(self, x: Tensor, mask: Tensor) -> Tensor:
        """Embed as `forward` does, with gradients for the input and none for the weights."""
        if not self.project.weight.requires_grad:
            return self(x, mask)
        return functional_call(self, {name: weight.detach() for name, weight in self.named_parameters()}, (x, mask))


class JointEmbedding(nn.Module):
    """Embeds videos and paragraphs in one space, ``2 * width`` wide."""

    def __init__(self, feature_width: int, vocabulary_size: int, width: int) -> None:
        super().__init__()
        self.video = SequenceEmbedder(feature_width, width)
        self.words = nn.Embedding(vocabulary_size, width)
        self.text = SequenceEmbedder(width, width)

    def forward(self, features: Tensor, mask: Tensor, tokens: Tensor, token_mask: Tensor) -> tuple[Tensor, Tensor]:
        """Embed ``(batch, clips, width)`` features and ``(batch, words)`` tokens, each under its mask."""
        return self.video(features, mask), self.text(self.words(tokens), token_mask)
