"""MART and Transformer-XL (Lei et al. 2020; Dai et al. 2019): one stack over video and text, run event by event."""

import math
from collections.abc import Callable
from typing import Protocol

import torch
import torch.nn.functional as F
from einops import einsum, rearrange
from torch import Tensor, nn

from vidpara.models.layers import (
    AddAndNorm,
    Attention,
    FeedForward,
    KeyValueCache,
    causal_mask,
    each,
    masked_mean,
    sinusoids,
)
from vidpara.models.search import Stepper
from vidpara.models.vpcsum.proposal_captioner.segments import Searcher, SegmentBatch, SegmentNetwork
from vidpara.text.vocabulary import PAD, START

Memory = tuple[Tensor, ...]  # What one event passes to the next. Each tensor has one row a video; at first, none.


class EventRun(Stepper, Protocol):
    """The network's state while it reads one event of each video."""

    def read(self, tokens: Tensor) -> Tensor:
        """Read the next ``(rows, words)`` tokens, and return their logits."""

    def next_memory(self) -> Memory:
        """Return the memory for the next event, once the whole sentence has been read."""


def _embedder(in_width: int, width: int, dropout: float) -> nn.Module:
    return nn.Sequential(
        nn.LayerNorm(in_width), nn.Dropout(dropout), nn.Linear(in_width, width), nn.ReLU(), nn.LayerNorm(width)
    )


class RecurrentNetwork(SegmentNetwork):
    """Reads each event as CLS, its clips, SEP and its words. A subclass supplies the layers and `start`."""

    def __init__(
        self, in_width: int, vocabulary_size: int, width: int, dropout: float, word_width: int, layers: list[nn.Module]
    ) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary_size, word_width)
        self.from_words, self.project = _embedder(word_width, width, dropout), _embedder(in_width, width, dropout)
        self.kinds = nn.Embedding(4, width)  # Token types: CLS, video, SEP, text.
        self.norm = nn.Sequential(nn.LayerNorm(width), nn.Dropout(dropout))
        self.layers = nn.ModuleList(layers)
        self.out = nn.Sequential(
            nn.Linear(width, width), nn.GELU(), nn.LayerNorm(width), nn.Linear(width, vocabulary_size)
        )
        for module in self.modules():
            if isinstance(module, nn.Linear | nn.Embedding):
                nn.init.normal_(module.weight, std=0.02)

    def start(self, clips: Tensor, mask: Tensor, memory: Memory, capacity: int) -> EventRun:
        """Read ``(rows, clips, width)`` embedded clips, and make room for `capacity` words after them."""
        raise NotImplementedError

    def embed_words(self, tokens: Tensor) -> Tensor:
        """Embed ``(rows, words)`` tokens, before positions and normalisation."""
        return self.from_words(self.embedding(tokens)) + self.kinds(torch.full_like(tokens, 3))

    def forward(self, events: SegmentBatch, targets: Tensor) -> Tensor:
        return self._event_by_event(events, lambda rows, start: targets[rows], targets.shape[1])[1]

    def write(self, events: SegmentBatch, search: Searcher, steps: int) -> Tensor:
        def sentences(rows: Tensor, start: Callable[[Tensor], Stepper]) -> Tensor:
            tokens = search(start, torch.arange(len(rows), device=rows.device))
            return F.pad(tokens, (0, steps - tokens.shape[1]), value=PAD)

        return self._event_by_event(events, sentences, steps)[0]

    def _event_by_event(
        self, events: SegmentBatch, sentences: Callable[[Tensor, Callable[[Tensor], Stepper]], Tensor], steps: int
    ) -> tuple[Tensor, Tensor]:
        """Process every video's first event, then their second, and so on. Return all tokens and logits."""
        clips, mask = self._embed_video(events)
        turns = [(events.order == turn).nonzero()[:, 0] for turn in range(int(events.order.max()) + 1)]
        written, logits = [], []
        memory: Memory = ()
        for turn, rows in enumerate(turns):
            continuing = torch.isin(events.video[turns[turn - 1]], events.video[rows])  # Others have no more events.
            memory = tuple(tensor[continuing] for tensor in memory)

            def start(some: Tensor, rows: Tensor = rows, memory: Memory = memory) -> EventRun:
                return self.start(clips[rows[some]], mask[rows[some]], tuple(x[some] for x in memory), steps + 1)

            written.append(sentences(rows, start))
            # Search reorders its rows, so the memory comes from a fresh pass over the finished sentences.
            run = start(torch.arange(len(rows), device=rows.device))
            logits.append(run.read(F.pad(written[-1], (1, 0), value=START))[:, :-1])
            memory = run.next_memory()
        # If no video has a second event, this term keeps the memory's parameters in the graph, as DDP requires.
        unused = sum(0 * tensor.sum() for tensor in memory if tensor.requires_grad)
        original_order = torch.cat(turns).argsort()
        return torch.cat(written)[original_order], torch.cat(logits)[original_order] + unused

    def _embed_video(self, events: SegmentBatch) -> tuple[Tensor, Tensor]:
        clips = F.pad(events.gather(self.project(events.features)) * events.mask[..., None], (0, 0, 1, 1))
        position, last = torch.arange(clips.shape[1], device=clips.device), events.mask.sum(1, keepdim=True) + 1
        kinds = (position > 0).long() + (position == last)
        return clips + self.kinds(kinds), position <= last


def _visible_to_words(mask: Tensor, words: int) -> Tensor:
    """Let each of some new words see the ``(rows, earlier)`` unmasked positions, and the new words up to itself."""
    causal = causal_mask(words, mask.device).expand(len(mask), -1, -1)
    return torch.cat([mask[:, None].expand(-1, words, -1), causal], 2)


class _MartLayer(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.attention, self.after_attention = Attention(width, heads), AddAndNorm(width, dropout)
        self.hidden = nn.Sequential(nn.Linear(width, width), nn.GELU())
        self.first_offset = nn.Parameter(torch.zeros(1))
        self.first_memory = nn.Sequential(nn.Linear(width, width), nn.LayerNorm(width), nn.Dropout(dropout))
        self.recall, self.out = Attention(width, heads), nn.Linear(width, width)
        self.after_recall = AddAndNorm(width, dropout)
        self.summarize = Attention(width, heads, project=False)
        self.update = nn.Linear(2 * width, 2 * width)

    def next_memory(self, memory: Tensor, hidden: Tensor, mask: Tensor) -> Tensor:
        summary = self.summarize(memory, self.summarize.context(hidden), mask[:, None])
        new, keep = self.update(torch.cat([memory, summary], -1)).chunk(2, -1)
        return (1 - keep.sigmoid()) * new.tanh() + keep.sigmoid() * memory


class Mart(RecurrentNetwork):
    """Each layer keeps one gated vector as its memory of the earlier events.

    `max_clips` fixes where the text's positions begin, so that they do not depend on the batch.
    """

    def __init__(
        self, in_width: int, vocabulary_size: int, width: int, heads: int, layers: int, dropout: float,
        word_width: int, max_clips: int,
    ) -> None:  # fmt: skip
        stack: list[nn.Module] = [_MartLayer(width, heads, dropout) for _ in range(layers)]
        super().__init__(in_width, vocabulary_size, width, dropout, word_width, stack)
        self.text_start = max_clips + 2

    def start(self, clips: Tensor, mask: Tensor, memory: Memory, capacity: int) -> "_MartRun":
        return _MartRun(self, self.norm(clips + sinusoids(clips.shape[1], clips)), mask, memory, capacity)


class _MartRun:
    """One event of each video. Video positions never see the text, so they are read once, at the start."""

    def __init__(self, network: Mart, clips: Tensor, mask: Tensor, memory: Memory, capacity: int) -> None:
        self.network, self.layers, self.mask = network, each(network.layers, _MartLayer), mask
        size = clips.shape[1] + capacity + 1
        self.caches = [(KeyValueCache(size), KeyValueCache(size)) for _ in self.layers]
        self.positions = sinusoids(capacity, clips, start=network.text_start)
        self.memories = list(memory)  # (rows, 1, width) for each layer. In the first event, `_advance` makes them.
        self.hiddens: list[list[Tensor]] = [[] for _ in self.layers]
        self._advance(clips, mask[:, None])

    def read(self, tokens: Tensor) -> Tensor:
        network, words = self.network, tokens.shape[1]
        x, visible = network.embed_words(tokens) + self.positions[:words], _visible_to_words(self.mask, words)
        self.positions, self.mask = self.positions[words:], torch.cat([self.mask, tokens != PAD], 1)
        return network.out(self._advance(network.norm(x), visible))

    def _advance(self, x: Tensor, mask: Tensor) -> Tensor:
        for index, (layer, (own, recalled)) in enumerate(zip(self.layers, self.caches, strict=True)):
            attended = layer.after_attention(
                x, layer.attention(x, own.extend(torch.stack(layer.attention.context(x))), mask)
            )
            hidden = new = layer.hidden(attended)
            if not self.hiddens[index]:
                if index == len(self.memories):
                    self.memories.append(
                        layer.first_memory(masked_mean(hidden, self.mask)[:, None] + layer.first_offset)
                    )
                new = torch.cat([self.memories[index].to(hidden.dtype), hidden], 1)
            self.hiddens[index].append(hidden)
            context = recalled.extend(torch.stack(layer.recall.context(new)))
            x = layer.after_recall(attended, layer.out(layer.recall(hidden, context, F.pad(mask, (1, 0), value=True))))
        return x

    def next_memory(self) -> Memory:
        states = zip(self.layers, self.memories, self.hiddens, strict=True)
        return tuple(layer.next_memory(memory, torch.cat(hidden, 1), self.mask) for layer, memory, hidden in states)

    def step(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.read(tokens[:, None])[:, 0]
        return logits, logits[:, :0]

    def select(self, rows: Tensor, same_inputs: bool = False) -> None:
        self.mask = self.mask[rows]
        for cache in (cache for pair in self.caches for cache in pair):
            cache.select(rows)


class RelativeAttention(Attention):
    """Scores key j for query i as ``(qᵢ + u)·kⱼ + (qᵢ + v)·W R(i − j)``, where R is a sinusoidal encoding.

    The query layer's bias is ``u``, and `position_bias` is ``v − u``.
    """

    def __init__(self, width: int, heads: int) -> None:
        super().__init__(width, heads)
        self.position = nn.Linear(width, width, bias=False)
        self.position_bias = nn.Parameter(torch.zeros(heads, 1, width // heads))

    def forward(  # type: ignore[override]
        self, x: Tensor, context: tuple[Tensor, Tensor], table: Tensor, index: Tensor, mask: Tensor
    ) -> Tensor:
        """Attend from ``(rows, queries, width)``.

        Args:
            x: The states that the queries come from.
            context: The keys and values, from `context`.
            table: ``(distances, width)``: ``W R`` for a range of distances.
            index: ``(rows, queries, keys)``: the row of `table` for each pair.
            mask: ``(rows, queries or 1, keys)``: the keys that may be seen.
        """
        queries = rearrange(self.query(x), "b n (h d) -> b h n d", h=self.heads)
        by_distance = einsum(
            queries + self.position_bias, table.unflatten(1, (self.heads, -1)), "b h n d, r h d -> b h n r"
        )
        bias = by_distance.gather(3, index[:, None].expand(-1, self.heads, -1, -1)) / math.sqrt(queries.shape[-1])
        mixed = F.scaled_dot_product_attention(queries, *context, bias.masked_fill(~mask[:, None], -math.inf))
        return self.out(rearrange(mixed, "b h n d -> b n (h d)"))


class _XLLayer(nn.Module):
    def __init__(self, width: int, heads: int, feedforward: int, dropout: float) -> None:
        super().__init__()
        self.attention, self.after_attention = RelativeAttention(width, heads), AddAndNorm(width, dropout)
        self.feedforward, self.after_feedforward = FeedForward(width, feedforward, dropout), AddAndNorm(width, dropout)


class TransformerXL(RecurrentNetwork):
    """Each layer also attends to the states that it read in the previous event, with no gradient through them.

    Positions are relative, and count only real clips and words, so a result does not depend on the batch's padding.
    """

    def __init__(
        self, in_width: int, vocabulary_size: int, width: int, heads: int, layers: int, feedforward: int,
        dropout: float, word_width: int,
    ) -> None:  # fmt: skip
        stack: list[nn.Module] = [_XLLayer(width, heads, feedforward, dropout) for _ in range(layers)]
        super().__init__(in_width, vocabulary_size, width, dropout, word_width, stack)

    def start(self, clips: Tensor, mask: Tensor, memory: Memory, capacity: int) -> "_XLRun":
        return _XLRun(self, self.norm(clips), mask, memory, capacity)


class _XLRun:
    """One event of each video. Its CLS has position 0, and the previous event ends at -1."""

    def __init__(self, network: TransformerXL, clips: Tensor, mask: Tensor, memory: Memory, capacity: int) -> None:
        self.network, self.layers = network, each(network.layers, _XLLayer)
        positions = torch.arange(clips.shape[1], device=clips.device).expand_as(mask)
        past, past_positions, past_mask = memory or (None, positions[:, :0], mask[:, :0])
        self.past_length, self.next_position = past_mask.shape[1], mask.sum(1, keepdim=True)
        self.positions, self.mask = torch.cat([past_positions, positions], 1), torch.cat([past_mask, mask], 1)

        size, self.lookahead = self.mask.shape[1] + capacity, clips.shape[1]  # Clips also see the later clips.
        encodings = sinusoids(self.lookahead + size, clips, start=-self.lookahead)
        self.tables = [layer.attention.position(encodings) for layer in self.layers]
        self.caches = [KeyValueCache(size) for _ in self.layers]
        self.inputs: list[list[Tensor]] = [[] for _ in self.layers]
        if past is not None:
            for layer, cache, states in zip(self.layers, self.caches, past.unbind(1), strict=True):
                cache.extend(torch.stack(layer.attention.context(states)))
        self._advance(clips, positions, self.mask[:, None])

    def read(self, tokens: Tensor) -> Tensor:
        network, words = self.network, tokens.shape[1]
        positions = self.next_position + torch.arange(words, device=tokens.device)
        visible = _visible_to_words(self.mask, words)
        self.positions, self.mask = torch.cat([self.positions, positions], 1), torch.cat([self.mask, tokens != PAD], 1)
        self.next_position = self.next_position + words
        return network.out(self._advance(network.norm(network.embed_words(tokens)), positions, visible))

    def _advance(self, x: Tensor, positions: Tensor, visible: Tensor) -> Tensor:
        # Only padding can fall before the table's start.
        index = (positions[:, :, None] - self.positions[:, None] + self.lookahead).clamp(min=0)
        for layer, table, cache, inputs in zip(self.layers, self.tables, self.caches, self.inputs, strict=True):
            inputs.append(x.detach())
            context = cache.extend(torch.stack(layer.attention.context(x)))
            x = layer.after_attention(x, layer.attention(x, context, table, index, visible))
            x = layer.after_feedforward(x, layer.feedforward(x))
        return x

    def next_memory(self) -> Memory:
        positions, mask = self.positions[:, self.past_length :], self.mask[:, self.past_length :]
        states = torch.stack([torch.cat(inputs, 1) for inputs in self.inputs], 1)  # (rows, layers, length, width)
        return states, positions - mask.sum(1, keepdim=True), mask

    def step(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.read(tokens[:, None])[:, 0]
        return logits, logits[:, :0]

    def select(self, rows: Tensor, same_inputs: bool = False) -> None:
        self.positions, self.mask, self.next_position = self.positions[rows], self.mask[rows], self.next_position[rows]
        for cache in self.caches:
            cache.select(rows)
