"""A module's weights as a safetensors file."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open

from vidpara.errors import ModelError, first_few, reason
from vidpara.storage.atomic import atomic_file

WEIGHTS = "model.safetensors"


def write_weights(module: torch.nn.Module, folder: Path, names: Collection[str] | None = None) -> None:
    """Write a module's tensors to ``model.safetensors``.

    Args:
        module: The module to save.
        folder: The folder that receives the file.
        names: The ``state_dict`` keys to write, such as those of the trained parts. By default, all of them.
    """
    state = module.state_dict()
    tensors = {
        name: state[name].detach().to("cpu", copy=True).contiguous() for name in (state if names is None else names)
    }
    with atomic_file(folder / WEIGHTS) as file:
        file.write(safetensors.torch.save(tensors))


def read_weights(module: torch.nn.Module, folder: Path, names: Collection[str] | None = None) -> None:
    """Load ``model.safetensors`` into a module.

    Args:
        module: The module to fill.
        folder: The folder that holds the file.
        names: The ``state_dict`` keys that the file must hold, no more and no fewer. The module's other
            tensors are left as they are. By default, all of them.

    Raises:
        ModelError: If the file is missing or damaged, or its tensors do not match the module's.
    """
    with _reading(folder) as path:
        tensors = safetensors.torch.load_file(path)
    if broken := [name for name, tensor in tensors.items() if not tensor.isfinite().all()]:
        raise ModelError(f"{path}: {broken[0]} holds NaN or infinity. Use an earlier save, or train again.")
    unsaved: dict[str, torch.Tensor] = {}
    if names is not None:
        saved = set(names)
        unsaved = {name: tensor for name, tensor in module.state_dict().items() if name not in saved}
    if extra := sorted(tensors.keys() & unsaved.keys()):
        raise _mismatch(path, f"the model does not expect {first_few(extra)}")
    try:
        module.load_state_dict(unsaved | tensors)
    except RuntimeError as error:
        raise _mismatch(path, str(error).splitlines()[1].strip()[:160]) from None


def weights_size(folder: Path) -> tuple[int, int]:
    """Return the size in bytes of ``model.safetensors`` and its number of tensors, reading only its header."""
    with _reading(folder) as path, safe_open(path, "pt") as file:
        return path.stat().st_size, len(file.keys())


@contextmanager
def _reading(folder: Path) -> Iterator[Path]:
    path = folder / WEIGHTS
    if not path.is_file():
        raise ModelError(f"{folder}: there is no {WEIGHTS} in it, and pickles are never loaded. Copy the whole folder.")
    try:
        yield path
    except (SafetensorError, OSError) as error:
        raise ModelError(f"{path}: damaged, or a pickle under this name ({reason(error)}). Copy it again.") from None


def _mismatch(path: Path, detail: str) -> ModelError:
    return ModelError(
        f"{path}: the weights do not fit the settings ({detail}). Leave the network's shape as it was saved."
    )
