"""TSRM-RNN (Wang et al. 2020): an encoder relates events in time and in meaning, and an LSTM describes each."""

import math

import torch
from einops import einsum, rearrange
from torch import Tensor, nn

from vidpara.models.layers import AdditiveAttention, masked_mean
from vidpara.models.search import shifted
from vidpara.models.vpcsum.proposal_captioner.segments import Searcher, SegmentBatch, SegmentNetwork


class RelationEncoder(nn.Module):
    """The temporal-semantic relation module."""

    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.embed = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Dropout(dropout))
        self.query_key_value = nn.Linear(width, 3 * width)
        self.temporal = nn.Sequential(
            nn.Linear(4 * (width // 4), width), nn.Tanh(), nn.Linear(width, heads, bias=False)
        )
        self.dropout = nn.Dropout(dropout)

    def forward(self, pooled: Tensor, spans: Tensor) -> Tensor:
        """Relate one video's ``(events, width)`` events, at ``(events, 2)`` seconds, as ``(events, 2 * width)``."""
        own = self.embed(pooled)
        queries, keys, values = rearrange(
            self.query_key_value(own), "n (three h d) -> three h n d", three=3, h=self.heads
        )
        centres, lengths = spans.mean(1), (spans[:, 1] - spans[:, 0]).clamp(min=0.1)
        relative = torch.stack(
            [(centres[:, None] - centres) / lengths[:, None], (lengths / lengths[:, None]).log()], -1
        )
        count = own.shape[1] // 4
        angles = 100 * relative[..., None] / 10_000 ** (torch.arange(count).to(spans) / count)
        temporal = self.temporal(torch.cat([angles.sin(), angles.cos()], -1).flatten(2).to(pooled.dtype))
        weights = (queries @ keys.mT / math.sqrt(keys.shape[-1]) + temporal.permute(2, 0, 1)).softmax(-1)
        related = einsum(weights, values, "h i j, h j d -> i h d").flatten(1)
        return self.dropout(torch.cat([related.relu(), own], 1))


class TsrmRnn(SegmentNetwork):
    """An LSTM that reads an event's relations to the others, and attends to its clips."""

    def __init__(self, in_width: int, vocabulary_size: int, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.Linear(in_width, width), nn.ReLU())
        self.encoder = RelationEncoder(width, heads, dropout)
        self.embedding = nn.Embedding(vocabulary_size, width)
        self.attention = AdditiveAttention(width)
        # One LSTM on [word; event; attended row], split so that the event's share is computed once.
        self.from_event = nn.Linear(2 * width + 100, 4 * width, bias=False)
        self.from_step = nn.Linear(3 * width, 4 * width, bias=False)
        self.dropout, self.out = nn.Dropout(dropout), nn.Linear(width, vocabulary_size)
        for weight in (self.embedding.weight, self.out.weight):
            nn.init.uniform_(weight, -0.1, 0.1)

    def forward(self, events: SegmentBatch, targets: Tensor) -> Tensor:
        run = _Run(self, *self._encode(events))
        hidden = torch.stack([run.advance(word)[0] for word in self.embedding(shifted(targets)).unbind(1)], 1)
        return self.out(self.dropout(hidden))

    def write(self, events: SegmentBatch, search: Searcher, steps: int) -> Tensor:
        encoded = self._encode(events)
        everything = torch.arange(len(events.video), device=events.video.device)
        return search(lambda rows: _Run(self, *(tensor[rows] for tensor in encoded)), everything)

    def _encode(self, events: SegmentBatch) -> tuple[Tensor, ...]:
        projected = self.project(events.features)
        clips, counts = events.gather(projected), events.video.unique_consecutive(return_counts=True)[1].tolist()
        videos = zip(masked_mean(clips, events.mask).split(counts), events.spans.split(counts), strict=True)
        related = torch.cat([self.encoder(pooled, spans) for pooled, spans in videos])
        gates = self.from_event(torch.cat([related, events.locations.to(related.dtype)], 1))
        return clips, events.gather(self.attention.key(projected)), events.mask, gates


class _Run:
    def __init__(self, network: TsrmRnn, *inputs: Tensor) -> None:
        self.network, self.inputs = network, inputs
        self.hidden = self.cell = torch.zeros_like(inputs[0][:, 0])

    def advance(self, words: Tensor) -> tuple[Tensor, Tensor]:
        clips, keys, mask, event_gates = self.inputs
        attention = self.network.attention(keys, self.hidden).masked_fill(~mask, -math.inf).softmax(1)
        attended = (attention[:, None] @ clips)[:, 0]
        gates = event_gates + self.network.from_step(torch.cat([words, attended, self.hidden], 1))
        enter, keep, new, leave = gates.chunk(4, 1)
        self.cell = keep.sigmoid() * self.cell + enter.sigmoid() * new.tanh()
        self.hidden = leave.sigmoid() * self.cell.tanh()
        return self.hidden, attention

    def step(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        hidden, attention = self.advance(self.network.embedding(tokens))
        return self.network.out(hidden), attention

    def select(self, rows: Tensor, same_inputs: bool = False) -> None:
        self.hidden, self.cell = self.hidden[rows], self.cell[rows]
        if not same_inputs:
            self.inputs = tuple(tensor[rows] for tensor in self.inputs)
