"""MART (Lei et al. 2020): one stack over video and text, with a memory that passes from segment to segment."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vidpara.nn.cache import KeyValueCache
from vidpara.nn.events import Events, Searcher, SegmentNetwork
from vidpara.nn.layers import AddAndNorm, Attention, causal_mask, each, masked_mean, sinusoids
from vidpara.text.vocabulary import PAD, START


class _Layer(nn.Module):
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


def _embedder(in_width: int, width: int, dropout: float) -> nn.Module:
    return nn.Sequential(
        nn.LayerNorm(in_width), nn.Dropout(dropout), nn.Linear(in_width, width), nn.ReLU(), nn.LayerNorm(width)
    )


class Mart(SegmentNetwork):
    """`max_clips` fixes where the text's positions begin, so that they do not depend on the batch."""

    def __init__(
        self, in_width: int, vocabulary_size: int, width: int, heads: int, layers: int, dropout: float,
        word_width: int, max_clips: int,
    ) -> None:  # fmt: skip
        super().__init__()
        self.text_start = max_clips + 2
        self.embedding = nn.Embedding(vocabulary_size, word_width)
        self.from_words, self.project = _embedder(word_width, width, dropout), _embedder(in_width, width, dropout)
        self.kinds = nn.Embedding(4, width)  # What the release's special tokens and types add: CLS, video, SEP, text.
        self.norm = nn.Sequential(nn.LayerNorm(width), nn.Dropout(dropout))
        self.layers = nn.ModuleList(_Layer(width, heads, dropout) for _ in range(layers))
        self.out = nn.Sequential(
            nn.Linear(width, width), nn.GELU(), nn.LayerNorm(width), nn.Linear(width, vocabulary_size)
        )
        for module in self.modules():
            if isinstance(module, nn.Linear | nn.Embedding):
                nn.init.normal_(module.weight, std=0.02)

    def forward(self, events: Events, targets: Tensor) -> Tensor:
        return self._in_turn(events, lambda rows, start: targets[rows], targets.shape[1])[1]

    def write(self, events: Events, search: Searcher, steps: int) -> Tensor:
        def sentences(rows: Tensor, start: Callable[[Tensor], "_Run"]) -> Tensor:
            tokens = search(start, torch.arange(len(rows), device=rows.device))
            return F.pad(tokens, (0, steps - tokens.shape[1]), value=PAD)

        return self._in_turn(events, sentences, steps)[0]

    def _in_turn(
        self, events: Events, sentences: Callable[[Tensor, Callable[[Tensor], "_Run"]], Tensor], steps: int
    ) -> tuple[Tensor, Tensor]:
        """Go through every video's first event, then their second, and so on. Return all tokens and logits."""
        clips, mask = self._embed_video(events)
        turns = [(events.order == turn).nonzero()[:, 0] for turn in range(int(events.order.max()) + 1)]
        written, logits, memories = [], [], None
        for turn, rows in enumerate(turns):
            if memories is not None:  # Some videos have no more events.
                memories = memories[:, torch.isin(events.video[turns[turn - 1]], events.video[rows])]

            def start(some: Tensor, rows: Tensor = rows, memories: Tensor | None = memories) -> _Run:
                return _Run(
                    self,
                    clips[rows[some]],
                    mask[rows[some]],
                    None if memories is None else memories[:, some],
                    steps + 1,
                )

            written.append(sentences(rows, start))
            run = start(torch.arange(len(rows), device=rows.device))
            logits.append(run.read(F.pad(written[-1], (1, 0), value=START))[:, :-1])
            memories = run.next_memories()
        restore = torch.cat(turns).argsort()
        # Where no video has a second event, this keeps the memory's parameters in the graph, as DDP needs.
        return torch.cat(written)[restore], torch.cat(logits)[restore] + 0 * run.next_memories().sum()

    def _embed_video(self, events: Events) -> tuple[Tensor, Tensor]:
        """Lay out each event as CLS, its clips, SEP."""
        clips = F.pad(events.gather(self.project(events.features)) * events.mask[..., None], (0, 0, 1, 1))
        position, last = torch.arange(clips.shape[1], device=clips.device), events.mask.sum(1, keepdim=True) + 1
        kinds = (position > 0).long() + (position == last)
        return self.norm(clips + self.kinds(kinds) + sinusoids(clips.shape[1], clips)), position <= last


class _Run:
    """One event of each video. Video positions never see the text, so they are read once, at the start."""

    def __init__(self, network: Mart, clips: Tensor, mask: Tensor, memories: Tensor | None, capacity: int) -> None:
        self.network, self.layers, self.mask = network, each(network.layers, _Layer), mask
        size = clips.shape[1] + capacity + 1
        self.caches = [(KeyValueCache(size), KeyValueCache(size)) for _ in self.layers]
        self.positions = sinusoids(network.text_start + capacity, clips)[network.text_start :]
        self.memories = [] if memories is None else list(memories)
        self.hiddens: list[list[Tensor]] = [[] for _ in self.layers]
        self._advance(clips, mask[:, None])

    def read(self, tokens: Tensor) -> Tensor:
        """Take the next ``(rows, words)`` tokens. Return their logits."""
        network, words = self.network, tokens.shape[1]
        x = network.from_words(network.embedding(tokens)) + network.kinds.weight[3] + self.positions[:words]
        seen = torch.cat(
            [self.mask[:, None].expand(-1, words, -1), causal_mask(words, x.device).expand(len(x), -1, -1)], 2
        )
        self.positions, self.mask = self.positions[words:], torch.cat([self.mask, tokens != PAD], 1)
        return network.out(self._advance(network.norm(x), seen))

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

    def next_memories(self) -> Tensor:
        """Return ``(layers, rows, 1, width)``."""
        states = zip(self.layers, self.memories, self.hiddens, strict=True)
        return torch.stack(
            [layer.next_memory(memory, torch.cat(hidden, 1), self.mask) for layer, memory, hidden in states]
        )

    def step(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.read(tokens[:, None])[:, 0]
        return logits, logits[:, :0]

    def select(self, rows: Tensor, same_inputs: bool = False) -> None:
        """Search needs only the caches: the memory moves on in a run of its own, on the finished sentence."""
        self.mask = self.mask[rows]
        for cache in (cache for pair in self.caches for cache in pair):
            cache.select(rows)
