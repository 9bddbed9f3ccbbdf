"""VTransformer (Zhou et al. 2018; ``mtrans`` in Lei et al. 2020): a post-norm transformer on each segment alone."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import prune

from vidpara.models.layers import AddAndNorm, Attention, FeedForward, KeyValueCache, causal_mask, each, sinusoids
from vidpara.models.search import shifted
from vidpara.models.vpcsum.proposal_captioner.segments import Searcher, SegmentBatch, SegmentNetwork

Context = tuple[Tensor, Tensor]


class _Layer(nn.Module):
    """An encoder layer or, with `reads_video`, a decoder layer."""

    def __init__(self, width: int, heads: int, feedforward: int, dropout: float, reads_video: bool) -> None:
        super().__init__()
        self.attention, self.after_attention = Attention(width, heads), AddAndNorm(width, dropout)
        if reads_video:
            self.video_attention, self.after_video = Attention(width, heads), AddAndNorm(width, dropout)
        self.feedforward, self.after_feedforward = FeedForward(width, feedforward, 0.0), AddAndNorm(width, dropout)

    def forward(
        self, x: Tensor, own: Context, mask: Tensor | None, video: tuple[Context, Tensor] | None = None
    ) -> Tensor:
        x = self.after_attention(x, self.attention(x, own, mask))
        if video:
            x = self.after_video(x, self.video_attention(x, *video))
        return self.after_feedforward(x, self.feedforward(x))


class VTransformer(SegmentNetwork):
    """An encoder and a decoder with the same number of layers, and tied word embeddings."""

    def __init__(
        self, in_width: int, vocabulary_size: int, width: int, heads: int, layers: int, feedforward: int, dropout: float
    ) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.LayerNorm(in_width), nn.Dropout(dropout), nn.Linear(in_width, width))
        self.dropout = nn.Dropout(dropout)
        self.encoder, self.decoder = (
            nn.ModuleList(_Layer(width, heads, feedforward, dropout, reads_video) for _ in range(layers))
            for reads_video in (False, True)
        )
        self.out = nn.Linear(width, vocabulary_size)  # Tied: its rows are also the word vectors.

    def forward(self, events: SegmentBatch, targets: Tensor) -> Tensor:
        return self.out(self.start(self.encode(events), events.mask, targets.shape[1]).read(shifted(targets)))

    def write(self, events: SegmentBatch, search: Searcher, steps: int) -> Tensor:
        encoded = self.encode(events)

        def start(rows: Tensor) -> _Run:
            return self.start([layer[rows] for layer in encoded], events.mask[rows], steps)

        return search(start, torch.arange(len(events.video), device=events.video.device))

    def encode(self, events: SegmentBatch) -> list[Tensor]:
        """Return every encoder layer's output, since decoder layer l reads encoder layer l."""
        x = events.gather(self.project(events.features))
        outputs = [self.dropout(x + sinusoids(x.shape[1], x))]
        for layer in each(self.encoder, _Layer):
            outputs.append(layer(outputs[-1], layer.attention.context(outputs[-1]), events.mask[:, None]))
        return outputs[1:]

    def start(self, encoded: list[Tensor], mask: Tensor, capacity: int) -> "_Run":
        return _Run(self, encoded, mask, capacity)


class _Run:
    def __init__(self, network: VTransformer, encoded: list[Tensor], mask: Tensor, capacity: int) -> None:
        self.network, self.mask, self.layers = network, mask[:, None], each(network.decoder, _Layer)
        self.videos = [layer.video_attention.context(x) for layer, x in zip(self.layers, encoded, strict=True)]
        self.caches = [KeyValueCache(capacity) for _ in self.layers]
        if prune.is_pruned(network.out):  # Its weight, which `read` uses as word vectors, is refreshed only by a call.
            network.out(encoded[0][:0])
        self.positions = sinusoids(capacity, network.out.weight)

    def read(self, tokens: Tensor) -> Tensor:
        """Take all the words at once, or the next one. Return their hidden states."""
        vectors, start, words = self.network.out.weight, self.caches[0].length, tokens.shape[1]
        x = self.network.dropout(
            F.embedding(tokens, vectors) * math.sqrt(vectors.shape[1]) + self.positions[start : start + words]
        )
        mask = causal_mask(words, x.device)[None] if words > 1 else None
        for layer, cache, video in zip(self.layers, self.caches, self.videos, strict=True):
            x = layer(x, cache.extend(torch.stack(layer.attention.context(x))), mask, (video, self.mask))
        return x

    def step(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.network.out(self.read(tokens[:, None])[:, 0])
        return logits, logits[:, :0]

    def select(self, rows: Tensor, same_inputs: bool = False) -> None:
        for cache in self.caches:
            cache.select(rows)
        if not same_inputs:
            self.mask, self.videos = self.mask[rows], [(keys[rows], values[rows]) for keys, values in self.videos]
