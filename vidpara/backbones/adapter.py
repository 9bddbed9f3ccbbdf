"""LoRA adapters (Hu et al., 2021) on frozen transformers models."""

import copy
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import safetensors.torch
from torch import Tensor, nn

from vidpara.backbones import loading
from vidpara.errors import ModelError, SettingError, first_few, require_positive
from vidpara.paths import PathLike
from vidpara.runtime import is_main_process
from vidpara.storage import hub
from vidpara.storage.atomic import atomic_folder, write_text

EXPORTED_FILES = ".vidpara-export"  # Lists what an export wrote, so that the next one replaces nothing else.


class AdaptedModule(nn.Module):
    """A module in which a cast to 16 bits, as ``Trainer(precision="bf16-true")`` makes, reaches only frozen weights.

    In 16 bits, small updates of an adapter would round to nothing, and rotary frequencies would lose their phase.
    """

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        stored = self.state_dict().keys()
        trained = [tensor for weight in self.parameters() if weight.requires_grad for tensor in (weight, weight.grad)]
        precise = {*trained, *(buffer for name, buffer in self.named_buffers() if name not in stored)}

        def convert(tensor: Tensor) -> Tensor:
            result = fn(tensor)
            return tensor.to(result.device) if result.itemsize < tensor.itemsize == 4 and tensor in precise else result

        return super()._apply(convert, recurse)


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


def export_adapter(
    model: Any,
    folder: PathLike,
    base: str,
    *,
    merge: bool = False,
    processor: Any,
    card: str,
    revision: str | None = None,
    layers: Mapping[str, Tensor] | None = None,
    edit_merged: Callable[[Any], None] | None = None,
) -> None:
    """Write a model's adapter as peft does, or a whole transformers model. The live model is left as it is.

    Args:
        model: A transformers model that `add_adapter` changed. One with no adapter is written whole.
        folder: Where to write. An earlier export there is replaced, and no other file.
        base: The name by which the model was loaded.
        merge: Write the base model with the adapter added into its weights. A quantised one is dequantised.
        processor: The processor or tokenizer that goes with it.
        card: The Markdown of the folder's ``README.md``.
        revision: The base model's commit on the hub.
        layers: New weights for layers outside the adapter, by the layer's name. They go into it whole.
        edit_merged: Changes the merged model before it is written.
    """
    if not is_main_process():
        return
    with atomic_folder(Path(folder).expanduser(), _exported_files) as staging:
        if not adapter_weights(model):
            model.save_pretrained(staging)
        elif merge:
            merged = _merged(model, base, revision)
            if edit_merged:
                edit_merged(merged)
            merged.save_pretrained(staging)
        else:
            _save_adapter(model, staging, base, revision, layers or {})
        model.generation_config.save_pretrained(staging)
        processor.save_pretrained(staging)
        write_text(staging / "README.md", card)
        for weights in staging.glob("*.safetensors"):  # They are made private, and a server may run as another user.
            shutil.copymode(staging / "README.md", weights)
        names = [path.relative_to(staging).as_posix() for path in staging.rglob("*") if path.is_file()]
        write_text(staging / EXPORTED_FILES, "\n".join([*names, EXPORTED_FILES]))


def _exported_files(folder: Path) -> set[Path]:
    listing = folder / EXPORTED_FILES
    listed = set(map(Path, listing.read_text("utf-8").splitlines())) if listing.is_file() else set()
    return {name for name in listed if not name.is_absolute() and ".." not in name.parts}


def _save_adapter(model: Any, folder: Path, base: str, revision: str | None, layers: Mapping[str, Tensor]) -> None:
    config = copy.copy(model.peft_config["default"])
    local = hub.local_folder(base)  # Only its name is written: the export may be published.
    config.base_model_name_or_path = local.name if local else base.partition("@")[0]
    config.revision = None if local else revision or hub.commit(base)
    config.modules_to_save, config.inference_mode = list(layers) or None, True
    config.save_pretrained(folder)
    weights = {name.replace(".default.", "."): tensor for name, tensor in adapter_weights(model).items()}
    weights |= {f"{name}.weight": tensor for name, tensor in layers.items()}
    named = {f"base_model.model.{name}": tensor.detach().cpu().contiguous() for name, tensor in weights.items()}
    safetensors.torch.save_file(named, folder / "adapter_model.safetensors", {"format": "pt"})


def _merged(model: Any, base: str, revision: str | None) -> Any:
    """Load the base model again, so that no second copy fills the GPU, and have peft add the adapter into it."""
    from peft import PeftModel

    fresh = loading.load(type(model).__name__, base, revision=revision, dtype=model.dtype)
    if getattr(fresh, "is_quantized", False):  # Merging into 4 bits would round most of the adapter away.
        fresh.dequantize()
    with tempfile.TemporaryDirectory() as folder:
        _save_adapter(model, Path(folder), base, revision, {})
        return PeftModel.from_pretrained(fresh, folder, torch_device="cpu").merge_and_unload()


def _linear_layers(model: Any, part: nn.Module, targets: Sequence[str] | None) -> list[str]:
    """List the full names of the linear layers in `part` whose last name is among `targets`."""
    inside = {layer for layer in part.modules() if isinstance(layer, nn.Linear)} - {model.get_output_embeddings()}
    last_names = {name: name.rpartition(".")[2] for name, layer in model.named_modules() if layer in inside}
    if not last_names:
        raise ModelError(
            f"This {type(model).__name__} has no linear layers that can take an adapter. "
            "Give an unquantised checkpoint, or one that bitsandbytes quantised."
        )
    if unknown := [name for name in targets or () if name not in last_names.values()]:
        choices = ", ".join(dict.fromkeys(last_names.values()))
        raise SettingError(f"The model has no linear layer named {first_few(unknown)}. Choose from: {choices}.")
    return [name for name, last in last_names.items() if not targets or last in targets]
