"""A training run's folder: the best model so far, a checkpoint to resume from, and what a signal does to a run."""

import math
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import lightning as L
from lightning.pytorch.callbacks import Checkpoint, EarlyStopping
from lightning.pytorch.utilities.exceptions import MisconfigurationException, SIGTERMException
from torch.optim.lr_scheduler import LambdaLR

from vidpara.errors import (
    TERMINATED,
    ModelError,
    SettingError,
    StorageError,
    known_options,
    reason,
    require_choice,
    warn,
)
from vidpara.models.base import VidparaModule
from vidpara.models.run_identity import CHECKPOINT, MODEL, Run, RunRecord, describe_settings
from vidpara.paths import PathLike
from vidpara.storage.atomic import locked, remove_leftovers, writing
from vidpara.storage.caching import file_fingerprint
from vidpara.storage.weights import WEIGHTS, progress_of, read_checkpoint


class RunFolder(Checkpoint):
    """A callback that keeps one training run in a folder, and resumes it.

    The folder holds ``model/``, from the best validation epoch (or the latest, with no validation),
    ``last.ckpt``, from the latest epoch, and ``run.json``, which identifies the run. It is locked during training.

    Args:
        folder: Where to keep the run.
        monitor: The logged score that chooses the best epoch, such as ``"val/loss"``. By default, the module's.

    Attributes:
        model: The folder of the best model, for ``from_pretrained``.
        checkpoint: The path of ``last.ckpt``.
        best: The monitored score of the best epoch. It is ``-inf`` until there is one.
        best_scores: All the validation scores of that epoch, by their logged names.

    Examples:
        >>> import lightning as L
        >>> import numpy as np
        >>> from vidpara import MemoryParagraphCaptioner, VideoTextDataModule
        >>> rows = [{"video": name, "text": f"A {name} runs."} for name in ["dog", "cat", "fox", "hen"]]
        >>> features = {row["video"]: np.random.rand(5, 8) for row in rows}
        >>> data = VideoTextDataModule(rows, val=0.5, features=features)
        >>> model = MemoryParagraphCaptioner.for_data(data, width=16, heads=2, min_count=1)
        >>> run = RunFolder("runs/first", monitor="val/loss")
        >>> quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        >>> run.fit(L.Trainer(max_epochs=1, devices=1, callbacks=[run], **quiet), model, data)
        >>> best = MemoryParagraphCaptioner.from_pretrained(run.model)
    """

    @known_options
    def __init__(self, folder: PathLike, monitor: str | None = None) -> None:
        self.folder, self.monitor = Path(folder).expanduser(), monitor
        self.model, self.checkpoint = self.folder / MODEL, self.folder / CHECKPOINT
        self.best = -math.inf
        self.best_scores: dict[str, float] = {}
        self._record = RunRecord(self.folder)
        self._claimed = False
        self._claim_in_setup: ExitStack | None = None

    @known_options
    def fit(
        self,
        trainer: L.Trainer,
        model: VidparaModule,
        data: L.LightningDataModule,
        origin: str = "",
        *,
        seed: int | None = None,
        ckpt_path: PathLike | None = None,
    ) -> None:
        """Train, resuming from ``last.ckpt`` if it is there.

        Args:
            trainer: The Trainer, with this object among its callbacks. Raise its ``max_epochs`` to extend a run.
            model: The module as it was at the start of the run. A checkpoint's weights are loaded into it.
            data: The data module.
            origin: Identifies the starting weights. Those loaded by ``from_pretrained`` identify themselves.
            seed: The seed to record for the run. By default, the one given to ``lightning.seed_everything``.
            ckpt_path: A checkpoint to resume from, in place of ``last.ckpt``.

        Raises:
            ModelError: If the folder holds a run with another model, data, seed or Trainer settings.
            StorageError: If another process is training in the folder, or its ``model/`` is not this run's.
            SystemExit: With status 143, after SIGTERM.
        """
        if self not in trainer.callbacks:  # type: ignore[attr-defined]
            trainer.callbacks.append(self)  # type: ignore[attr-defined]
        with self._claim(trainer, model, data, origin, seed, ckpt_path):
            start = ckpt_path
            if not start and self.checkpoint.exists():
                start = self.checkpoint
                _rebuild_as_begun(model, start)
            with supervising(trainer):
                trainer.fit(model, data, ckpt_path=Path(start) if start else None, weights_only=True)
            # Lightning would load these over any model that a later Trainer is given.
            for superseded in requeue_checkpoints(self.folder) if trainer.is_global_zero else []:
                superseded.unlink(missing_ok=True)

    def setup(self, trainer: L.Trainer, module: L.LightningModule, stage: str) -> None:
        """Lock and check the folder, if ``Trainer.fit`` was called directly and not through `fit`."""
        if stage == "fit" and not self._claimed and isinstance(module, VidparaModule):
            self._claim_in_setup = ExitStack()
            self._claim_in_setup.enter_context(self._claim(trainer, module, getattr(trainer, "datamodule", None)))

    def teardown(self, trainer: L.Trainer, module: L.LightningModule, stage: str = "fit") -> None:
        """Release the lock that `setup` took."""
        if self._claim_in_setup is not None:
            self._claim_in_setup.close()
            self._claim_in_setup = None

    def on_exception(self, trainer: L.Trainer, module: L.LightningModule, exception: BaseException) -> None:
        """Release the lock that `setup` took. Lightning skips `teardown` after an exception."""
        self.teardown(trainer, module)

    def on_fit_start(self, trainer: L.Trainer, module: L.LightningModule) -> None:
        """Keep a run that stopped early stopped, and forget a best score whose model is not in this folder."""
        if not self.model.exists():
            self.best, self.best_scores = -math.inf, {}
        for callback in trainer.early_stopping_callbacks:
            if isinstance(callback, EarlyStopping) and callback.stopped_epoch > 0 and trainer.ckpt_path:
                trainer.should_stop = True

    def on_train_start(self, trainer: L.Trainer, module: L.LightningModule) -> None:
        """Warn if a change in the run's length has moved the learning-rate schedule under a resumed run."""
        for config in trainer.lr_scheduler_configs if trainer.is_global_zero else []:
            if isinstance(scheduler := config.scheduler, LambdaLR):
                old = float(scheduler.get_last_lr()[0])
                new = float(scheduler.base_lrs[0]) * scheduler.lr_lambdas[0](scheduler.last_epoch)
                if not math.isclose(old, new, rel_tol=1e-6):
                    change = f"the run's length changed, so its learning rate jumps from {old:.2g} to {new:.2g}."
                    warn(f"{self.folder}: {change} For the result of one run of this length, use another folder.")
                    notes = self._record.read().get("notes", {})
                    self._record.update(notes=notes | {f"step {trainer.global_step}": change})

    def on_validation_end(self, trainer: L.Trainer, module: L.LightningModule) -> None:
        """Save the module if this is its best epoch so far."""
        if not isinstance(module, VidparaModule) or trainer.state.fn != "fit" or trainer.sanity_checking:
            return
        monitor, logged = self.monitor or module.monitor, trainer.callback_metrics
        require_choice("The score to monitor", monitor, list(logged))
        score, sign = float(logged[monitor]), -1 if monitor.rpartition("/")[2] in module.lower_is_better else 1
        if math.isfinite(score) and (self.best == -math.inf or sign * score >= sign * self.best):
            self._save(trainer, module)  # First, since it refuses weights that are not finite.
            self.best = score
            self.best_scores = {name: float(value) for name, value in logged.items() if name.startswith("val/")}

    def on_train_epoch_end(self, trainer: L.Trainer, module: L.LightningModule) -> None:
        """Replace ``last.ckpt``, and ``model/`` too while no epoch has been scored."""
        # The first rank's progress bar has already reduced the epoch's metrics. The others must too, before they wait.
        _ = trainer.callback_metrics
        if isinstance(module, VidparaModule) and self.best == -math.inf:
            self._save(trainer, module)
        partial = self.folder / ".last.partial"
        with writing(self.checkpoint):
            trainer.save_checkpoint(partial, weights_only=False)
            if trainer.is_global_zero:
                partial.replace(self.checkpoint)

    def state_dict(self) -> dict[str, Any]:
        """Return the best epoch's scores, for the checkpoint."""
        return {"best": self.best, "scores": self.best_scores}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the best epoch's scores from a checkpoint's `state`."""
        self.best, self.best_scores = state["best"], state.get("scores", {})

    def _save(self, trainer: L.Trainer, module: VidparaModule) -> None:
        """Save the module, and record its weights' hash. In between there is none, in case the process dies."""
        if trainer.is_global_zero:
            self._record.update(weights=None)
        module.save_pretrained(self.model)
        if trainer.is_global_zero:
            self._record.update(weights=file_fingerprint(self.model / WEIGHTS))

    @contextmanager
    def _claim(
        self,
        trainer: L.Trainer,
        model: VidparaModule,
        data: L.LightningDataModule | None,
        origin: str = "",
        seed: int | None = None,
        ckpt_path: PathLike | None = None,
    ) -> Iterator[None]:
        """Hold the folder for this run: lock it, refuse it if it holds anything else, and record this run."""
        source, loaded_weights = model._loaded_from or (None, "")
        # A model that comes from a checkpoint, or from this very run, does not say how the run began.
        continues = bool(ckpt_path or (source and source.is_relative_to(self.folder.resolve())))
        if seed is None and not ckpt_path and "PL_GLOBAL_SEED" in os.environ:
            seed = int(os.environ["PL_GLOBAL_SEED"])
        with locked(self.folder) if trainer.is_global_zero else nullcontext():
            run = Run(model, data, trainer, None if continues else origin or loaded_weights, seed, self.monitor)
            self._refuse_other_files()
            has_model = (self.model / WEIGHTS).exists()
            found = self._record.differences(run) if self.checkpoint.exists() or has_model else {}
            found.pop("length", None)
            if continues and self.checkpoint.exists() and _is_as_begun(model, self.checkpoint):
                found.pop("model", None)  # The record has the settings that were asked for, which a run may predate.
            if found:
                raise ModelError(
                    f"{self.folder}: holds a run whose {' and '.join(found)} differed from this one's "
                    f"({'; '.join(found.values())}). Choose another output folder, or delete that one to start again."
                )
            resumes = self.checkpoint.exists() and self._claim_in_setup is None
            if start := ckpt_path or (resumes and self.checkpoint):
                _check_length(trainer, start)
            if trainer.is_global_zero:
                remove_leftovers(self.folder)
                if resumes or (self.checkpoint.exists() and trainer.ckpt_path):
                    self._record.resume(run)
                else:
                    self._record.begin(run, known_seed=not ckpt_path)
                if not has_model:
                    self._record.update(weights="")
            self._claimed = True
            try:
                yield
            finally:
                self._claimed = False

    def _refuse_other_files(self) -> None:
        """Refuse a ``model/`` or a ``last.ckpt`` that training would replace, and that no run here wrote."""
        record, weights = self._record.read(), self.model / WEIGHTS
        if not record and self.checkpoint.exists():  # An earlier release did not always write a record.
            path, is_own = self.checkpoint, self.state_key in read_checkpoint(self.checkpoint).get("callbacks", {})
        elif self.model.is_file() or any(self.model.glob("*")):
            written = record.get("weights") if record else ""  # None: not recorded, or a save was cut short.
            path, is_own = self.model, written is None or (weights.exists() and written == file_fingerprint(weights))
        else:
            return
        if not is_own:
            raise StorageError(
                f"{path}: no run in this folder wrote it, and training would replace it. "
                "Move it, or choose another output folder."
            )


def _check_length(trainer: L.Trainer, path: PathLike) -> None:
    """Refuse to pass off a longer run as a shorter one."""
    checkpoint = read_checkpoint(path)
    if "optimizer_states" not in checkpoint:
        raise ModelError(f"{path}: holds weights alone, so training cannot resume from it. Give it as init_from.")
    for name, count in progress_of(checkpoint).items():
        if (limit := getattr(trainer, name)) is not None and 0 <= limit < count:
            raise ModelError(
                f"{path}: this run is already past {name}={limit}. Give {count} or more, or another output folder."
            )


def _is_as_begun(model: VidparaModule, checkpoint: Path) -> bool:
    begun = read_checkpoint(checkpoint).get("hyper_parameters", {})
    return describe_settings(begun) == describe_settings(model.saved_hparams())


def _rebuild_as_begun(model: VidparaModule, checkpoint: Path) -> None:
    """Give `model` the settings of the same run's checkpoint, since presets and vocabularies change with releases."""
    if _is_as_begun(model, checkpoint):
        return
    rebuilt, asked = type(model).from_pretrained(checkpoint), describe_settings(model.saved_hparams())
    if kept := [name for name, value in describe_settings(rebuilt.saved_hparams()).items() if asked.get(name) != value]:
        warn(f"{checkpoint.parent}: an earlier vidpara began this run, so it resumes with its own {', '.join(kept)}.")
        rebuilt._given_settings, rebuilt._loaded_from = model._given_settings, model._loaded_from
        model._become(rebuilt)


@contextmanager
def trainer_settings() -> Iterator[None]:
    """Report Trainer settings that Lightning refuses as a `SettingError`."""
    try:
        yield
    except (MisconfigurationException, TypeError, ValueError) as error:
        raise SettingError(f"The trainer's settings cannot be used ({reason(error)}). Change them.") from None


@contextmanager
def supervising(trainer: L.Trainer) -> Iterator[None]:
    """Wrap a call of ``fit``, ``validate``, ``test`` or ``predict`` on `trainer`.

    Raises:
        SystemExit: With status 143, after SIGTERM. Lightning alone would exit with 0.
        KeyboardInterrupt: After Ctrl-C. Lightning alone would exit with 1.
    """
    interrupt_handler = signal.getsignal(signal.SIGINT)
    try:
        with _ignoring_requeue_checkpoints(trainer):
            yield
    except SIGTERMException:
        raise SystemExit(TERMINATED) from None
    except SystemExit as stop:
        if not isinstance(stop.__context__, KeyboardInterrupt):
            raise
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, interrupt_handler)  # Lightning may have left Ctrl-C switched off.
        raise KeyboardInterrupt from None
    if trainer.received_sigterm:  # Lightning lets a signal during the last batch pass.
        raise SystemExit(TERMINATED)


def requeue_checkpoints(folder: PathLike) -> list[Path]:
    """List the checkpoints that Lightning wrote into `folder` when SLURM requeued a job."""
    return list(Path(folder).glob("hpc_ckpt_*.ckpt"))


@contextmanager
def _ignoring_requeue_checkpoints(trainer: L.Trainer) -> Iterator[None]:
    """Under SLURM, Lightning loads the newest ``hpc_ckpt_*.ckpt`` over any model that comes without a checkpoint.

    Its only switch for this is the job name ``interactive``. The Trainer has already chosen its
    cluster environment, so ranks and requeueing work as before.
    """
    if "SLURM_NTASKS" not in os.environ or not requeue_checkpoints(trainer.default_root_dir):
        yield
        return
    name, os.environ["SLURM_JOB_NAME"] = os.environ.get("SLURM_JOB_NAME", ""), "interactive"
    try:
        yield
    finally:
        os.environ["SLURM_JOB_NAME"] = name
