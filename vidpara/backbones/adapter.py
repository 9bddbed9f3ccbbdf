"""LoRA adapters (Hu et al., 2021) on frozen transformers models."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from vidpara.errors import SettingError, first_few, require_positive


def add_adapter(
    model: Any,
    rank: int = 8,
    *,
    alpha: float | None = None,
    dropout: float = 0.0,
    targets: Sequence[str] | None = None,
    within: nn.Module | None = None,
    gradient_checkpointing: bool = False,
) -> Any:
    """Freeze a transformers model and add trainable low-rank matrices to its linear layers, in place.

    Args:
        model: A pretrained model. Do not give one that other code shares, such as that of `load_frozen`.
        rank: The rank of each update.
        alpha: Updates are scaled by ``alpha / rank``. By default it is twice the rank.
        dropout: Dropout on the adapter's input.
        targets: The names of the linear layers to adapt, such as ``["q_proj", "v_proj"]``. By default, all
            but the output layer.
        within: Adapt only this part of the model, such as the language model of a VLM.
        gradient_checkpointing: Recompute activations in the backward pass, to save memory.

    Returns:
        The same model. It writes what it wrote before until the adapter is trained.
    """
    from peft import LoraConfig, inject_adapter_in_model

    require_positive(rank=rank, alpha=alpha)
    layers = _linear_layers(model, model if within is None else within, targets)
    config = LoraConfig(r=rank, lora_alpha=alpha or 2 * rank, lora_dropout=dropout, target_modules=layers)
    inject_adapter_in_model(config, model.requires_grad_(False))
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data = parameter.data.float()  # Small updates would round to nothing in 16 bits.
    if gradient_checkpointing:
        # The first is the newer name, which transformers 5.17 lacks.
        enable = getattr(model, "activation_checkpointing_enable", None) or model.gradient_checkpointing_enable
        enable({"use_reentrant": False})
        model.disable_input_require_grads()  # Only reentrant checkpointing needs that hook, and it cannot be pickled.
    return model


def adapter_weights(module: nn.Module) -> dict[str, Tensor]:
    """Return the entries of a module's ``state_dict`` that `add_adapter` added, for ``saved_weights``."""
    return {name: tensor for name, tensor in module.state_dict().items() if ".lora_" in name}


def _linear_layers(model: Any, part: nn.Module, targets: Sequence[str] | None) -> list[str]:
    """List the full names of the linear layers in `part` whose last name is among `targets`."""
    inside = {layer for layer in part.modules() if isinstance(layer, nn.Linear)} - {model.get_output_embeddings()}
    last_names = {name: name.rpartition(".")[2] for name, layer in model.named_modules() if layer in inside}
    if unknown := [name for name in targets or () if name not in last_names.values()]:
        choices = ", ".join(dict.fromkeys(last_names.values()))
        raise SettingError(f"The model has no linear layer named {first_few(unknown)}. Choose from: {choices}.")
    return [name for name, last in last_names.items() if not targets or last in targets]
