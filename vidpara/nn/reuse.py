"""Multiplying by one matrix at every step of a loop, with a single gradient product at the end.

Autograd would form a whole gradient for the matrix at each step and add them up, which moves
more memory than the rest of the step. Here each step only notes its input and its output's
gradient, and the matrix's gradient is one product over all the steps.
"""

import platform
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Product = Callable[[Tensor], Tensor]
PACK_FROM = 2**17  # Weights. Below this, oneDNN's cost for each call outweighs its gain.
_HAS_ONEDNN = platform.machine() in {"x86_64", "AMD64"} and hasattr(torch.ops.mkldnn, "_reorder_linear_weight")
_Tape = list[tuple[Tensor, Tensor]]


def reused(weight: Tensor, bias: Tensor | None = None) -> Product:
    """Return ``x ↦ x @ weight.mT + bias``, to be called many times before one backward pass.

    Args:
        weight: ``(out, in)``, or ``(batch, out, in)`` for inputs of ``(batch, rows, in)``.
    """
    if torch.is_autocast_enabled(weight.device.type):
        dtype = torch.get_autocast_dtype(weight.device.type)
        weight, bias = weight.to(dtype), None if bias is None else bias.to(dtype)
    if not (torch.is_grad_enabled() and weight.requires_grad):
        return _product(weight, bias)
    tape: _Tape = []
    ticket = _Total.apply(weight, bias, tape)
    with torch.no_grad():
        products = _product(weight.detach(), bias), _product(weight.detach().mT, None)
    return lambda x: _Step.apply(x.to(weight.dtype), ticket, products, tape)


def reused_linear(layer: nn.Module) -> Product:
    """Do the same for a linear layer. One that has been wrapped or replaced is called as it is."""
    return reused(layer.weight, layer.bias) if type(layer) is nn.Linear else layer


def _product(weight: Tensor, bias: Tensor | None) -> Product:
    if weight.ndim == 3:
        return lambda x: torch.bmm(x, weight.mT)
    packable = weight.is_cpu and weight.dtype == torch.float32 and weight.numel() >= PACK_FROM
    if not (packable and _HAS_ONEDNN and torch.backends.mkldnn.enabled and not torch.is_grad_enabled()):
        return lambda x: F.linear(x, weight, bias)
    # With few rows, BLAS spends most of a product on rearranging the matrix. oneDNN lets that be done once.
    packed = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), 16)
    return lambda x: torch.ops.mkldnn._linear_pointwise(x, packed, bias, "none", [], "")


class _Step(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, ticket: Tensor, products: tuple[Product, Product], tape: _Tape) -> Tensor:
        ctx.save_for_backward(x)
        (forward, ctx.transposed), ctx.tape = products, tape
        return forward(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        ctx.tape.append((ctx.saved_tensors[0].detach(), gradient))
        return ctx.transposed(gradient), None, None, None


class _Total(torch.autograd.Function):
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
