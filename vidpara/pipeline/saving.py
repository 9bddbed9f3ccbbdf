"""Saving, loading and fingerprinting a pipeline's stages."""

import dataclasses
import hashlib
import os
from collections.abc import Container, Mapping
from pathlib import Path
from typing import Any

import torch

from vidpara import hub
from vidpara.errors import ModelError
from vidpara.pipeline.protocols import METHODS
from vidpara.pretrained import class_name, locate, own_class
from vidpara.storage import digest, read_config


def as_stage(stage: Any) -> Any:
    """Load a stage that is given by name or folder, note one that is yet to be built, and pass any other through."""
    if isinstance(stage, type | tuple):
        from vidpara.pipeline.recipe import ModelRecipe

        return ModelRecipe.of(*stage if isinstance(stage, tuple) else [stage])
    if not isinstance(stage, str | os.PathLike):
        return stage
    folder = locate(stage)
    name, _ = read_config(folder)
    if (cls := own_class(name)) is None:
        raise ModelError(
            f"{folder}: holds a {name}, and vidpara imports no class but its own. Load it with that "
            "class's from_pretrained, and give the object to the Pipeline."
        )
    return cls.from_pretrained(folder)


def require_built(stages: Mapping[str, Any]) -> None:
    if unbuilt := [role for role, stage in stages.items() if hasattr(stage, "class_path")]:
        raise ModelError(f"The pipeline's {' and '.join(unbuilt)} are not trained yet. Call fit first.")


def save_stages(stages: Mapping[str, Any], folder: Path) -> dict[str, str]:
    """Save each stage that can be saved in a sub-folder. Return every stage's class name."""
    require_built(stages)
    for role, stage in stages.items():
        if hasattr(stage, "save_pretrained"):
            stage.save_pretrained(folder / role)
    return {role: class_name(type(stage)) for role, stage in stages.items()}


def load_stages(classes: Mapping[str, str], folder: Path, handed_back: Container[str]) -> dict[str, Any]:
    stages = {}
    for role, name in classes.items():
        if role not in METHODS:
            raise ModelError(f"{folder}: its config.json names the unknown stage {role!r}. Upgrade vidpara.")
        if role in handed_back:
            continue
        if own_class(name) is None:
            raise ModelError(
                f"{folder}: its {role} is a {name}, and vidpara imports no class but its own. "
                f"Hand it back: Pipeline.from_pretrained(folder, {role}=...)."
            )
        stages[role] = as_stage(folder / role)
    return stages


def fingerprint(stage: Any) -> str:
    """Digest a stage's class, settings and weights."""
    if isinstance(stage, torch.nn.Module):
        weights = hashlib.sha256()
        for tensor in stage.state_dict().values():
            weights.update(tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
        state: Any = dict(getattr(stage, "hparams", {})), weights.hexdigest()
    elif dataclasses.is_dataclass(stage) and not isinstance(stage, type):
        state = dataclasses.asdict(stage)
        state = state, hub.fingerprint(str(state["model"])) if "model" in state else None
    else:  # An attribute with no stable repr makes the digest differ, which errs towards redoing work.
        state = {name: repr(value) for name, value in getattr(stage, "__dict__", {}).items()}
    return digest(class_name(type(stage)), state)
