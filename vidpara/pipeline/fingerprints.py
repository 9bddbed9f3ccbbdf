"""Identifying a stage by its settings and weights, for cache keys."""

import dataclasses
from typing import Any

import torch

from vidpara.storage import hub
from vidpara.storage.caching import digest, tensors_fingerprint
from vidpara.storage.pretrained import class_name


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
