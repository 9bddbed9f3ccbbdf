"""``run.json``: which run a folder holds, and whether another call may resume it."""

import inspect
from pathlib import Path
from typing import Any

import yaml

from vidpara.data import ParagraphDataModule
from vidpara.errors import ModelError, warn
from vidpara.storage.atomic import write_json
from vidpara.storage.caching import digest
from vidpara.storage.migrations import added_settings, changed_added_settings, released_settings
from vidpara.storage.saved_format import read_saved_json
from vidpara.storage.text_files import read_text
from vidpara.training.identity import CONTENT, ORIGIN, Identity, describe_settings, differences, hashed

RECIPE = "recipe.yaml"


class RunRecord:
    """The record in one run's folder."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.path = folder, folder / "run.json"

    def read(self, model: Any, data: Any, origin: str, checkpoint: dict[str, Any] | None) -> Identity:
        """Return as much as is known of the identity of the run in the folder.

        0.1.0 recorded just two digests, and sometimes nothing. Then the identity is worked out from the
        folder's `checkpoint`, and by trying whether `model`, `data` and `origin` give those digests.
        """
        record: Any = read_saved_json(self.path) if self.path.exists() else None
        settings = checkpoint.get("hyper_parameters", {}) if checkpoint else released_settings(model)
        match record:
            case {"model": dict(), "data": dict(), "seed": dict(), "trainer": dict()}:
                return record
            case None:
                return {"model": describe_settings(settings)} if checkpoint else {}
            case {"model": str(model_digest), "data": str() | None as data_digest}:
                saved = {"model": describe_settings(settings), "data": {}, "seed": self._seed_in_recipe()}
                if model_digest != digest(type(model).__name__, settings, origin):
                    saved["model"][ORIGIN] = hashed(model_digest)
                if isinstance(data, ParagraphDataModule) and data_digest != data.fingerprint():
                    saved["data"][CONTENT] = hashed(data_digest)
                return saved
        raise ModelError(f"{self.path}: not the record of a run. Delete it, or choose another output folder.")

    def check(self, saved: Identity, current: Identity, model: Any) -> None:
        """Refuse to continue the `saved` run as the `current` one, unless the two agree."""
        # A setting that did not exist when the run began had, in effect, its default value.
        parameters = inspect.signature(type(model)).parameters
        exempt = added_settings(type(model)).keys() - model._given_settings
        defaults = {
            name: p.default for name, p in parameters.items() if p.default is not p.empty and name not in exempt
        }
        if saved and (found := differences(saved | {"model": describe_settings(defaults) | saved["model"]}, current)):
            raise ModelError(
                f"{self.folder}: holds a run whose {' and '.join(found)} differed from this one's "
                f"({'; '.join(found.values())}). Choose another output folder, or delete that one to start again."
            )

    def restore_settings(self, saved: Identity, model: Any) -> None:
        """If a preset has turned on settings that are newer than the `saved` run, rebuild `model` without them."""
        newer = [name for name in changed_added_settings(model) if saved and name not in saved["model"]]
        if newer:
            warn(f"{self.folder}: an earlier vidpara began this run, so it resumes without {', '.join(newer)}.")
            kept = [name for name in inspect.signature(type(model)).parameters if name not in newer]
            type(model).__init__(model, **{name: model.hparams[name] for name in kept if name in model.hparams})

    def write(self, saved: Identity, current: Identity, model: Any) -> None:
        """Record the `current` identity, keeping what only the `saved` one knows."""
        merged = saved | {group: saved.get(group, {}) | entries for group, entries in current.items()}
        for name in added_settings(type(model)).keys() - saved["model"].keys() if saved else ():
            merged["model"].pop(name, None)  # The run still predates this setting.
        if merged != saved:
            write_json(self.path, merged)

    def note(self, step: int, text: str) -> None:
        """Record something that happened at an optimizer `step`, and that repeating the run would not repeat."""
        record = read_saved_json(self.path)
        record.setdefault("notes", {})[f"step {step}"] = text
        write_json(self.path, record)

    def _seed_in_recipe(self) -> dict[str, Any]:
        """Read the seed of a 0.1.0 run from the recipe that ``vidpara fit`` left, which omits a seed of 0."""
        try:
            recipe = yaml.safe_load(read_text(self.folder / RECIPE)) if (self.folder / RECIPE).is_file() else None
        except yaml.YAMLError:
            return {}
        if not isinstance(recipe, dict):
            return {}
        return {"seed": None if (seed := recipe.get("seed_everything", 0)) is False else seed}
