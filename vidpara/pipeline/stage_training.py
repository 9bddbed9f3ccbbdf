"""Training one stage to the end, on any number of processes, and only once."""

import copy
import inspect
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
import lightning as L

from vidpara.data import ParagraphDataModule
from vidpara.errors import ModelError, SettingError, VidparaError, first_few, warn
from vidpara.models import RunFolder, VidparaModule
from vidpara.models.run_folder import TERMINATED, trainer_settings
from vidpara.pipeline.processes import ProcessGroup, probe_trainer
from vidpara.storage.atomic import write_text
from vidpara.storage.caching import digest
from vidpara.storage.migrations import SETTINGS_0_1_0, changed_added_settings, released_settings
from vidpara.training.identity import describe_callbacks, describe_data

# The Trainer settings that change where a stage trains or what is shown, but not what it learns.
_INCIDENTAL = {"accelerator", "devices", "num_nodes", "strategy", "logger", "callbacks", "enable_progress_bar"}
_DISPLAY = {"enable_model_summary", "log_every_n_steps", "num_sanity_val_steps", "default_root_dir", "profiler"}


class StageTraining(NamedTuple):
    """One stage's training.

    Attributes:
        options: Arguments of the Trainer.
        origin: The fingerprint of the model that training starts from, or ``""`` for random weights.
        seed: The seed that the model was built with.
    """

    model: VidparaModule
    data: ParagraphDataModule
    options: dict[str, Any]
    origin: str
    seed: int

    def folder(self, parent: Path, role: str) -> Path:
        """Return the run's folder in `parent`, which is named by a digest of all that decides its weights."""
        if earlier := self._folder_of_0_1_0(parent, role):
            return earlier
        relevant = self.options.keys() - _INCIDENTAL - _DISPLAY - {"plugins"}
        options = {name: self.options[name] for name in relevant if self.options[name] is not None}
        options["callbacks"] = describe_callbacks(self._callbacks())
        data = describe_data(self.data, self.model)
        key = digest(type(self.model).__name__, dict(self.model.hparams), self.origin, data, options, self.seed)
        return parent / f"{role}-{key}"

    def result(self, folder: Path, group: ProcessGroup) -> VidparaModule:
        """Return the best model, after training or resuming it in `folder` unless that is done."""
        if not group.broadcast((folder / "done").exists()):
            if group.size == 1 and probe_trainer(self.options).world_size > 1:
                self._run_in_child(folder)
            else:
                self.run(folder)
            if group.rank == 0:
                write_text(folder / "done", "")
            group.wait()
        return type(self.model).from_pretrained(RunFolder(folder).model)

    def run(self, folder: Path) -> None:
        """Train in this process."""
        run = RunFolder(folder)
        options: dict[str, Any] = {"default_root_dir": folder, **self.options, "enable_checkpointing": True}
        options["callbacks"] = [*self._callbacks(), run]
        with trainer_settings():
            trainer = L.Trainer(**options)
        run.fit(trainer, self.model, self.data, self.origin, seed=self.seed)

    def _callbacks(self) -> list[L.Callback]:
        given = self.options.get("callbacks") or []
        given = [given] if isinstance(given, L.Callback) else given
        # Early stopping remembers its best score, which must not carry over from one stage to the next.
        return [copy.deepcopy(callback) if describe_callbacks([callback]) else callback for callback in given]

    def _folder_of_0_1_0(self, parent: Path, role: str) -> Path | None:
        """Find this run under the name that 0.1.0 gave it, unless it asks for something that 0.1.0 lacked."""
        newer = changed_added_settings(self.model)
        if (
            self.seed != self.data.seed
            or newer.keys() & self.model._given_settings
            or not any(parent.glob(f"{role}-*"))
        ):
            return None
        if not (self.model.needs_features or type(self.model).__name__ in SETTINGS_0_1_0):
            return None
        plain = {name: value for name, value in self.options.items() if isinstance(value, str | int | float)}
        options = {name: value for name, value in plain.items() if name not in _INCIDENTAL}
        settings, data = released_settings(self.model), self.data.fingerprint()
        folder = parent / f"{role}-{digest(type(self.model).__name__, settings, self.origin, data, options)}"
        if not RunFolder(folder).model.exists():
            return None
        if newer and (folder / "done").exists():
            warn(f"{folder}: an earlier vidpara trained this stage, without {', '.join(newer)}. It is used as it is.")
        return folder

    def _run_in_child(self, folder: Path) -> None:
        """Lightning starts its other ranks by running the whole script again, so give it a script of one job."""
        with tempfile.TemporaryDirectory() as private:  # As multiprocessing would, hand the job over pickled.
            Path(private, "job").write_bytes(cloudpickle.dumps((self, folder)))
            environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, [*sys.path, str(Path.cwd())]))}
            status = _run_attached([sys.executable, "-m", "vidpara.pipeline.worker", private], environment)
            if (message := Path(private, "error")).exists():
                raise VidparaError(message.read_text(encoding="utf-8"))
            if status in (TERMINATED, -signal.SIGTERM):
                raise SystemExit(TERMINATED)
            if status:
                raise ModelError(f"{folder}: training stopped with exit status {status}. Run it again to resume.")


def check_trainer_options(options: Mapping[str, Any]) -> None:
    """Raise a `SettingError` for a name that is neither a Trainer argument nor ``batch_size``."""
    if unknown := options.keys() - inspect.signature(L.Trainer).parameters.keys() - {"batch_size"}:
        raise SettingError(f"The Trainer has no setting {first_few(sorted(unknown))}. Check the name.")


def _run_attached(command: list[str], environment: dict[str, str]) -> int:
    """Run a child process and return its status. If this process is interrupted or terminated, stop the child too."""

    def terminate(*_: Any) -> None:
        raise SystemExit(TERMINATED)

    in_main_thread = threading.current_thread() is threading.main_thread()
    with subprocess.Popen(command, env=environment, stdout=sys.__stderr__) as child:
        previous = signal.signal(signal.SIGTERM, terminate) if in_main_thread else None
        try:
            return child.wait()
        finally:
            if in_main_thread:
                signal.signal(signal.SIGTERM, previous)
            if child.poll() is None:
                child.send_signal(signal.SIGINT)  # On this signal, Lightning also stops the ranks that it started.
                child.wait()
