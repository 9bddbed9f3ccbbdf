"""Saving and loading a pipeline's stages, and identifying them for cache keys."""

import dataclasses
import os
from collections.abc import Container, Mapping
from pathlib import Path
from typing import Any

import torch

from vidpara.errors import ModelError
from vidpara.pipeline.roles import ROLES
from vidpara.storage import hub
from vidpara.storage.caching import digest, tensors_fingerprint
from vidpara.storage.pretrained import class_name, is_checkpoint, locate, vidpara_class
from vidpara.storage.saved_format import read_config
from vidpara.storage.weights import checkpoint_class


def as_stage(stage: Any) -> Any:
    """Load a stage given as a name or path, and wrap a class in a recipe for ``fit``. An object is returned as is."""
    if isinstance(stage, type | tuple):
        from vidpara.pipeline.stage_training import ModelRecipe

        return ModelRecipe.of(*stage if isinstance(stage, tuple) else [stage])
    if not isinstance(stage, str | os.PathLike):
        return stage
    if is_checkpoint(stage):
        source = Path(stage).expanduser()
        name = checkpoint_class(source)
    else:
        source = locate(stage)
        name = read_config(source).class_name
    if (cls := vidpara_class(name)) is None:
        raise ModelError(
            f"{stage}: holds a {name}, and vidpara imports no class but its own. Load it with that "
            "class's from_pretrained, and give the object to the Pipeline."
        )
    return cls.from_pretrained(source)


def require_built(stages: Mapping[str, Any]) -> None:
    """Refuse stages that are still recipes, which only ``fit`` can build."""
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
    """Load each stage from its sub-folder, except those in `handed_back`, which the caller supplies."""
    if not isinstance(classes, Mapping) or not all(isinstance(name, str) for name in classes.values()):
        raise TypeError("stages must map each role to a class name")
    stages = {}
    for role, name in classes.items():
        if role not in ROLES:
            raise ModelError(f"{folder}: its config.json names the unknown stage {role!r}. Upgrade vidpara.")
        if role in handed_back:
            continue
        if vidpara_class(name) is None:
            raise ModelError(
                f"{folder}: its {role} is a {name}, and vidpara imports no class but its own. "
                f"Hand it back: Pipeline.from_pretrained(folder, {role}=...)."
            )
        stages[role] = as_stage(folder / role)
    return stages


def fingerprint(stage: object) -> str:
    """Digest a stage's class, settings and weights, unless it has a ``fingerprint`` method of its own."""
    if callable(own := getattr(stage, "fingerprint", None)):
        return str(own())
    state: Any
    if isinstance(stage, torch.nn.Module):
        state = dict(getattr(stage, "hparams", {})), tensors_fingerprint(stage.state_dict().values())
    elif dataclasses.is_dataclass(stage) and not isinstance(stage, type):
        settings = dataclasses.asdict(stage)  # Those that are not compared, such as a timeout, change no result.
        state = {field.name: settings[field.name] for field in dataclasses.fields(stage) if field.compare}
        if "model" in state and not state.get("server"):
            state["model"] = hub.fingerprint(str(state["model"]))
    else:  # An attribute with no stable repr makes the digest differ, which errs towards redoing work.
        state = {name: repr(value) for name, value in getattr(stage, "__dict__", {}).items()}
    return digest(class_name(type(stage)), state)
