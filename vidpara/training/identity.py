"""A run's identity: all that decides its weights, in the form that ``run.json`` holds.

An identity has the groups ``model``, ``data``, ``seed`` and ``trainer``, each a dict of plain values.
An entry that is missing on either side is unknown, and is not compared.
"""

import inspect
import json
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import lightning as L
from lightning.pytorch import callbacks

from vidpara.data import ParagraphDataModule
from vidpara.storage.caching import digest

Identity: TypeAlias = dict[str, dict[str, Any]]

ORIGIN, CONTENT = "starting weights", "text or features"
_DIGEST = "digest:"

# The run's length is not here, so that a run can be extended. Nor is the hardware, so that it can move.
_TRAINER_SETTINGS = (
    "precision",
    "accumulate_grad_batches",
    "gradient_clip_val",
    "gradient_clip_algorithm",
    "limit_train_batches",
    "limit_val_batches",
    "overfit_batches",
    "val_check_interval",
    "check_val_every_n_epoch",
)
_CALLBACKS = (  # Those of Lightning's callbacks that change what is learned.
    callbacks.BaseFinetuning,
    callbacks.EarlyStopping,
    callbacks.GradientAccumulationScheduler,
    callbacks.ModelPruning,
    callbacks.StochasticWeightAveraging,
    callbacks.WeightAveraging,
)


def describe_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Convert settings to JSON values. A long one, such as a vocabulary, is replaced by its digest."""
    texts = {name: json.dumps(value, default=str) for name, value in settings.items() if not name.startswith("_")}
    return {name: json.loads(text) if len(text) <= 200 else hashed(settings[name]) for name, text in texts.items()}


def describe_data(data: Any, model: Any) -> dict[str, Any]:
    """Describe a data module, without extracting features that `model` does not read."""
    if not isinstance(data, ParagraphDataModule):
        return {}
    content = data.fingerprint() if model.needs_features else data.fingerprint(features=False)
    return {"batch_size": data.batch_size, "seed": data.seed, CONTENT: hashed(content)}


def describe_trainer(trainer: L.Trainer) -> dict[str, Any]:
    """Describe the settings and callbacks of a Trainer that change what is learned."""
    settings = {name: getattr(trainer, name) for name in _TRAINER_SETTINGS}
    # To Lightning, 1 is one batch and 1.0 is all of them. As text, the two are not equal.
    return {name: str(value) for name, value in settings.items()} | {
        "callbacks": describe_callbacks(getattr(trainer, "callbacks", []))
    }


def describe_callbacks(given: Iterable[L.Callback]) -> list[str]:
    """Describe each callback that is known to change what is learned, by its class and its plain arguments."""
    described = []
    for callback in given:
        if isinstance(callback, _CALLBACKS):
            names = [name for name in inspect.signature(type(callback)).parameters if name != "verbose"]
            values = {name: getattr(callback, name, getattr(callback, f"_{name}", None)) for name in names}
            plain = [f"{name}={value}" for name, value in values.items() if isinstance(value, str | int | float | dict)]
            described.append(f"{type(callback).__name__}({', '.join(plain)})")
    return described


def hashed(value: Any) -> str:
    """Return a digest of `value` that is marked as one, so that messages do not show it."""
    return _DIGEST + digest(value)


def differences(saved: Identity, current: Identity) -> dict[str, str]:
    """For each group in which two identities disagree, describe the first entry that differs."""
    found = {}
    for group, entries in current.items():
        for name, new in entries.items():
            if (old := saved.get(group, {}).get(name, new)) != new:
                shown = not any(str(value).startswith(_DIGEST) for value in (old, new))
                found[group] = f"{name} was {old} and is now {new}" if shown else f"the {name} changed"
                break
    return found
