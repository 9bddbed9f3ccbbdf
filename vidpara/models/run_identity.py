"""What identifies a training run, and `run.json`, which records it. Only content counts: never a path or a date.

A run's identity has the groups ``model``, ``data``, ``seed`` and ``trainer``, which decide its weights, and ``length``,
which may be raised. Each is a dict of plain values. An entry that one side lacks is unknown, and is not compared.
"""

import dataclasses
import inspect
import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import lightning as L
from lightning.pytorch import callbacks

from vidpara.data import ParagraphDataModule
from vidpara.errors import ModelError
from vidpara.models.base import VidparaModule
from vidpara.storage import hub, migrations
from vidpara.storage.atomic import write_json
from vidpara.storage.caching import digest, file_fingerprint
from vidpara.storage.saved_format import read_config
from vidpara.storage.text_files import read_json
from vidpara.storage.weights import CLASS_KEY, progress_of, read_checkpoint, read_weights

Identity: TypeAlias = dict[str, dict[str, Any]]

MODEL, CHECKPOINT, DONE = "model", "last.ckpt", "done"  # In a run's folder. Only a pipeline's stage is ever done.
ORIGIN, CONTENT = "starting weights", "text or features"
_VERSION = 2
_GROUPS = ("model", "data", "seed", "trainer", "length")
_DIGEST = "digest:"

# The hardware is not here, so that a run can move.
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


@dataclasses.dataclass
class Run:
    """A training run that is asked for.

    Attributes:
        origin: Identifies the starting weights: ``""`` for random ones, or None if they are not known.
        seed: The seed of the starting weights and of dropout, if it is known.
        monitor: The score that chooses the best epoch, if it is not the module's own.
        identity: All of this, as ``run.json`` holds it.
    """

    model: VidparaModule
    data: L.LightningDataModule | None
    trainer: L.Trainer
    origin: str | None
    seed: int | None
    monitor: str | None = None

    def __post_init__(self) -> None:
        model, trainer, data = self.model, self.trainer, {}
        if isinstance(self.data, ParagraphDataModule):
            content = _DIGEST + self.data.fingerprint(model.needs_features)
            data = {"batch_size": self.data.batch_size, "seed": self.data.seed, CONTENT: content}
        origin = {} if self.origin is None else {ORIGIN: _DIGEST + digest(self.origin)}
        given = getattr(trainer, "callbacks", [])
        # To Lightning, 1 is one batch and 1.0 is all of them. As text, the two are not equal.
        settings = {name: str(getattr(trainer, name)) for name in _TRAINER_SETTINGS}
        scoring = {"monitor": self.monitor, "protocol": model.protocol}
        length = {name: getattr(trainer, name) for name in ("min_epochs", "max_epochs", "min_steps", "max_steps")}
        self.identity: Identity = {
            "model": {"class": type(model).__name__} | describe_settings(model.saved_hparams()) | origin,
            "data": data,
            "seed": {} if self.seed is None else {"seed": self.seed},
            "trainer": settings | scoring | {"callbacks": describe_callbacks(given)},
            "length": length | {"max_time": [c.time_remaining() for c in given if isinstance(c, callbacks.Timer)]},
        }


class RunRecord:
    """``run.json``: which run a folder holds."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.path = folder, folder / "run.json"

    def read(self) -> dict[str, Any]:
        """Return the record as it was written, by any release. It is empty if there is none."""
        match record := read_json(self.path) if self.path.exists() else {}:
            case {"model": dict(), "data": dict(), "seed": dict(), "trainer": dict()} | {"model": str(), "data": _}:
                return record
        if self.path.exists():
            raise ModelError(f"{self.path}: not the record of a run. Move it, or choose another output folder.")
        return {}

    @property
    def is_current(self) -> bool:
        """Whether the record is in today's format."""
        return self.read().get("version") == _VERSION

    def differences(self, run: Run) -> dict[str, str]:
        """For each group in which the folder's run differs from `run`, describe the first entry that does."""
        saved, found = self._identity(run), {}
        # A setting that did not exist when the run began had, in effect, its default value.
        saved["model"] = describe_settings(run.model.default_hparams()) | saved["model"]
        for group, entries in run.identity.items():
            for name, new in entries.items():
                if (old := saved.get(group, {}).get(name, new)) != new:
                    shown = not any(str(value).startswith(_DIGEST) for value in (old, new))
                    found[group] = f"{name} was {old} and is now {new}" if shown else f"the {name} changed"
                    break
        return found

    def begin(self, run: Run, *, known_seed: bool = True) -> None:
        """Record that `run` starts in the folder. Unless it is `known_seed`, its seed is left open."""
        seed = {"seed": run.seed} if known_seed else run.identity["seed"]
        kept = {"weights": record["weights"]} if "weights" in (record := self.read()) else {}
        write_json(self.path, {"version": _VERSION} | run.identity | {"seed": seed} | kept)

    def resume(self, run: Run) -> None:
        """Record that `run` continues the folder's run, keeping what only that one knows."""
        saved = self.read() if self.is_current else {"seed": self._identity(run).get("seed", {})}
        groups = {group: entries | saved.get(group, {}) for group, entries in run.identity.items()}
        self.update(version=_VERSION, **groups | {"length": run.identity["length"]})

    def update(self, **entries: Any) -> None:
        """Add or replace some of the record's top-level entries."""
        if (updated := (record := self.read()) | entries) != record:
            write_json(self.path, updated)

    def _identity(self, run: Run) -> Identity:
        """Return as much as is known of the folder's run. An earlier release's is worked out against `run`."""
        if (record := self.read()).get("version") == _VERSION:
            return {group: record[group] for group in _GROUPS if group in record}
        class_name, saved = self._saved_module()
        if class_name and class_name.rpartition(".")[2] != type(run.model).__name__:
            return {"model": {"class": class_name}}
        earlier = migrations.EarlierRun(self.folder, record, saved)
        identity = earlier.groups(run.identity["data"].get("seed"))
        identity["model"] = run.identity["model"] | describe_settings(earlier.settings(run.model))
        if run.origin is not None and earlier.began_from_scratch == bool(run.origin):
            identity["model"][ORIGIN] = _DIGEST
        if isinstance(run.data, ParagraphDataModule) and not earlier.learned_from(run.data, run.model, run.trainer):
            identity["data"][CONTENT] = _DIGEST
        if "loops" in saved:
            identity["length"] = _length_reached(saved, run, is_done=(self.folder / DONE).exists())
        return identity

    def _saved_module(self) -> tuple[str | None, dict[str, Any]]:
        if (path := self.folder / CHECKPOINT).exists():
            checkpoint = read_checkpoint(path)
            return checkpoint.get(CLASS_KEY) or migrations.unnamed_class(checkpoint["hyper_parameters"]), checkpoint
        config = read_config(self.folder / MODEL)
        return config.class_name, {"hyper_parameters": config.settings, "state_dict": read_weights(self.folder / MODEL)}


def _length_reached(checkpoint: dict[str, Any], run: Run, is_done: bool) -> dict[str, Any]:
    """Stand in for a length that was not recorded: return the checkpoint's, unless `run` would have got there."""
    reached = progress_of(checkpoint)
    limits = {name: limit for name in reached if (limit := run.identity["length"][name]) not in (None, -1)}
    may_stop_early = run.trainer.early_stopping_callbacks or run.identity["length"]["max_time"]
    is_past = any(reached[name] > limit for name, limit in limits.items())
    is_short = is_done and not may_stop_early and all(reached[name] < limit for name, limit in limits.items())
    return reached if is_past or is_short else {}


def describe_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Convert settings to JSON values. A long one, such as a vocabulary, is replaced by its digest."""
    texts = {name: json.dumps(_by_content(value), default=str) for name, value in settings.items() if name[0] != "_"}
    return {name: json.loads(text) if len(text) <= 200 else _DIGEST + digest(text) for name, text in texts.items()}


def _by_content(value: Any) -> Any:
    """Replace the name of a local model, or a file's absolute path, by a hash of what is there."""
    if isinstance(value, dict):
        return {key: _by_content(inner) for key, inner in value.items()}
    if isinstance(value, str) and (local := hub.LOCAL_NAME.fullmatch(value)):
        return _DIGEST + local[2]
    if isinstance(value, str) and Path(value).is_absolute() and os.path.isfile(value):  # noqa: PTH113 (any text)
        return _DIGEST + file_fingerprint(Path(value))
    return value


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
