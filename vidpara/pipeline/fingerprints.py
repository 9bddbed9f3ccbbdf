"""Identifying a stage by its settings and weights, for cache keys."""

import dataclasses
import hashlib
from typing import Any

import torch

from vidpara.storage import hub
from vidpara.storage.caching import digest
from vidpara.storage.pretrained import class_name


def fingerprint(stage: Any) -> str:
    """Digest a stage's class, settings and weights."""
    if isinstance(stage, torch.nn.Module) and callable(own := getattr(stage, "fingerprint", None)):
        return own()
    if isinstance(stage, torch.nn.Module):
        weights = hashlib.sha256()
        for tensor in stage.state_dict().values():
            weights.update(tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
        state: Any = dict(getattr(stage, "hparams", {})), weights.hexdigest()
    elif dataclasses.is_dataclass(stage) and not isinstance(stage, type):
        state = dataclasses.asdict(stage)
        is_local = "model" in state and not state.get("server")
        state = state, hub.fingerprint(str(state["model"])) if is_local else None
    else:  # An attribute with no stable repr makes the digest differ, which errs towards redoing work.
        state = {name: repr(value) for name, value in getattr(stage, "__dict__", {}).items()}
    return digest(class_name(type(stage)), state)
