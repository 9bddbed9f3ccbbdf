"""A module's weights in safetensors files and Lightning checkpoints. Reading either runs no code from it."""

import pickle
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from vidpara.errors import ModelError, first_few, reason, warn
from vidpara.paths import PathLike
from vidpara.storage.atomic import atomic_file
from vidpara.storage.migrations import unnamed_class

WEIGHTS = "model.safetensors"
CLASS_KEY = "vidpara_class"  # In a checkpoint.


def write_weights(weights: Mapping[str, Tensor], folder: Path) -> None:
    """Write `weights` to ``model.safetensors`` in `folder`, unless one holds NaN or infinity."""
    if broken := _not_finite(weights):
        raise ModelError(
            f"The model is not saved, because {broken[0]} holds NaN or infinity. Train it with a lower learning_rate."
        )
    tensors = {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in weights.items()}
    with atomic_file(folder / WEIGHTS) as file:
        file.write(safetensors.torch.save(tensors))


def read_weights(folder: Path) -> dict[str, Tensor]:
    """Read ``model.safetensors`` in `folder`."""
    path = folder / WEIGHTS
    if not path.is_file():
        raise ModelError(f"{folder}: there is no {WEIGHTS} in it, and pickles are never loaded. Copy the whole folder.")
    try:
        return safetensors.torch.load_file(path)
    except (SafetensorError, OSError) as error:
        raise ModelError(f"{path}: damaged, or a pickle under this name ({reason(error)}). Copy it again.") from None


def load_weights(
    module: torch.nn.Module, weights: Mapping[str, Tensor], names: Collection[str], source: Path, strict: bool = True
) -> set[str]:
    """Copy saved weights into a module.

    Args:
        module: The module to fill.
        weights: The saved tensors.
        names: The ``state_dict`` keys that the module saves. Its other tensors are left as they are.
        source: Where the weights came from, for messages.
        strict: Whether `weights` must be just those `names`, in the module's shapes. If not, a warning names the rest.

    Returns:
        Those of `names` that were loaded.
    """
    if broken := _not_finite(weights):
        raise ModelError(f"{source}: {broken[0]} holds NaN or infinity. Use an earlier save, or train again.")
    unsaved = {name: tensor for name, tensor in module.state_dict().items() if name not in names}
    if strict:
        if extra := sorted(weights.keys() & unsaved.keys()):
            raise _mismatch(source, f"the model does not expect {first_few(extra)}")
        try:
            module.load_state_dict({**weights, **unsaved})
        except RuntimeError as error:
            raise _mismatch(source, str(error).splitlines()[1].strip()[:160]) from None
        return set(names)
    with suppress(RuntimeError):  # PyTorch objects to other shapes only after it has copied all that fit.
        module.load_state_dict({**weights, **unsaved}, strict=False)
    state = module.state_dict()
    loaded = {name for name in names if name in weights and weights[name].shape == state[name].shape}
    if new := [name for name in names if name not in loaded]:
        warn(f"{source}: these weights are new, and need training: {_parts(new, loaded)}.")
    if unused := [name for name in weights if name not in state]:
        warn(f"{source}: these saved weights are not used: {_parts(unused, loaded)}.")
    return loaded


def read_checkpoint(path: PathLike) -> dict[str, Any]:
    """Load a checkpoint onto the CPU. Refuse one that is damaged, or holds more than tensors and plain values."""
    if not Path(path).is_file():
        raise ModelError(f"{path}: there is no such checkpoint. Check the path.")
    try:
        checkpoint = torch.load(path, "cpu", weights_only=True, mmap=True)
        checkpoint["state_dict"].keys()
    except (
        OSError,
        RuntimeError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        EOFError,
        pickle.UnpicklingError,
    ) as error:
        raise ModelError(
            f"{path}: not a checkpoint that loads safely ({reason(error)}). Give another, or delete it."
        ) from None
    return checkpoint


def progress_of(checkpoint: dict[str, Any]) -> dict[str, int]:
    """Return how far a checkpoint's run had come, under the names of the Trainer's limits."""
    epochs = checkpoint["loops"]["fit_loop"]["epoch_progress"]["current"]["started"]
    return {"max_epochs": epochs, "max_steps": checkpoint["global_step"]}


def checkpoint_class(path: PathLike) -> str:
    """Name the class of the module in a checkpoint, as a saved folder's ``config.json`` would."""
    checkpoint = read_checkpoint(path)
    if isinstance(name := checkpoint.get(CLASS_KEY) or unnamed_class(checkpoint.get("hyper_parameters", {})), str):
        return name
    raise ModelError(f"{path}: the checkpoint does not name its class. Load it with that class's from_pretrained.")


def _not_finite(weights: Mapping[str, Tensor]) -> list[str]:
    """Name the tensors that hold NaN or infinity."""
    return [name for name, tensor in weights.items() if not tensor.isfinite().all()]


def _parts(names: Iterable[str], others: Collection[str]) -> str:
    """List tensors by the largest submodules that hold none of the `others`: ``encoder``, not its forty tensors."""
    shared = {other.rsplit(".", depth)[0] for other in others for depth in range(other.count(".") + 1)}
    parts = []
    for name in names:
        outermost_first = (name.rsplit(".", depth)[0] for depth in range(name.count("."), -1, -1))
        parts.append(next(part for part in outermost_first if part not in shared))
    return ", ".join(dict.fromkeys(parts))


def _mismatch(source: Path, detail: str) -> ModelError:
    return ModelError(
        f"{source}: the weights do not fit the settings ({detail}). Leave the network's shape as it was saved, "
        "or give strict=False to load those that fit."
    )
