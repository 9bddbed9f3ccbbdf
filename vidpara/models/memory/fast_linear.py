"""Multiplying by one matrix at every step of a loop, with a single gradient product at the end.

When the input has few rows, BLAS spends most of each product on rearranging the matrix.

Autograd would form a whole gradient for the matrix at each step and add them up, which moves
more memory than the rest of the step. Here each step only records its input and its output's
gradient, and the matrix's gradient is one product over all the steps.
"""

import platform
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vidpara.runtime import Runtime, speedups_enabled

# PyTorch has no public way to ask whether a module has hooks. These are the tables that `Module.__call__` checks.
_HOOK_TABLES = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"
MIN_ELEMENTS = 2**17  # For a smaller matrix, oneDNN's overhead per call outweighs the gain.
_EXPECTED_ROWS = 16  # A hint for the layout. Any number of rows gives the right result.
Product = Callable[[Tensor], Tensor]
_Tape = list[tuple[Tensor, Tensor]]


def has_hooks(module: nn.Module) -> bool:
    """Return whether calling `module` runs more than its class's ``forward``. Pruning, for one, adds a hook."""
    # A table that a later PyTorch has renamed counts as full, which costs only speed.
    return "forward" in vars(module) or any(
        getattr(module, table, True) or getattr(nn.modules.module, f"_global{table}", True) for table in _HOOK_TABLES
    )


def can_bypass(layer: nn.Module) -> bool:
    """Return whether `layer` is a stock linear or embedding layer with no hooks, adapter or parametrization."""
    return speedups_enabled() and type(layer) in (nn.Linear, nn.Embedding) and not has_hooks(layer)


def is_supported(weight: Tensor) -> bool:
    """Return whether packing this ``(out, in)`` matrix is possible and worthwhile. It has no backward pass."""
    return (
        weight.is_cpu
        and weight.dtype in (torch.float32, Runtime.choose("cpu").dtype)  # bfloat16 only where it is native.
        and weight.numel() >= MIN_ELEMENTS
        and not torch.is_grad_enabled()
        and speedups_enabled()
        and platform.machine() in {"x86_64", "AMD64"}
        and bool(torch.backends.mkldnn.enabled)
        and all(hasattr(torch.ops.mkldnn, name) for name in ("_reorder_linear_weight", "_linear_pointwise"))
    )


def packed_linear(weight: Tensor, bias: Tensor | None) -> Callable[[Tensor], Tensor]:
    """Pack `weight`, and return the function ``x ↦ x @ weight.T + bias``."""
    packed = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), _EXPECTED_ROWS)
    return lambda x: torch.ops.mkldnn._linear_pointwise(x, packed, bias, "none", [], "")


def reused(weight: Tensor, bias: Tensor | None = None) -> Product:
    """Return ``x ↦ x @ weight.mT + bias``, to be called many times before one backward pass.

    Args:
        weight: ``(out, in)``, or ``(batch, out, in)`` for inputs of ``(batch, rows, in)``.
        bias: ``(out,)``, for an unbatched weight only.
    """
    if torch.is_autocast_enabled(weight.device.type):
        dtype = torch.get_autocast_dtype(weight.device.type)
        weight, bias = weight.to(dtype), None if bias is None else bias.to(dtype)
    if not (torch.is_grad_enabled() and weight.requires_grad and speedups_enabled()):
        product = _product(weight, bias)
        return lambda x: product(x.to(weight.dtype))
    tape: _Tape = []
    link = _WeightGradient.apply(weight, bias, tape)
    with torch.no_grad():
        products = _product(weight.detach(), bias), _product(weight.detach().mT, None)
    return lambda x: _Step.apply(x.to(weight.dtype), link, products, tape)


def reused_linear(layer: Any) -> Product:
    """Return `reused` for a linear layer. A layer that is hooked, pruned or wrapped is returned to be called itself."""
    return reused(layer.weight, layer.bias) if can_bypass(layer) else layer


def _product(weight: Tensor, bias: Tensor | None) -> Product:
    if weight.ndim == 3 and weight.is_cpu and not torch.is_grad_enabled() and speedups_enabled():
        return _weighted_rows(weight.mT.contiguous())
    if weight.ndim == 3:
        return lambda x: torch.bmm(x, weight.mT)
    if is_supported(weight):
        return packed_linear(weight, bias)
    return lambda x: F.linear(x, weight, bias)


def _weighted_rows(matrices: Tensor) -> Product:
    """Return ``x ↦ x @ matrices``. For one row each, a bag of embeddings is faster than ``bmm``, most in bfloat16."""
    batch, rows, columns = matrices.shape
    table, indices = matrices.view(-1, columns), torch.arange(batch * rows, dtype=torch.int32, device="cpu")
    offsets = indices[::rows].contiguous()

    def product(x: Tensor) -> Tensor:
        if x.shape[1] > 1:
            return torch.bmm(x, matrices)
        return F.embedding_bag(indices, table, offsets, mode="sum", per_sample_weights=x.flatten())[:, None]

    return product


class _Step(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, link: Tensor, products: tuple[Product, Product], tape: _Tape) -> Tensor:
        ctx.save_for_backward(x)
        (forward, ctx.transposed), ctx.tape = products, tape
        return forward(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        ctx.tape.append((ctx.saved_tensors[0].detach(), gradient))
        return ctx.transposed(gradient), None, None, None


class _WeightGradient(torch.autograd.Function):
    """Every step takes this function's output as an input, so its backward pass runs after all of theirs."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, bias: Tensor | None, tape: _Tape) -> Tensor:
        ctx.tape, ctx.batched, ctx.has_bias = tape, weight.ndim == 3, bias is not None
        return weight.new_empty(0)

    @staticmethod
    def backward(ctx: Any, _: Tensor) -> tuple[Tensor, Tensor | None, None]:
        inputs, gradients = (torch.cat(column, -2) for column in zip(*ctx.tape, strict=True))
        ctx.tape.clear()
        if not ctx.batched:
            inputs, gradients = inputs.flatten(0, -2), gradients.flatten(0, -2)
        return gradients.mT @ inputs, gradients.sum(0) if ctx.has_bias else None, None
