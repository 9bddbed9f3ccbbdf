"""Song et al.'s Eq. 9-21 as they are written: the baseline for speed, and the tests' reference.

The memory is a ``(batch, clips, width)`` tensor that every layer projects again for every word.
Self-attention is cached. The weights are those of a `MemoryDecoder`.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from vidpara.models.layers import sinusoids
from vidpara.models.memory.decoder import MemoryDecoder


class LiteralRun:
    def __init__(self, decoder: MemoryDecoder, clips: Tensor, mask: Tensor, capacity: int) -> None:
        self.decoder, self.clips, self.mask = decoder, clips, mask
        self.positions = sinusoids(capacity, clips)
        self.caches: list[Tensor | None] = [None] * len(decoder.layers)
        self.attentions: list[Tensor] = []
        self.hiddens: list[Tensor] = []
        self.exposed = torch.ones_like(clips[..., 0])
        if decoder.memory and decoder.memory.exposure:
            window = decoder.memory.start_window
            window = window if window >= 1 else window * mask.sum(1, keepdim=True).to(clips)
            index = torch.arange(clips.shape[1]).to(clips).expand_as(mask)
            self.exposed = torch.where(index <= window, 1 - index / window, 0)  # Eq. 12
        self.memory = self.exposed[..., None] * clips  # Eq. 11

    def hidden(self, tokens: Tensor) -> Tensor:
        """Read one ``(batch,)`` token, and update the memory."""
        decoder = self.decoder
        x = decoder.embed(tokens[:, None], self.positions[len(self.hiddens)])
        attentions = []
        for index, layer in enumerate(decoder.layers):

            def heads(rows: Tensor, count: int = layer.heads) -> Tensor:
                return rows.unflatten(-1, (count, -1)).transpose(-2, -3)

            def drop(rows: Tensor, rate: float = layer.dropout) -> Tensor:
                return F.dropout(rows, rate, decoder.training)

            query, *new = map(heads, layer.self_projection(layer.self_norm(x)).chunk(3, -1))
            cache = self.caches[index]
            self.caches[index] = cache = torch.stack(new) if cache is None else torch.cat([cache, torch.stack(new)], 3)
            x = x + drop(layer.self_out(F.scaled_dot_product_attention(query, *cache).transpose(1, 2).flatten(2)))

            video = layer.video_attention
            keys, values = map(heads, video.key_value(self.memory).chunk(2, -1))
            logits = heads(video.query(layer.video_norm(x))) @ keys.mT / math.sqrt(keys.shape[-1])
            attention = logits.masked_fill(~self.mask[:, None, None], -math.inf).softmax(-1)
            x = x + drop(video.out((attention @ values).transpose(1, 2).flatten(2)))
            x = x + drop(layer.feedforward(layer.feedforward_norm(x)))
            attentions.append(attention.mean(1)[:, 0])
        self.hiddens.append(decoder.norm(x)[:, 0])
        self.attentions.append(torch.stack(attentions).mean(0))
        if decoder.memory:
            self._update()
        return self.hiddens[-1]

    def _update(self) -> None:
        parts, clips, hidden = self.decoder.memory, self.clips, self.hiddens[-1]
        attended = self._recent(self.attentions)  # Eq. 9
        if parts.exposure:
            gate = parts.add_gate(hidden).sigmoid()  # Eq. 13
            context = attended[:, None] @ clips  # Eq. 14
            relevant = parts.visual_relevance(torch.cat([clips, context.expand_as(clips)], -1))[..., 0].sigmoid()
            added = gate * (1 - self.exposed) * relevant
            self.memory = self.memory + added[..., None] * clips  # Eq. 16
            self.exposed = self.exposed + added  # Eq. 17
        if parts.decay:
            gate = parts.erase_gate(hidden).sigmoid()  # Eq. 18
            words = parts.semantic_relevance(self._recent(self.hiddens))  # Eq. 19
            described = (self.memory @ words[..., None])[..., 0].sigmoid()  # Eq. 20
            self.memory = self.memory * (1 - gate * attended * described)[..., None]  # Eq. 21

    def _recent(self, steps: list[Tensor]) -> Tensor:
        window = self.decoder.memory.history
        latest = torch.stack(steps[::-1][: window + 1], -1)
        weights = torch.exp(1 - torch.arange(latest.shape[-1]).to(latest) / window)  # Eq. 10
        return latest @ (weights / weights.sum())


def literal_hidden(decoder: MemoryDecoder, tokens: Tensor, clips: Tensor, mask: Tensor) -> Tensor:
    """Do what ``decoder(tokens, clips, mask)`` does."""
    run = LiteralRun(decoder, clips, mask, tokens.shape[1])
    return torch.stack([run.hidden(word) for word in tokens.unbind(1)], 1)
