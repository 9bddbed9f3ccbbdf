"""The paragraph decoder of Song et al.: a transformer that attends to a changing video memory."""

import math

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from vidpara.models.layers import (
    Attention,
    Dropout,
    FeedForward,
    KeyValueCache,
    at_least_float32,
    attend,
    dropout,
    each,
    sinusoids,
    xavier,
)
from vidpara.models.memory.fast_linear import can_bypass, reused, reused_linear
from vidpara.models.memory.video_memory import MemoryUpdate, VideoMemory


class DecoderLayer(nn.Module):
    """The parameters of one pre-norm decoder layer. The computation is in `LayerRun`."""

    def __init__(self, width: int, heads: int, feedforward: int, dropout: float, bias: bool = False) -> None:
        super().__init__()
        self.self_norm, self.video_norm, self.feedforward_norm = (nn.LayerNorm(width) for _ in range(3))
        self.self_projection = nn.Linear(width, 3 * width, bias=bias)
        self.self_out = nn.Linear(width, width)
        self.video_attention = Attention(width, heads)
        self.feedforward = FeedForward(width, feedforward, dropout)
        self.heads, self.dropout = heads, dropout


class MemoryDecoder(nn.Module):
    """Predicts each next word. With no `memory` it is the paper's vanilla decoder.

    With `original` it has the position table of the authors' code, and their biases in self-attention and the output.
    """

    def __init__(
        self,
        vocabulary_size: int,
        width: int,
        heads: int,
        layers: int,
        feedforward: int,
        dropout: float,
        memory: VideoMemory | None,
        original: bool = False,
    ) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary_size, width)
        self.dropout = Dropout(dropout)
        self.layers = nn.ModuleList(DecoderLayer(width, heads, feedforward, dropout, original) for _ in range(layers))
        self.norm = nn.LayerNorm(width)
        self.output_bias = nn.Parameter(torch.zeros(vocabulary_size)) if original else None
        xavier(self)
        self.memory, self.original = memory, original

    @torch.compiler.disable  # The compiler would trace the loop again for each word and each length.
    def forward(self, tokens: Tensor, clips: Tensor, mask: Tensor) -> Tensor:
        """Read ``(batch, words)`` tokens against ``(batch, clips, width)``. Return the hidden states."""
        run = DecoderRun(self, clips, mask, tokens.shape[1])
        x, logits = run.layers[0].score_clips(self.embed(tokens, run.positions))  # This needs no memory yet.
        if self.memory is None:  # No word's attention then depends on the previous word's, so all run at once.
            return run.advance(x, logits)[0]
        return torch.cat([run.advance(*word)[0] for word in zip(x.split(1, 1), logits.split(1, 2), strict=True)], 1)

    def embed(self, tokens: Tensor, positions: Tensor) -> Tensor:
        return self.dropout(self.embedding(tokens) * math.sqrt(self.embedding.embedding_dim) + positions)

    def logits(self, hidden: Tensor) -> Tensor:
        return F.linear(hidden, self.embedding.weight, self.output_bias)


class LayerRun:
    """One layer's state for one batch: the clips' keys and values, and the cache of the words so far."""

    def __init__(self, layer: DecoderLayer, clips: Tensor, capacity: int) -> None:
        self.layer, self.cache = layer, KeyValueCache(capacity)
        video, feedforward = layer.video_attention, layer.feedforward
        self.project, self.self_out = reused_linear(layer.self_projection), reused_linear(layer.self_out)
        self.query, self.video_out = reused_linear(video.query), reused_linear(video.out)
        self.expand, self.contract = reused_linear(feedforward.expand), reused_linear(feedforward.contract)
        keys, values = video.context(clips)
        self.set_clips(keys / math.sqrt(keys.shape[-1]), values)

    def set_clips(self, keys: Tensor, values: Tensor) -> None:
        self.keys, self.values = keys.contiguous(), values.contiguous()  # (batch, heads, clips, head)
        self.match, self.mix = reused(self.keys.flatten(0, 1)), reused(self.values.flatten(0, 1).mT)

    def score_clips(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Apply self-attention to ``(batch, words, width)``. Also return ``(batch, heads, words, clips)`` logits."""
        layer, (batch, words, _) = self.layer, x.shape
        projected = self.project(layer.self_norm(x)).view(batch, words, 3, layer.heads, -1).permute(2, 0, 3, 1, 4)
        queries, new = projected.split([1, 2])
        new = at_least_float32(new) if new.is_cpu else new  # `attend` would otherwise cast all the words at each step.
        mixed = attend(queries.squeeze(0), *self.cache.extend(new), causal=words > 1)
        x = x + self._drop(self.self_out(mixed.transpose(1, 2).flatten(2)))
        queries = rearrange(self.query(layer.video_norm(x)), "b t (h d) -> (b h) t d", h=layer.heads)
        return x, self.match(queries).view(batch, layer.heads, words, -1)

    def read(self, x: Tensor, logits: Tensor, padding: Tensor, scale: Tensor | None) -> tuple[Tensor, Tensor]:
        """Finish the layer, with each clip multiplied by the memory's `scale`. Return the output and the attention."""
        layer = self.layer
        attention = (logits + padding if scale is None else torch.addcmul(padding, logits, scale)).softmax(-1)
        mixed = self.mix((attention if scale is None else attention * scale).flatten(0, 1))
        x = x + self._drop(self.video_out(rearrange(mixed, "(b h) t d -> b t (h d)", h=layer.heads)))
        expanded = self._drop(layer.feedforward.activation(self.expand(layer.feedforward_norm(x))))
        return x + self._drop(self.contract(expanded)), attention

    def _drop(self, x: Tensor) -> Tensor:
        return dropout(x, self.layer.dropout) if self.layer.training else x


class DecoderRun:
    """The decoder's state for one batch, for up to `capacity` words. It is a `Stepper` for `search`."""

    def __init__(self, decoder: MemoryDecoder, clips: Tensor, mask: Tensor, capacity: int) -> None:
        self.decoder, self.clips, self.length = decoder, clips, 0
        self.positions = sinusoids(capacity, decoder.norm.bias, paired=not decoder.original)
        self.padding = at_least_float32(clips.new_zeros(mask.shape)).masked_fill(~mask, -math.inf)[:, None, None]
        self.layers = [LayerRun(layer, clips, capacity) for layer in each(decoder.layers, DecoderLayer)]
        reusable = not torch.is_grad_enabled() and can_bypass(decoder.embedding)
        self.logits = reused(decoder.embedding.weight, decoder.output_bias) if reusable else decoder.logits
        self.state = decoder.memory and decoder.memory.initial(clips, mask)
        self.update = decoder.memory and MemoryUpdate(decoder.memory, clips)

    def advance(self, x: Tensor, logits: Tensor) -> tuple[Tensor, Tensor]:
        """Continue from the first layer's `score_clips`. With a memory, this takes one word at a time.

        Return the hidden states, and the attention's mean over layers and heads.
        """
        scale = self.state.scale[:, None, None] if self.state else None
        attentions = []
        for depth, layer in enumerate(self.layers):
            x, logits = layer.score_clips(x) if depth else (x, logits)
            x, attention = layer.read(x, logits, self.padding, scale)
            attentions.append(attention)
        hidden, attention = self.decoder.norm(x), torch.cat(attentions, 1).mean(1)
        if self.state and self.update:
            self.state = self.update(self.state, attention.squeeze(1), hidden.squeeze(1))
        return hidden, attention

    def step(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Return the next word's logits, and the weight that each clip had in it."""
        scale = self.state.scale if self.state else 1.0
        word = self.decoder.embed(tokens[:, None], self.positions[self.length])
        hidden, attention = self.advance(*self.layers[0].score_clips(word))
        self.length += 1
        return self.logits(hidden[:, 0]), attention[:, 0] * scale

    def select(self, rows: Tensor, same_inputs: bool = False) -> None:
        self.state = self.state and self.state.take(rows)
        for layer in self.layers:
            layer.cache.select(rows)
        if not same_inputs:
            self.clips, self.padding = self.clips[rows], self.padding[rows]
            self.update = self.decoder.memory and MemoryUpdate(self.decoder.memory, self.clips)
            for layer in self.layers:
                layer.set_clips(layer.keys[rows], layer.values[rows])
