"""Dynamic video memories (Song et al., Eq. 9-21), in an exact fast form.

Eq. 11, 16 and 21 only ever scale a clip's own vector, so the memory is always
``m[t, i] = c[t, i] · v[i]``. This module keeps the scalars ``c``. The decoder projects the
clips once a video, and applies ``c`` to the attention's logits and weights.
"""

import math
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from vidpara.models.layers import at_least_float32
from vidpara.models.memory.fast_linear import Product, can_bypass, reused


class MemoryState(NamedTuple):
    """What changes from word to word. It stays in float32 under mixed precision.

    Attributes:
        scale, exposed: ``c`` and ``u``, each ``(batch, clips)``.
        history: The attention and the hidden state of each of the latest W + 1 words, newest first,
            ``(batch, clips + width)``.
        sums: Their sum, weighted by Eq. 10.
    """

    scale: Tensor
    exposed: Tensor
    history: tuple[Tensor, ...]
    sums: Tensor

    def take(self, rows: Tensor) -> Self:
        """Select, or repeat, rows of the batch."""
        history = tuple(word[rows] for word in self.history)
        return type(self)(self.scale[rows], self.exposed[rows], history, self.sums[rows])


class VideoMemory(nn.Module):
    """The memory's parameters.

    Args:
        width: The size of the clips' and the decoder's vectors.
        exposure: Whether progressive memory exposure is on.
        decay: Whether over-accessed memory decay is on.
        start_window: S of Eq. 12: a number of clips or, below 1, a fraction of each video's.
        history: W of Eq. 9.
        renormalize: Whether Eq. 10's weights sum to 1 over the steps so far, while there are fewer than W + 1.
        relevance_width: The size of the hidden layer of ``f_vis``. At 0 it has none.
        original: Whether to follow the authors' code: erase and then add, count clips from 1, and look at W steps.
    """

    def __init__(
        self,
        width: int,
        exposure: bool,
        decay: bool,
        start_window: float,
        history: int,
        renormalize: bool = True,
        relevance_width: int = 0,
        original: bool = False,
    ) -> None:
        super().__init__()
        self.renormalize, self.original = renormalize, original
        self.steps = history if original else history + 1  # The number of terms in Eq. 9.
        self.exposure, self.decay, self.start_window, self.history = exposure, decay, start_window, history
        if exposure:
            self.add_gate = nn.Linear(width, 1)  # f_add
            self.visual_relevance = nn.Linear(2 * width, relevance_width or 1)  # f_vis
            self.visual_output = nn.Sequential(nn.ReLU(), nn.Linear(relevance_width, 1)) if relevance_width else None
        if decay:
            self.erase_gate = nn.Linear(width, 1)  # f_ers
            self.semantic_relevance = nn.Linear(width, width, bias=False)  # f_sem, bilinear
            nn.init.normal_(self.semantic_relevance.weight, std=1 / width)  # The sigmoid starts unsaturated.

    def initial(self, clips: Tensor, mask: Tensor) -> MemoryState:
        """Return the state before the first word, for ``(batch, clips, width)`` clips and their mask (Eq. 11)."""
        batch, length, width = clips.shape
        exposed = at_least_float32(clips.new_ones(batch, length))
        if self.exposure:  # Eq. 12
            lengths = mask.sum(1, keepdim=True).to(exposed)
            window = self.start_window * lengths if self.start_window < 1 else self.start_window
            index = exposed.cumsum(1) - (0 if self.original else 1)
            exposed = (1 - index / window).clamp(min=0)
        return MemoryState(exposed.clone(), exposed, (), exposed.new_zeros(batch, length + width))


class MemoryUpdate:
    """The update for one batch of ``(batch, clips, width)`` clips, with their projections made once."""

    def __init__(self, memory: VideoMemory, clips: Tensor) -> None:
        self.memory = memory
        self.ageing = math.exp(-1 / memory.history)
        self.recency = [self.ageing**age for age in range(memory.steps)]  # Eq. 10, normalised when it is used.
        gates = [memory.add_gate] if memory.exposure else []
        gates += [memory.erase_gate] if memory.decay else []
        self.gates = _joined(gates)
        if memory.exposure:
            self.visual_relevance = _visual_relevance(memory.visual_relevance, clips)
        if memory.decay:
            self.semantic_relevance = _semantic_relevance(memory.semantic_relevance, clips)

    def __call__(self, state: MemoryState, attention: Tensor, hidden: Tensor) -> MemoryState:
        """Advance by one word, given its ``(batch, clips)`` attention and ``(batch, width)`` hidden state."""
        scale, exposed, history, sums = state
        if len(history) == len(self.recency):  # The oldest word leaves the window.
            history, sums = history[:-1], sums.sub(history[-1], alpha=self.recency[-1])
        latest = torch.cat([attention, hidden], 1).to(sums)
        history, sums = (latest, *history), latest.add(sums, alpha=self.ageing)
        total = sum(self.recency[: len(history)] if self.memory.renormalize else self.recency)
        attended, context = (sums / total).split([attention.shape[1], hidden.shape[1]], 1)  # Eq. 9 and 19
        gates = at_least_float32(self.gates(hidden)).sigmoid()  # Eq. 13 and 18
        added: Tensor | float = 0.0
        if self.memory.exposure:
            relevance, output = self.visual_relevance(attended), self.memory.visual_output
            relevant = torch.sigmoid(output(relevance.to(hidden)) if output else relevance)[..., 0]  # Eq. 14-15
            added = gates[:, :1] * (1 - exposed) * relevant
        if not self.memory.original:
            scale = scale + added  # Eq. 16
        if self.memory.decay:
            described = torch.sigmoid(scale * self.semantic_relevance(context[:, None])[:, 0])  # Eq. 20
            scale = scale * (1 - gates[:, -1:] * attended * described)  # Eq. 21
        if self.memory.original:
            scale = scale + added
        return MemoryState(scale, exposed + added, history, sums)  # Eq. 17


# Each of these folds a layer's weights into a cheaper form, or calls the layer if it is hooked, pruned or wrapped.


def _joined(gates: list[nn.Linear]) -> Product:
    """Return the map from the hidden state to all the gates' logits."""
    if not all(map(can_bypass, gates)):
        return lambda hidden: torch.cat([gate(hidden) for gate in gates], 1)
    return reused(torch.cat([gate.weight for gate in gates]), torch.cat([gate.bias for gate in gates]))


def _visual_relevance(layer: nn.Linear, clips: Tensor) -> Product:
    """Return the map from the ``(batch, clips)`` recent attention to ``layer([v; c̃])``, ``(batch, clips, out)``."""
    if not can_bypass(layer):

        def call(attended: Tensor) -> Tensor:
            context = attended[:, None].to(clips) @ clips
            return layer(torch.cat([clips, context.expand_as(clips)], 2))

        return call
    # The output is a term in v plus a term in c̃, and Eq. 14 makes c̃ linear in v.
    own, as_context = (at_least_float32(clips @ half.T) for half in layer.weight.chunk(2, 1))
    own = own + layer.bias
    return lambda attended: own + (attended[..., None] * as_context).sum(1, keepdim=True)


def _semantic_relevance(layer: nn.Linear, clips: Tensor) -> Product:
    """Return the map from the ``(batch, 1, width)`` recent hidden state to its bilinear score with each clip."""
    if not can_bypass(layer):
        return lambda context: layer(context.to(clips)) @ clips.mT
    return reused(clips @ layer.weight)
