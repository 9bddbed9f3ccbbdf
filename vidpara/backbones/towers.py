"""Faster SigLIP-style towers, for CPUs with AVX-512 bfloat16 instructions. Only the rounding changes.

Such towers take most of the default pipeline's time: SigLIP's two, and the one inside SmolVLM.
"""

from typing import Any

import torch
from einops import rearrange
from torch import Tensor, nn

from vidpara.runtime import speedups_enabled

_TOWERS = {"siglip_vision_model", "siglip_text_model", "smolvlm_vision", "idefics3_vision"}
_ATTENTION = "vidpara_few_heads"
_SCORES_AT_ONCE = 2**20  # The number of attention scores that fit in a core's cache.


def is_supported(model: Any) -> bool:
    """Return whether `speed_up` would help this transformers model, on its current device and in its current dtype."""
    if not (speedups_enabled() and model.device.type == "cpu" and model.dtype == torch.bfloat16):
        return False
    return bool(torch.cpu.get_capabilities().get("avx512_bf16") and hasattr(torch.ops.mkldnn, "_linear_pointwise"))


def speed_up(model: Any) -> None:
    """Rewrite a model's towers in place, for inference. A tower of another kind is left as it is."""
    from transformers import AttentionInterface, AttentionMaskInterface

    for name in ("vision_config", "text_config"):
        config = getattr(model.config, name, None)
        if config is None or config.model_type not in _TOWERS or config.hidden_act != "gelu_pytorch_tanh":
            continue
        for module in list(model.modules()):
            if hasattr(module, "fc1") and getattr(module, "config", None) is config:
                module.fc1, module.activation_fn = _LinearGelu(module.fc1), nn.Identity()
        # With AMX, PyTorch's own attention kernel is already fast.
        if name == "vision_config" and not torch.cpu.get_capabilities().get("amx_tile"):
            AttentionInterface.register(_ATTENTION, _attend)
            AttentionMaskInterface.register(_ATTENTION, AttentionMaskInterface()["sdpa"])
            model.set_attn_implementation({name: _ATTENTION})


class _LinearGelu(nn.Module):
    """A linear layer and GELU in one oneDNN call, so that the wide intermediate result is written only once."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = linear.weight, linear.bias

    def forward(self, x: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(x, self.weight, self.bias, "gelu", [], "tanh")


def _attend(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scaling: float, **options: Any
) -> tuple[Tensor, None]:
    """Attend by plain matrix products, a few heads at a time. On these CPUs the fused kernel gains nothing from bf16.

    The inputs are ``(batch, heads, patches, width)``, and the result ``(batch, patches, heads, width)``.
    """
    if mask is not None:
        from transformers import AttentionInterface

        return AttentionInterface()["sdpa"](module, query, key, value, mask, scaling=scaling, **options)
    heads = max(1, _SCORES_AT_ONCE // query.shape[2] ** 2)
    groups = (x.flatten(0, 1).contiguous().split(heads) for x in (query * scaling, key, value))
    attended = torch.cat([(q @ k.mT).softmax(-1) @ v for q, k, v in zip(*groups, strict=True)])
    return rearrange(attended, "(batch heads) patches width -> batch patches heads width", batch=len(query)), None
