"""Loading pretrained transformers models, safely and ready to run fast."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakValueDictionary

import torch
from einops import rearrange
from torch import Tensor, nn

from vidpara.errors import ModelError, first_few, reason
from vidpara.runtime import Runtime, speedups_enabled
from vidpara.storage import hub

_TOWERS = {"siglip_vision_model", "siglip_text_model", "smolvlm_vision", "idefics3_vision"}
_ATTENTION = "vidpara_few_heads"
_SCORES_AT_ONCE = 2**20  # The number of attention scores that fit in a core's cache.
_loaded: WeakValueDictionary[tuple[Any, ...], Any] = WeakValueDictionary()


def load(auto_class: str, name: str, *, revision: str | None = None, **options: Any) -> Any:
    """Call ``from_pretrained`` of a transformers class, without running the model's own code or any pickle.

    Args:
        auto_class: The name of the class, such as ``"AutoModel"`` or ``"AutoProcessor"``.
        name: A folder, or a hub id, which may end in ``@revision``.
        revision: A branch, tag or commit on the hub.
        **options: Further arguments of ``from_pretrained``.

    Returns:
        The model, configuration, tokenizer or processor.

    Raises:
        ModelError: If it cannot be found or loaded, or if transformers would fill in missing weights at random.
    """
    with hub.fetching(name, revision, auto_class) as (source, location), quiet() as transformers:
        cls = getattr(transformers, auto_class)
        has_weights = auto_class.startswith("AutoModel") or issubclass(cls, nn.Module)
        if has_weights:
            # transformers looks for an adapter too, and does not pass the other keywords on to that search.
            options |= {"use_safetensors": True, "output_loading_info": True, "adapter_kwargs": dict(location)}
        try:
            if "dtype" in options and _is_quantized(transformers, source, location):
                options["dtype"] = "auto"  # In another type, transformers would convert only some of its weights.
            loaded = cls.from_pretrained(source, trust_remote_code=False, **location, **options)
        except ImportError as error:  # Such as the library of a quantised checkpoint.
            raise ModelError(f"{name}: it needs another package ({reason(error)}). Install that.") from None
        except Exception as error:  # A file that is damaged, or of another kind, can raise anything.
            raise hub.download_error(name, error) or ModelError(
                f"{name}: transformers' {auto_class} cannot load it ({reason(error)}). "
                "Give a complete model of that kind, with safetensors weights."
            ) from None
    if has_weights:
        loaded, report = loaded
        _check_weights(name, loaded, report["missing_keys"])
        for layer in loaded.modules():
            # On a CPU, bitsandbytes 0.51 repacks 4-bit weights at their first use, and then computes wrong results.
            if hasattr(layer, "support_avx512bf16_for_cpu"):
                layer.support_avx512bf16_for_cpu = False
    else:
        _check_vocabulary(name, getattr(loaded, "tokenizer", loaded))
    return loaded


def _is_quantized(transformers: Any, source: str, location: dict[str, Any]) -> bool:
    return "quantization_config" in transformers.PreTrainedConfig.get_config_dict(source, **location)[0]


def _check_weights(name: str, model: Any, missing: Collection[str]) -> None:
    """Refuse a checkpoint that lacks weights. Many omit the top-level pooler, whose output vidpara never reads."""
    if needed := sorted(key for key in missing if not key.startswith("pooler.")):
        raise ModelError(
            f"{name}: its checkpoint lacks {len(needed)} of the weights of a {type(model).__name__} "
            f"({first_few(needed, 2)}), which would be left random. Choose a model that was trained for this use."
        )


def _check_vocabulary(name: str, tokenizer: Any) -> None:
    """Refuse the tokenizer that transformers builds when its files are missing, which knows no words."""
    if hasattr(tokenizer, "all_special_tokens") and len(tokenizer) <= len(tokenizer.all_special_tokens):
        raise ModelError(f"{name}: its tokenizer files are missing. Download or copy the whole model.")


def build(auto_class: str, config: dict[str, Any]) -> Any:
    """Build a model with random weights from its configuration, which can name only transformers' own classes."""
    with quiet() as transformers:
        built = transformers.AutoConfig.for_model(**config)
        return getattr(transformers, auto_class).from_config(built, trust_remote_code=False)


def load_frozen(auto_class: str, name: str, runtime: Runtime, device_map: str | None = None) -> Any:
    """Load a model for inference, on a device or as `device_map` says. Callers share one copy of it."""
    key = auto_class, hub.portable_name(name), runtime, device_map
    if (model := _loaded.get(key)) is None:
        # requires_grad stays on: without it, PyTorch copies the matrix of SigLIP's pooler for every patch.
        _loaded[key] = model = load(auto_class, name, dtype=runtime.dtype, device_map=device_map or runtime.device)
        if can_speed_up(model):
            speed_up(model)
    return model


@contextmanager
def quiet() -> Iterator[Any]:
    """Import transformers, and silence its progress bars and its warnings about a model's configuration."""
    import transformers
    from transformers.utils import logging

    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield transformers
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()


def can_speed_up(model: Any) -> bool:
    """Return whether `speed_up` would help this transformers model, on its current device and in its current dtype."""
    if not (speedups_enabled() and model.device.type == "cpu" and model.dtype == torch.bfloat16):
        return False
    if getattr(model, "is_quantized", False):  # Its linear layers hold no plain matrices.
        return False
    return bool(torch.cpu.get_capabilities().get("avx512_bf16") and hasattr(torch.ops.mkldnn, "_linear_pointwise"))


def speed_up(model: Any) -> None:
    """Rewrite a model's SigLIP-style towers in place, for inference on a CPU with AVX-512 bfloat16 instructions.

    Such towers take most of the default pipeline's time: SigLIP's two, and the one inside SmolVLM. Only the rounding
    changes. A tower of another kind is left as it is.
    """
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
