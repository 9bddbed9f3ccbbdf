"""Small layers and functions that several networks share. Masks are true where the data is real."""

from typing import Any, TypeVar, cast

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

M = TypeVar("M", bound=nn.Module)


def sinusoids(length: int, like: Tensor, start: int = 0, paired: bool = True) -> Tensor:
    """Encode `length` positions from `start` (Vaswani et al. 2017), with the width, dtype and device of `like`.

    Each cosine has the rate of the sine before it. Without `paired` it has its own, as in Song et al.'s code.
    """
    columns = torch.arange(like.shape[-1], device=like.device)
    exponents = (columns - columns % 2 if paired else 2 * columns).float() / len(columns)
    angles = torch.arange(start, start + length, device=like.device)[:, None] * 10_000**-exponents
    return torch.where(columns % 2 == 0, angles.sin(), angles.cos()).to(like.dtype)


def dropout(x: Tensor, rate: float) -> Tensor:
    """Apply dropout. On a CPU, PyTorch's own draws a random number for each element, where this draws one for four."""
    if not (x.is_cpu and 0 < rate < 1):
        return F.dropout(x, rate)
    draws = torch.empty(-(-x.numel() // 4), dtype=torch.int64, device="cpu").random_(-(2**63), None).view(torch.int16)
    kept = draws[: x.numel()].view(x.shape) >= int(rate * 2**16) - 2**15
    return x * kept.view(torch.uint8).to(x.dtype).div_(1 - rate)


class Dropout(nn.Dropout):
    """`dropout` as a layer."""

    def forward(self, x: Tensor) -> Tensor:
        return dropout(x, self.p) if self.training else x


def at_least_float32(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def masked_mean(rows: Tensor, mask: Tensor) -> Tensor:
    """Average ``(..., rows, width)`` over the rows where the ``(..., rows)`` mask is true."""
    return (rows * mask[..., None]).sum(-2) / mask.sum(-1, keepdim=True).clamp(min=1)


def xavier(module: nn.Module) -> None:
    for parameter in module.parameters():
        if parameter.ndim > 1:
            nn.init.xavier_uniform_(parameter)


class Standardize(nn.Module):
    """Centres and scales features by the training set's statistics, which are saved with the weights."""

    mean: Tensor
    scale: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))

    def calibrate(self, mean: Tensor, variance: Tensor) -> None:
        self.mean.copy_(mean)
        self.scale.copy_((variance + 0.1 * variance.mean()).sqrt().clamp(min=1e-4))  # Never inflate near-constants.

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.mean) / self.scale


class FeedForward(nn.Module):
    def __init__(self, width: int, hidden: int, dropout: float, out: int | None = None, gelu: bool = False) -> None:
        super().__init__()
        self.expand, self.contract = nn.Linear(width, hidden), nn.Linear(hidden, out or width)
        self.activation, self.dropout = nn.GELU() if gelu else nn.ReLU(), Dropout(dropout)

    def forward(self, x: Tensor) -> Tensor:
        return self.contract(self.dropout(self.activation(self.expand(x))))


def attend(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None = None, causal: bool = False) -> Tensor:
    """Compute scaled dot-product attention on ``(batch, heads, length, head)`` tensors."""
    if not queries.is_cpu:
        return F.scaled_dot_product_attention(queries, keys, values, mask, is_causal=causal)
    with torch.autocast("cpu", enabled=False):  # In bfloat16, the backward pass and single queries are far slower.
        inputs = at_least_float32(queries), at_least_float32(keys), at_least_float32(values)
        return F.scaled_dot_product_attention(*inputs, mask, is_causal=causal).to(queries.dtype)


class Attention(nn.Module):
    """Multi-head attention whose keys and values can be projected once and kept.

    They have no bias: a key's cancels in the softmax, and a value's is part of the output's.
    """

    def __init__(self, width: int, heads: int, project: bool = True) -> None:
        super().__init__()
        self.heads = heads
        self.query = nn.Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width, bias=False)
        self.out = nn.Linear(width, width) if project else nn.Identity()

    def context(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Project ``(batch, length, width)`` to keys and values, ``(batch, heads, length, head)``."""
        keys, values = rearrange(self.key_value(x), "b n (two h d) -> two b h n d", two=2, h=self.heads)
        return keys, values

    def forward(self, x: Tensor, context: tuple[Tensor, Tensor], mask: Tensor | None = None) -> Tensor:
        """Attend from ``(batch, queries, width)``. The mask is ``(batch, queries or 1, length)``."""
        queries = rearrange(self.query(x), "b n (h d) -> b h n d", h=self.heads)
        mixed = attend(queries, *context, None if mask is None else mask[:, None])
        return self.out(rearrange(mixed, "b h n d -> b n (h d)"))


class EncoderLayer(nn.Module):
    """A pre-norm transformer layer."""

    def __init__(self, width: int, heads: int, feedforward: int, dropout: float, gelu: bool = False) -> None:
        super().__init__()
        self.attention_norm: nn.Module = nn.LayerNorm(width, eps=1e-6)
        self.attention = Attention(width, heads)
        self.feedforward_norm = nn.LayerNorm(width, eps=1e-6)
        self.feedforward = FeedForward(width, feedforward, dropout, gelu=gelu)
        self.dropout = Dropout(dropout)

    def attend(self, x: Tensor, mask: Tensor) -> Tensor:
        normed = self.attention_norm(x)
        return x + self.dropout(self.attention(normed, self.attention.context(normed), mask[:, None]))

    def transform(self, x: Tensor) -> Tensor:
        return x + self.dropout(self.feedforward(self.feedforward_norm(x)))

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        """Encode ``(batch, length, width)`` under a ``(batch, length)`` mask."""
        return self.transform(self.attend(x, mask))


class AddAndNorm(nn.Module):
    """The residual connection and normalisation that end a post-norm sub-layer."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.dropout, self.norm = Dropout(dropout), nn.LayerNorm(width)

    def forward(self, x: Tensor, update: Tensor) -> Tensor:
        return self.norm(x + self.dropout(update))


class AdditiveAttention(nn.Module):
    """Bahdanau's logits, ``wᵀ tanh(A v + B h)``. The caller applies `key` once, and keeps the result."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.key, self.query = nn.Linear(width, width), nn.Linear(width, width, bias=False)
        self.out = nn.Linear(width, 1, bias=False)

    def forward(self, keys: Tensor, state: Tensor) -> Tensor:
        """Score ``(batch, length, width)`` keys against a ``(batch, width)`` state."""
        return self.out(torch.tanh(keys + self.query(state)[:, None]))[..., 0]


def causal_mask(length: int, device: torch.device) -> Tensor:
    return torch.ones(length, length, dtype=torch.bool, device=device).tril()


def each(modules: nn.ModuleList, kind: type[M]) -> list[M]:
    """List a ``ModuleList``'s members with their real type, for the type checker."""
    return cast(list[M], list(modules))


class KeyValueCache:
    """Fills a buffer of `capacity` words. Autograd keeps views of it, so training's memory is linear in the words."""

    def __init__(self, capacity: int) -> None:
        self.capacity, self.length = capacity, 0
        self.stored: Tensor | None = None  # (2, batch, heads, words, head)
        self._tracked: Tensor | None = None  # Its filled part, as autograd knows it.

    def extend(self, new: Tensor) -> tuple[Tensor, Tensor]:
        """Add ``(2, batch, heads, words, head)`` keys and values, and return all of each."""
        start, self.length = self.length, self.length + new.shape[3]
        if self.stored is None:
            self.stored = new.new_empty(*new.shape[:3], self.capacity, new.shape[4])
        self.stored[:, :, :, start : self.length] = new.detach()
        filled = self.stored.data[:, :, :, : self.length]  # ``data`` hides the later writes, which are past its end.
        if torch.is_grad_enabled():
            filled = self._tracked = _Concatenated.apply(self._tracked, new, filled) if start else new
        keys, values = filled
        return keys, values

    def select(self, rows: Tensor) -> None:
        """Keep these rows of the batch, in this order. It has no backward pass."""
        if self.stored is not None:
            filled = self.stored[:, rows, :, : self.length]
            self.stored = self.stored[:, : len(rows)]
            self.stored[:, :, :, : self.length] = filled


class _Concatenated(torch.autograd.Function):
    """``torch.cat([earlier, new], 3)``, given a tensor that holds the result already."""

    @staticmethod
    def forward(ctx: Any, earlier: Tensor, new: Tensor, both: Tensor) -> Tensor:
        ctx.lengths = earlier.shape[3], new.shape[3]
        return both

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return *gradient.split(ctx.lengths, 3), None
