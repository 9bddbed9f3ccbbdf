"""Dynamic video memories (Song et al., Eq. 9-21), in an exact fast form.

Eq. 11, 16 and 21 only ever scale a clip's own vector, so the memory is always
``m[t, i] = c[t, i] · v[i]``. This module keeps the scalars ``c``. The decoder projects the
clips once a video, and applies ``c`` to the attention's logits and weights.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from vidpara.nn.layers import at_least_float32
from vidpara.nn.reuse import reused


class MemoryState(NamedTuple):
    """What changes from word to word. It stays in float32 under mixed precision.

    Attributes:
        scale, exposed: ``c`` and ``u``, each ``(batch, clips)``.
        history: ``(batch, W + 1, clips + width + 1)``: the attention and the hidden state of the
            latest steps, newest first, and a 1 for each step that has happened.
    """

    scale: Tensor
    exposed: Tensor
    history: Tensor


class VideoMemory(nn.Module):
    """The memory's parameters.

    Args:
        exposure, decay: Whether progressive memory exposure and over-accessed memory decay are on.
        start_window: S of Eq. 12: a number of clips or, below 1, a fraction of each video's.
        history: W of Eq. 9.
    """

    def __init__(self, width: int, exposure: bool, decay: bool, start_window: float, history: int) -> None:
        super().__init__()
        self.exposure, self.decay, self.start_window, self.history = exposure, decay, start_window, history
        if exposure:
            self.add_gate = nn.Linear(width, 1)  # f_add
            self.visual_relevance = nn.Linear(2 * width, 1)  # f_vis
        if decay:
            self.erase_gate = nn.Linear(width, 1)  # f_ers
            self.semantic_relevance = nn.Linear(width, width, bias=False)  # f_sem, bilinear
            nn.init.normal_(self.semantic_relevance.weight, std=1 / width)  # The sigmoid starts unsaturated.

    def initial(self, clips: Tensor, mask: Tensor) -> MemoryState:
        batch, length, width = clips.shape
        exposed = at_least_float32(clips.new_ones(batch, length))
        if self.exposure:  # Eq. 12
            lengths = mask.sum(1, keepdim=True).to(exposed)
            window = self.start_window * lengths if self.start_window < 1 else self.start_window
            exposed = (1 - (exposed.cumsum(1) - 1) / window).clamp(min=0)
        return MemoryState(exposed.clone(), exposed, exposed.new_zeros(batch, self.history + 1, length + width + 1))


class MemoryUpdate:
    """The update for one batch of ``(batch, clips, width)`` clips, with their projections made once."""

    def __init__(self, memory: VideoMemory, clips: Tensor) -> None:
        self.memory = memory
        ages = torch.arange(memory.history + 1, device=clips.device, dtype=at_least_float32(clips[:0]).dtype)
        self.recency = torch.exp(1 - ages / memory.history)[:, None]  # Eq. 10, normalised when it is used.
        gates = [memory.add_gate] if memory.exposure else []
        gates += [memory.erase_gate] if memory.decay else []
        self.gates = reused(torch.cat([gate.weight for gate in gates]), torch.cat([gate.bias for gate in gates]))
        if memory.exposure:  # f_vis([v; c̃]) is a term in v plus a term in c̃, and Eq. 14 makes c̃ linear in v.
            own, self.as_context = at_least_float32(clips @ memory.visual_relevance.weight.view(2, -1).T).unbind(-1)
            self.own = own + memory.visual_relevance.bias
        if memory.decay:
            self.relevance = reused(clips @ memory.semantic_relevance.weight)

    def __call__(self, state: MemoryState, attention: Tensor, hidden: Tensor) -> MemoryState:
        """Move on by one word, given its ``(batch, clips)`` attention and ``(batch, width)`` hidden state."""
        scale, exposed, history = state
        latest = torch.cat([attention, hidden, torch.ones_like(scale[:, :1])], 1)
        history = torch.cat([latest[:, None], history[:, :-1]], 1)
        sums, total = (self.recency * history).sum(1).split(latest.shape[1] - 1, 1)
        attended, context = (sums / total).split([attention.shape[1], hidden.shape[1]], 1)  # Eq. 9 and 19
        gates = at_least_float32(self.gates(hidden)).sigmoid()  # Eq. 13 and 18
        if self.memory.exposure:
            relevant = torch.sigmoid(self.own + (attended * self.as_context).sum(1, keepdim=True))  # Eq. 14-15
            added = gates[:, :1] * (1 - exposed) * relevant
            scale, exposed = scale + added, exposed + added  # Eq. 16-17
        if self.memory.decay:
            described = torch.sigmoid(scale * self.relevance(context[:, None])[:, 0])  # Eq. 20
            scale = scale * (1 - gates[:, -1:] * attended * described)  # Eq. 21
        return MemoryState(scale, exposed, history)
