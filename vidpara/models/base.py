"""The base class of vidpara's LightningModules."""

import functools
import inspect
import math
import statistics
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from types import FrameType
from typing import Any, ClassVar, Concatenate, ParamSpec, Self, TypeVar

import lightning as L
import torch
from torch import Tensor

from vidpara.backbones.video_opener import VideoOpener
from vidpara.data import Batch, ParagraphDataModule
from vidpara.errors import DataError, ModelError, SettingError, first_few, reason, require_choice, require_known, warn
from vidpara.models.layers import Standardize
from vidpara.models.results import Losses, Results, log_hparams, log_paragraphs, paragraph_scores
from vidpara.paths import PathLike
from vidpara.records import FeatureSpec
from vidpara.runtime import Runtime, pad_rows
from vidpara.storage import hub
from vidpara.storage.atomic import write_json
from vidpara.storage.caching import digest, tensors_fingerprint
from vidpara.storage.features import check_features
from vidpara.storage.migrations import upgrade_settings
from vidpara.storage.pretrained import Pretrained, class_name, require_class
from vidpara.storage.saved_format import VOCABULARY
from vidpara.storage.text_files import read_json
from vidpara.storage.weights import CLASS_KEY, load_weights, read_checkpoint, read_weights, write_weights
from vidpara.video.source import Video, VideoLike

COMMITS_KEY = "vidpara_hub_commits"
LARGEST_WEIGHT = 1e6  # Normalisation layers can keep the loss finite while the weights explode.
M = TypeVar("M", bound=torch.nn.Module)
P = ParamSpec("P")
R = TypeVar("R")


class VidparaModule(L.LightningModule, Pretrained):
    """A LightningModule that builds itself for a data set, scores itself, and saves all that it needs to run.

    A subclass's constructor takes plain JSON values and calls ``save_hyperparameters()``.
    An argument named ``features`` receives the data's `FeatureSpec` as a dict. The subclass implements
    ``training_step``, ``configure_optimizers`` and ``predict_step``, which returns one output for each
    video: a `Paragraph`, unless it overrides `scores` too. It may override `validation_loss` and `saved_weights`.

    Attributes:
        presets: Named sets of constructor arguments for `for_data`.
        one_example_a_video: Whether an epoch visits each video once, rather than each reference paragraph once.
        needs_features: Whether it reads the videos' features. If not, none are extracted for it.
        needs_events: Whether it learns from event times.
        needs_candidates: Whether it learns from the output of earlier stages.
        default_epochs: How long ``Pipeline.fit`` and ``vidpara fit`` train it by default.
        gradient_norm: Gradients are clipped to this norm, unless the Trainer sets its own clipping.
        monitor: The logged score that chooses the best epoch.
        lower_is_better: The scores that are best when lowest, by their names after ``val/``.
        protocol: How paragraphs are scored, as in `vidpara.metrics.evaluate`. By default, by the references' script.
        predicts_during_fit: Whether validation during ``fit`` runs ``predict_step``. Turn it off, and
            monitor ``val/loss``, if predicting is slow. ``validate`` and ``test`` always predict.
        outputs: The outputs of the last ``validate``, ``test`` or ``predict``, from all ranks, by video id.
    """

    presets: ClassVar[dict[str, dict[str, Any]]] = {"small": {}}
    one_example_a_video: bool = False
    needs_features: ClassVar[bool] = True
    needs_events: ClassVar[bool] = False
    needs_candidates: bool = False
    default_epochs: ClassVar[int] = 10
    gradient_norm: ClassVar[float | None] = None
    monitor: str = "val/cider"
    lower_is_better: ClassVar[frozenset[str]] = frozenset({"loss", "rep4"})
    protocol: str | None = None
    predicts_during_fit: bool = True
    hparams: Any  # Lightning's type for it has no attributes.

    _given_settings: frozenset[str] = frozenset()  # Those that the caller chose, rather than a preset or the data.
    _loaded_from: tuple[Path, str] | None = None  # The path, and a digest that tells its weights from others.
    _seed: int | None = None

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        """Refuse an unknown keyword. A decorator on ``__init__`` would hide a subclass's arguments from Lightning."""
        require_known(cls.__name__, kwargs, cls.constructor_parameters())
        return super().__new__(cls)

    def __init__(self) -> None:
        super().__init__()
        self._used_arguments: dict[str, Any] = {}
        self.results = Results(compute_with_cache=False)
        self.outputs: dict[str, Any] = {}
        self._losses = Losses(compute_with_cache=False)
        self._openers: dict[Any, VideoOpener] = {}

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_openers": {}}  # A copy loads the extractor again if it needs it.

    def save_hyperparameters(
        self, *args: Any, frame: FrameType | None = None, logger: bool = False, **options: Any
    ) -> None:
        """Save the constructor's arguments in ``hparams``, as Lightning does.

        Where a subclass passes an argument on, Lightning would keep the value that the subclass was given. This
        keeps the one that the parent used, such as a model's name in place of its local path.

        Args:
            *args: The names of the arguments to save, or a dict of values. By default, all the arguments.
            frame: The constructor's frame. By default, the caller's.
            logger: Whether Lightning sends them to loggers. If not, `setup` does, without the vocabulary.
            **options: Lightning's other options.
        """
        frame = frame or sys._getframe(1)
        super().save_hyperparameters(*args, frame=frame, logger=logger, **options)
        if not args:
            called = inspect.getargvalues(frame)
            used = {name: called.locals[name] for name in called.args if name in self.hparams}
            self._used_arguments = used | self._used_arguments  # A parent's constructor comes here first.
            self.hparams.update({name: value for name, value in self._used_arguments.items() if name in self.hparams})

    # Building one for a data set.

    @classmethod
    def for_data(cls, data: ParagraphDataModule, preset: str = "small", **hparams: Any) -> Self:
        """Build an untrained module whose vocabulary, feature width and limits fit the training split.

        Args:
            data: The data that it will train on.
            preset: A name in `presets`, such as ``"small"`` or ``"paper"``.
            **hparams: Constructor arguments. They override the preset's, and those that the data would set.

        Returns:
            The new module.
        """
        cls.check_hparams(hparams, preset)
        cls.require_events(data)
        chosen = cls.preset(preset, hparams) | hparams
        if "features" in cls.constructor_parameters():
            chosen["features"] = asdict(data.feature_stats.spec)
        model = cls._build(chosen | cls.settings_from(data, cls.default_hparams() | chosen) | hparams)
        model._given_settings = frozenset(hparams)
        model.calibrate(data)
        model.check_data(data)
        return model

    @classmethod
    def preset(cls, name: str, hparams: dict[str, Any]) -> dict[str, Any]:
        """Look up a preset.

        Args:
            name: A name in `presets`.
            hparams: The caller's own constructor arguments, on which a subclass's presets may depend.

        Returns:
            The preset's constructor arguments.
        """
        return cls.presets[name]

    @classmethod
    def settings_from(cls, data: ParagraphDataModule, hparams: dict[str, Any]) -> dict[str, Any]:
        """Work out the constructor arguments that depend on the data, such as a vocabulary.

        Args:
            data: The data that the module will train on.
            hparams: All the other constructor arguments.

        Returns:
            The arguments to add or replace. By default there are none.
        """
        return {}

    @classmethod
    def constructor_parameters(cls) -> dict[str, inspect.Parameter]:
        """Return the constructor's parameters by name, with those of a parent to which it passes ``**kwargs``."""
        found: dict[str, inspect.Parameter] = {}
        for named, passes_on in cls._constructors():
            found = named | found
            if not passes_on:
                break
        return found

    @classmethod
    def default_hparams(cls) -> dict[str, Any]:
        """Return the default of each argument of this class's constructor, or of a parent's."""
        parameters = [parameter for named, _ in reversed(cls._constructors()) for parameter in named.values()]
        return {p.name: p.default for p in parameters if p.default is not p.empty}

    @classmethod
    def check_hparams(cls, hparams: dict[str, Any], preset: str | None = None) -> None:
        """Raise a `SettingError` for an unknown preset, an unknown argument, or text in place of a number.

        Args:
            hparams: Constructor arguments.
            preset: A preset's name, if there is one to check.
        """
        if preset is not None:
            require_choice("preset", preset, cls.presets)
        parameters = cls.constructor_parameters()
        require_known(cls.__name__, hparams, parameters)
        for name, value in hparams.items():
            default = parameters[name].default
            if isinstance(default, int | float) and not isinstance(value, int | float):
                raise SettingError(f"{name} cannot be {value!r}. Give a value like its default, {default}, unquoted.")

    @classmethod
    def require_events(cls, data: ParagraphDataModule) -> None:
        """Raise a `DataError` if this class learns from event times and the training split of `data` has none."""
        if cls.needs_events and not any(example.events for example in data.examples("train")):
            raise DataError(
                f"{cls.__name__} learns from event times, and this data set has none. Give each sentence "
                "a start and an end, or train MemoryParagraphCaptioner, which needs none."
            )

    def check_data(self, data: ParagraphDataModule) -> None:
        """Raise a `DataError`, before any training, if this module cannot learn from `data`."""
        self.require_events(data)
        if self.needs_candidates:
            examples = data.examples("train")
            missing = [example.id for example in examples if not example.candidates]
            if len(missing) == len(examples):
                raise DataError(
                    f"This {type(self).__name__} learns from candidates, and the data has none. "
                    "Use a CandidateDataModule, or train it with Pipeline.fit."
                )
            if missing:
                warn(f"{len(missing):,} training videos have no candidates to learn from ({first_few(missing)}).")

    def calibrate(self, data: ParagraphDataModule) -> None:
        """Give every `Standardize` layer the mean and variance of the training features of `data`."""
        for layer in self.modules():
            if isinstance(layer, Standardize):
                layer.calibrate(torch.tensor(data.feature_stats.mean), torch.tensor(data.feature_stats.variance))

    @classmethod
    def _constructors(cls) -> list[tuple[dict[str, inspect.Parameter], bool]]:
        """From this class upwards, give each constructor's named parameters, and whether it takes ``**kwargs``."""
        constructors = []
        for base in cls.__mro__[: cls.__mro__.index(VidparaModule)]:
            if constructor := vars(base).get("__init__"):
                _, *parameters = inspect.signature(constructor).parameters.values()
                named = {p.name: p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
                constructors.append((named, any(p.kind is p.VAR_KEYWORD for p in parameters)))
        return constructors

    @classmethod
    def _build(cls, hparams: dict[str, Any]) -> Self:
        """Call the constructor, without the arguments of a parent that this class does not pass on, and so fixes."""
        fixed = {name for named, _ in cls._constructors() for name in named} - cls.constructor_parameters().keys()
        return cls(**{name: value for name, value in hparams.items() if name not in fixed})

    def _become(self, other: Self) -> None:
        """Take over the layers and hyper-parameters of a module of the same class, which must not be used again."""
        vars(self).update(vars(other))
        other.__dict__ = vars(self)  # A hook that the constructor bound to `other` now acts on this module.

    # Reading inputs.

    @property
    def settings(self) -> Any:
        """Another name for ``hparams``."""
        return self.hparams

    @property
    def feature_spec(self) -> FeatureSpec | None:
        """The kind of features that the module was built for, or None if it has no ``features`` argument."""
        return FeatureSpec(**features) if (features := self.hparams.get("features")) else None

    def open(self, video: VideoLike) -> Video:
        """Open an input as the kind of features that this module was trained on.

        Args:
            video: A video file, a feature file, a ``(rows, width)`` array, or a `Video`.

        Returns:
            The `Video`.
        """
        key = self.feature_spec, self.device
        if key not in self._openers:
            self._openers = {key: VideoOpener(self.feature_spec, runtime=Runtime.choose(self.device))}
        return self._openers[key](video)

    def stack(self, videos: Sequence[Video]) -> Tensor:
        """Return the features of `videos`, padded to ``(videos, rows, width)``, on this module's device."""
        return pad_rows([torch.from_numpy(video.features.rows) for video in videos])[0].to(next(self.parameters()))

    # Training.

    def setup(self, stage: str) -> None:
        """Log the hyper-parameters, tell the data what to serve, and check that it suits this module."""
        self.results.reset()  # An interrupted run may have left some behind.
        self._losses.reset()
        if self.trainer.enable_autolog_hparams and not self._log_hyperparams:  # Lightning would log the vocabulary.
            hparams = {name: value for name, value in self.saved_hparams().items() if name != "vocabulary"}
            log_hparams(self.trainer.loggers, hparams)
        data = getattr(self.trainer, "datamodule", None)
        if not isinstance(data, ParagraphDataModule):
            return
        data.serve(features=self.needs_features, each_reference=not self.one_example_a_video)
        if self.feature_spec:
            _check_features(data, self.feature_spec)
        if stage == "fit":
            self.check_data(data)

    def on_fit_start(self) -> None:
        """Switch to train mode: a loaded model arrives in eval mode, and Lightning would leave it so."""
        self.train()

    def on_train_epoch_start(self) -> None:
        """Make this epoch's random numbers depend only on the run's seed, the epoch and the rank."""
        starts = self.current_epoch == 0 and not self.trainer.ckpt_path  # An earlier run's seed must not carry over.
        if starts or self._seed is None:
            self._seed = self.trainer.strategy.broadcast(int(torch.randint(2**31, ())))
        torch.manual_seed(self._seed + self.current_epoch * self.trainer.world_size + self.global_rank)

    def log_losses(self, batch: Batch, loss: Tensor, **parts: Tensor | float) -> Tensor:
        """Log a training step's loss as ``train/loss``, averaged over each epoch.

        Args:
            batch: The step's batch, whose size weights the average.
            loss: The total loss.
            **parts: Terms of the loss, each logged as ``train/NAME``.

        Returns:
            `loss`, for ``training_step`` to return.
        """
        for name, value in {"loss": loss, **parts}.items():
            options: dict[str, Any] = {"on_step": False, "on_epoch": True, "sync_dist": True}
            self.log(f"train/{name}", value, prog_bar=name == "loss", batch_size=len(batch.examples), **options)
        return loss

    def adam(
        self, rate: float, schedule: Callable[[int], float], groups: Iterable[Any] | None = None, **options: Any
    ) -> Any:
        """Build Adam and a scheduler that steps with it.

        Args:
            rate: The peak learning rate.
            schedule: Maps the number of steps taken to a factor of `rate`.
            groups: Parameters or parameter groups. By default, every parameter that requires a gradient.
            **options: Further arguments of ``torch.optim.Adam``.

        Returns:
            What ``configure_optimizers`` should return.
        """
        groups = groups or [parameter for parameter in self.parameters() if parameter.requires_grad]
        fused = self.trainer.precision != "16-mixed"  # A fused step would unscale after the clipping.
        optimizer = torch.optim.Adam(groups, rate, fused=fused, **options)
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, schedule)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    @property
    def total_steps(self) -> float:
        """The number of optimizer steps in the whole run, or infinity if it has no limit."""
        steps = self.trainer.estimated_stepping_batches
        return steps if steps > 0 else float("inf")

    @property
    def steps_per_epoch(self) -> float:
        """The number of optimizer steps in one epoch."""
        _ = self.total_steps  # It makes the Trainer count the batches.
        return max(self.trainer.num_training_batches // self.trainer.accumulate_grad_batches, 1)

    def configure_gradient_clipping(
        self, optimizer: Any, gradient_clip_val: float | None = None, gradient_clip_algorithm: str | None = None
    ) -> None:
        """Clip the gradients. Lightning's own clipping refuses fused optimizers.

        Args:
            optimizer: The optimizer that is about to step.
            gradient_clip_val: The Trainer's limit. If it is None, `gradient_norm` applies.
            gradient_clip_algorithm: ``"value"``, or by default ``"norm"``.
        """
        if gradient_clip_val and gradient_clip_algorithm == "value":
            torch.nn.utils.clip_grad_value_(self.parameters(), gradient_clip_val)
        elif limit := self.gradient_norm if gradient_clip_val is None else gradient_clip_val:
            torch.nn.utils.clip_grad_norm_(self.parameters(), limit)

    def on_before_optimizer_step(self, optimizer: Any) -> None:
        """Stop a run that has diverged. All ranks have the same gradients, so they stop together."""
        if self.trainer.precision == "16-mixed":  # Its gradients overflow by design, and those steps are skipped.
            return
        gradients = [p.grad for group in optimizer.param_groups for p in group["params"] if p.grad is not None]
        if not torch.nn.utils.get_total_norm(gradients).isfinite():
            raise self._diverged("the gradients are not finite")

    def on_validation_start(self) -> None:
        """Stop a run that has diverged, before its weights are scored."""
        self._check_weights()

    def on_train_epoch_end(self) -> None:
        """Stop a run that has diverged, before its weights are saved."""
        self._check_weights()

    def _check_weights(self) -> None:
        trained = [parameter.detach() for parameter in self.parameters() if parameter.requires_grad]
        if self._fitting and not (largest := torch.nn.utils.get_total_norm(trained, math.inf)) < LARGEST_WEIGHT:
            raise self._diverged(f"a weight is {largest:.2g}")

    def _diverged(self, sign: str) -> ModelError:
        return ModelError(
            f"Training diverged at step {self.global_step:,}, in epoch {self.current_epoch}: {sign}. "
            "Lower learning_rate, and train again."
        )

    @property
    def _fitting(self) -> bool:
        return self.trainer.state.fn == "fit"

    # Scoring.

    def scores(self, results: dict[str, Any], final: bool) -> dict[str, float]:
        """Score a whole split. By default the outputs are scored as paragraphs.

        Args:
            results: For each video id, a dict of its ``output``, ``references`` and ``events``.
            final: True for the test split, which also gets the scores that are slow to compute.

        Returns:
            The scores by name. Each is logged as ``val/NAME`` or ``test/NAME``.
        """
        return paragraph_scores(results, final, self.protocol)

    def validation_loss(self, batch: Batch) -> Tensor | None:
        """Compute the loss that is logged as ``val/loss`` and ``test/loss``. By default there is none.

        Args:
            batch: Validation or test videos. The module is in eval mode, with gradients off.

        Returns:
            The batch's mean loss, or one loss for each video. None if the batch has no loss.
        """
        return None

    def validation_step(self, batch: Batch, batch_idx: int = 0) -> None:
        """Record the loss and the predictions for `batch`."""
        loss = self.validation_loss(batch)
        if self._fitting and loss is not None and not loss.isfinite().all():
            raise self._diverged("the validation loss is not finite")
        self._losses.update(batch.examples, loss)
        if self._predicts:
            self.results.update(batch.examples, self.predict_step(batch, batch_idx))

    def test_step(self, batch: Batch, batch_idx: int = 0) -> None:
        """Do as `validation_step` does."""
        self.validation_step(batch, batch_idx)

    def on_validation_epoch_end(self) -> None:
        """Log the validation scores."""
        self._log_scores("val")

    def on_test_epoch_end(self) -> None:
        """Log the test scores."""
        self._log_scores("test")

    def on_predict_batch_end(self, outputs: Any, batch: Batch, *_: Any) -> None:
        """Record the `outputs` of ``predict_step`` for `batch`."""
        self.results.update(batch.examples, outputs)

    def on_predict_epoch_end(self) -> None:
        """Gather the predictions into `outputs`."""
        self._gather_results()

    @property
    def _predicts(self) -> bool:
        return self.predicts_during_fit or not self._fitting

    def _gather_results(self) -> dict[str, Any]:
        results = self.results.compute()
        self.results.reset()
        self.outputs = {video: result["output"] for video, result in results.items()}
        return results

    def _log_scores(self, split: str) -> None:
        scores = {}
        if self._predicts:
            results = self._gather_results()
            scores = dict(self.scores(results, final=split == "test"))
            if self.trainer.is_global_zero and not self.trainer.sanity_checking:
                log_paragraphs(self.trainer.loggers, f"{split}/paragraphs", results, self.global_step)
        if self._losses.update_called and (losses := self._losses.compute()):  # A subclass may have its own step.
            scores["loss"] = statistics.fmean(losses.values())
        self._losses.reset()
        for name, score in scores.items():
            self.log(f"{split}/{name}", score, prog_bar=name == "loss" or f"val/{name}" == self.monitor, sync_dist=True)

    # Saving and loading.

    @classmethod
    def from_pretrained(cls, source: PathLike | None = None, *, strict: bool = True, **options: Any) -> Self:
        """Load what ``save_pretrained`` or ``push_to_hub`` wrote, or a checkpoint.

        Args:
            source: A folder, a ``.ckpt`` file, a zoo name or a Hugging Face repo id. By default, the zoo's entry
                for this class.
            strict: Whether the saved weights must match the module's. If not, those that match by name and shape
                are loaded, and a warning names the rest. This starts a subclass with new layers from trained weights.
            **options: ``revision``, ``token`` and ``cache_dir``, for the hub; and constructor arguments, which
                replace the saved ones.

        Returns:
            The module, on the CPU and in eval mode.

        Raises:
            ModelError: If the source cannot be found, is damaged, or holds another class.
        """
        return super().from_pretrained(source, **options if strict else options | {"strict": False})

    def saved_weights(self) -> dict[str, Tensor]:
        """Choose the weights that ``save_pretrained`` and checkpoints hold. By default that is all of them.

        Override this to leave out weights that the constructor restores by itself, such as a frozen
        pretrained model that it loads by name.

        Returns:
            Entries of ``state_dict()``, under the same names.
        """
        return self.state_dict()

    def saved_hparams(self) -> dict[str, Any]:
        """Return the constructor's arguments, as a plain dict."""
        return _public(self.hparams)

    def fingerprint(self) -> str:
        """Return a cache key that changes with the module's class, hyper-parameters and `saved_weights`."""
        weights = tensors_fingerprint(self.saved_weights().values())
        return digest(class_name(type(self)), (self._identifying_settings(), weights))

    def _identifying_settings(self) -> dict[str, Any]:
        """Leave out the defaults, so that a new argument does not change the key. A saved tuple returns as a list."""
        defaults = {name: digest(default) for name, default in self.default_hparams().items()}
        return {name: value for name, value in self.saved_hparams().items() if digest(value) != defaults.get(name)}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Add the class, the run's seed and the backbones' commits, and keep only the `saved_weights`."""
        checkpoint[CLASS_KEY], checkpoint["seed"] = class_name(type(self)), self._seed
        checkpoint[COMMITS_KEY] = hub.commits_of(self.saved_hparams())
        for name in self._unsaved_weights():
            checkpoint["state_dict"].pop(name, None)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Check the vocabulary, take the seed, and complete `checkpoint` with the weights that are never saved."""
        saved = checkpoint.get("hyper_parameters", {}).get("vocabulary")
        if saved is not None and saved != self.hparams.get("vocabulary"):
            raise ModelError(
                "The checkpoint has another vocabulary than this model, so its words would come out wrong. "
                f"Load it with {type(self).__name__}.load_from_checkpoint."
            )
        self._seed = checkpoint.get("seed")
        for name, tensor in self._unsaved_weights().items():
            checkpoint["state_dict"].setdefault(name, tensor)

    def _unsaved_weights(self) -> dict[str, Tensor]:
        saved = self.saved_weights()
        return {name: tensor for name, tensor in self.state_dict().items() if name not in saved}

    def _save(self, folder: Path) -> dict[str, Any]:
        write_weights(self.saved_weights(), folder)
        hparams = self.saved_hparams()
        if "vocabulary" in hparams:
            write_json(folder / VOCABULARY, hparams.pop("vocabulary"))
        return hparams

    @classmethod
    def _load(cls, folder: Path, hparams: dict[str, Any], overrides: dict[str, Any]) -> Self:
        if "vocabulary" in cls.constructor_parameters():
            hparams["vocabulary"] = read_json(folder / VOCABULARY)
        model, strict = cls._build_saved(hparams, overrides)
        return model._fill(read_weights(folder), folder, strict)

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: Any, *args: Any, **kwargs: Any) -> Self:
        """Load as Lightning does, with the backbones and, for an earlier release, the settings that were meant."""
        with suppress(ModelError, TypeError):  # An open file, a URL or a pickle is for Lightning alone.
            checkpoint = read_checkpoint(checkpoint_path)
            saved, hparams = checkpoint.get("hyper_parameters", {}), cls._hparams_of(checkpoint, Path(checkpoint_path))
            kwargs = {name: value for name, value in hparams.items() if value != saved.get(name)} | kwargs
        return super().load_from_checkpoint(checkpoint_path, *args, **kwargs)

    @classmethod
    def _hparams_of(cls, checkpoint: dict[str, Any], path: Path) -> dict[str, Any]:
        hparams = upgrade_settings(cls, _public(checkpoint.get("hyper_parameters", {})))
        return hub.located(hparams, checkpoint.get(COMMITS_KEY, {}), path)

    @classmethod
    def _load_checkpoint(cls, path: Path, overrides: dict[str, Any]) -> Self:
        checkpoint = read_checkpoint(path)
        require_class(cls, str(checkpoint.get(CLASS_KEY, cls.__name__)), path)
        try:
            model, strict = cls._build_saved(cls._hparams_of(checkpoint, path), overrides)
            model.on_load_checkpoint(checkpoint)
            unsaved = model._unsaved_weights()
            weights = {name: tensor for name, tensor in checkpoint["state_dict"].items() if name not in unsaved}
            return model._fill(weights, path, strict)
        except (TypeError, KeyError, RuntimeError) as error:
            raise ModelError(
                f"{path}: does not make a {cls.__name__} ({reason(error)}). Check the class, and the keywords given."
            ) from error

    @classmethod
    def _build_saved(cls, hparams: dict[str, Any], overrides: dict[str, Any]) -> tuple[Self, bool]:
        """Return a new module with saved `hparams` and the caller's `overrides`, and the ``strict`` among those."""
        changes = {name: value for name, value in overrides.items() if name != "strict"}
        cls.check_hparams(changes)
        return cls._build(hparams | changes), overrides.get("strict", True)

    def _fill(self, weights: dict[str, Tensor], source: Path, strict: bool) -> Self:
        loaded = load_weights(self, weights, self.saved_weights().keys(), source, strict)
        # The first few numbers of each tensor tell trained models apart, and cost nothing to hash.
        starts = [tensor.flatten()[:64] for name, tensor in self.saved_weights().items() if name in loaded]
        self._loaded_from = source.resolve(), tensors_fingerprint(starts)
        return self.eval()


@contextmanager
def without_dropout(module: torch.nn.Module) -> Iterator[None]:
    """Put `module` in eval mode, and restore its mode afterwards."""
    was_training = module.training
    module.eval()
    try:
        yield
    finally:
        module.train(was_training)


def inference(method: Callable[Concatenate[M, P], R]) -> Callable[Concatenate[M, P], R]:
    """Run a method without dropout or gradients, and leave the module's mode as it was."""

    @functools.wraps(method)
    def wrapped(self: M, /, *arguments: P.args, **options: P.kwargs) -> R:
        with without_dropout(self), torch.no_grad():
            return method(self, *arguments, **options)

    return wrapped


def is_many(inputs: Any) -> bool:
    """Tell a list of inputs from one input, which may itself be a named tuple."""
    return isinstance(inputs, Sequence) and type(inputs) in (list, tuple)


def _public(hparams: Any) -> dict[str, Any]:
    """Drop the entries that LightningCLI adds to the hyper-parameters."""
    return {name: value for name, value in hparams.items() if not name.startswith("_")}


def _check_features(data: ParagraphDataModule, needed: FeatureSpec) -> None:
    given = data.feature_stats.spec
    if given.extractor is None:  # Nothing vouches for these features, so look at one video's.
        video = data.video(next(examples[0] for examples in data.splits.values() if examples))
        if needed.accepts(given) or len(video.features.rows) == needed.width:  # The latter are probably transposed.
            check_features(video.features._replace(spec=given), video, needed)
    if not needed.accepts(given):
        raise DataError(
            f"The data has {given}, but the model learned from {needed}. "
            "Give it those features, or fit it to these with for_data or adapt."
        )
