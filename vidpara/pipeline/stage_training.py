"""Building one stage and training it to the end, only once, on any number of processes."""

import copy
import inspect
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

import cloudpickle
import lightning as L
import torch

from vidpara.data import ParagraphDataModule
from vidpara.errors import (
    INTERRUPTED,
    TERMINATED,
    ModelError,
    SettingError,
    VidparaError,
    exiting_on_sigterm,
    require_known,
)
from vidpara.models import RunFolder, VidparaModule
from vidpara.models.run_folder import trainer_settings
from vidpara.models.run_identity import DONE, Run, RunRecord, describe_callbacks
from vidpara.progress import track
from vidpara.storage.atomic import write_text
from vidpara.storage.caching import digest

T = TypeVar("T")
R = TypeVar("R")


@dataclass
class ModelRecipe:
    """Says how to build a module once its data is known.

    Attributes:
        class_path: The module's class, such as vidpara.MemoryParagraphCaptioner.
        preset: The settings to start from, when there is no init_from.
        init_from: A trained model to start from: a folder, a checkpoint, a zoo name or a hub id.
        init_args: Constructor arguments, which override the preset's or the trained model's.
    """

    class_path: type[VidparaModule]
    preset: str = "small"
    init_from: str | None = None
    init_args: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, module: Any = None, preset: str = "small", hparams: dict[str, Any] | None = None) -> Self:
        """Make the recipe for a stage given as ``(module class, preset, hparams)``."""
        if not (isinstance(module, type) and issubclass(module, VidparaModule)):
            raise SettingError(f"{module} is not a module that fit can build. Give an instance of it as the stage.")
        return cls(module, preset, init_args=hparams or {})

    def check(self) -> None:
        """Raise a `SettingError` for an unknown preset or argument, without reading any data."""
        if self.init_from is None:
            self.class_path.check_hparams(self.init_args, self.preset)
        else:  # `freeze` is an argument of adapt itself.
            self.class_path.check_hparams({name: value for name, value in self.init_args.items() if name != "freeze"})

    def build(self, data: ParagraphDataModule) -> tuple[VidparaModule, str]:
        """Return the module for `data`, and the fingerprint of the trained model that it starts from, if any."""
        if self.init_from is None:
            return self.class_path.for_data(data, self.preset, **self.init_args), ""
        adapts = hasattr(self.class_path, "adapt")
        strict = self.class_path.__module__.startswith("vidpara.")  # A subclass may add layers to its parent's.
        model: Any = self.class_path.from_pretrained(self.init_from, strict=strict, **{} if adapts else self.init_args)
        origin = model.fingerprint()
        if adapts:
            model = model.adapt(data, **self.init_args)
        model._given_settings = frozenset(self.init_args)
        return model, origin


class ProcessGroup(NamedTuple):
    """The processes that are running this same script: one, or those that torchrun or SLURM started."""

    rank: int = 0
    size: int = 1

    @classmethod
    def join(cls, options: Mapping[str, Any]) -> Self:
        """Connect to the other processes, if a launcher started any. `options` are Trainer arguments."""
        trainer = _probe_trainer(options)
        cluster = getattr(trainer.strategy, "cluster_environment", None)
        if cluster is None or not cluster.creates_processes_externally:
            return cls()
        trainer.strategy.setup_environment()
        return cls(trainer.global_rank, trainer.world_size)

    @classmethod
    def current(cls) -> Self:
        """Return the group that this process has already joined, or else this process alone."""
        joined = torch.distributed.is_available() and torch.distributed.is_initialized()
        return cls(torch.distributed.get_rank(), torch.distributed.get_world_size()) if joined else cls()

    def first(self, function: Callable[[], T]) -> T:
        """Call `function` on the first rank, and return its result on every rank."""
        values: list[Any] = [function() if self.rank == 0 else None]
        if self.size > 1:
            torch.distributed.broadcast_object_list(values)
        return values[0]

    def map(self, function: Callable[[T], R], items: Sequence[T], description: str) -> list[R]:
        """Divide `items` among the ranks, and return all the results of `function`, in order, on every rank."""
        own = [function(item) for item in track(items[self.rank :: self.size], description)]
        shares = [own] * self.size
        if self.size > 1:
            torch.distributed.all_gather_object(shares, own)
        return [shares[index % self.size][index // self.size] for index in range(len(items))]

    def wait(self) -> None:
        """Wait until every rank has got here."""
        if self.size > 1:
            torch.distributed.barrier()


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

    def folder(self, parent: Path, role: str, *, adopt: bool = True) -> tuple[Path, bool]:
        """Find the folder in `parent` that holds this training, or name a new one.

        Args:
            parent: The pipeline's folder.
            role: The stage's role, with which the folder's name starts.
            adopt: Whether a run of an earlier release may be taken for this one.

        Returns:
            The folder, and whether an earlier release named it.
        """
        run = Run(self.model, self.data, _probe_trainer(self.options), self.origin, self.seed)
        if (own := parent / f"{role}-{digest(run.identity)}").exists():
            return own, False
        records = [RunRecord(path) for path in sorted(parent.glob(f"{role}-*")) if RunFolder(path).model.exists()]
        same = [record for record in records if (adopt or record.is_current) and not record.differences(run)]
        same = [record for record in same if record.is_current][:1] or same
        if len(same) != 1:  # Several runs of an earlier release, such as folds, may look alike.
            return own, False
        same[0].resume(run)
        return same[0].folder, True

    def result(self, folder: Path, group: ProcessGroup) -> VidparaModule:
        """Return the best model, after training or resuming it in `folder` unless that is done."""
        if not group.first((folder / DONE).exists):
            if group.size == 1 and _probe_trainer(self.options).world_size > 1:
                self._run_in_child(folder)
            else:
                self.run(folder)
            if group.rank == 0:
                write_text(folder / DONE, "")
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
        given = _listed(self.options.get("callbacks"))
        # Early stopping remembers its best score, which must not carry over from one stage to the next.
        return [copy.deepcopy(callback) if describe_callbacks([callback]) else callback for callback in given]

    def _run_in_child(self, folder: Path) -> None:
        """Lightning starts its other ranks by running the whole script again, so give it a script of one job."""
        with tempfile.TemporaryDirectory() as private:  # As multiprocessing would, hand the job over pickled.
            Path(private, "job").write_bytes(cloudpickle.dumps((self, folder)))
            environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, [*sys.path, str(Path.cwd())]))}
            status = _run_attached([sys.executable, "-m", __name__, private], environment)
            if (message := Path(private, "error")).exists():
                raise VidparaError(message.read_text(encoding="utf-8"))
            if status in (TERMINATED, -signal.SIGTERM):
                raise SystemExit(TERMINATED)
            if status:
                raise ModelError(f"{folder}: training stopped with exit status {status}. Run it again to resume.")


def check_trainer_options(options: Mapping[str, Any]) -> None:
    """Raise a `SettingError` for a name that is neither a Trainer argument nor ``batch_size``."""
    require_known("The Trainer", options, [*inspect.signature(L.Trainer).parameters, "batch_size"])


def _probe_trainer(options: Mapping[str, Any]) -> L.Trainer:
    """Build a Trainer only to ask it what these options mean."""
    given = {name: value for name, value in options.items() if name not in ("batch_size", "strategy", "profiler")}
    given |= {"logger": False, "enable_checkpointing": True, "callbacks": _listed(given.get("callbacks"))}
    with trainer_settings():
        return L.Trainer(**given)


def _listed(callbacks: L.Callback | Sequence[L.Callback] | None) -> list[L.Callback]:
    return [callbacks] if isinstance(callbacks, L.Callback) else list(callbacks or [])


def _run_attached(command: list[str], environment: dict[str, str]) -> int:
    """Run a child process and return its status. If this process is interrupted or terminated, stop the child too."""
    with subprocess.Popen(command, env=environment, stdout=sys.__stderr__) as child:
        try:
            with exiting_on_sigterm():
                return child.wait()
        finally:
            if child.poll() is None:
                child.send_signal(signal.SIGINT)  # On this signal, Lightning also stops the ranks that it started.
                child.wait()


def _run_handed_over(handover: Path) -> None:
    """Train the stage that `StageTraining._run_in_child` left in the folder `handover`. Each rank runs this."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with SIGINT ignored.
    job, folder = cloudpickle.loads((handover / "job").read_bytes())
    torch.manual_seed(job.seed)
    try:
        job.run(folder)
    except VidparaError as error:
        write_text(handover / "error", str(error))
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)


if __name__ == "__main__":
    _run_handed_over(Path(sys.argv[1]))
