"""Reading Lightning checkpoints without running any code from them."""

import pickle
from pathlib import Path
from typing import Any

import torch

from vidpara.errors import ModelError, reason
from vidpara.paths import PathLike
from vidpara.storage.migrations import unnamed_class

CLASS_KEY = "vidpara_class"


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
