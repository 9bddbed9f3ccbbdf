"""The base of the two modules that write words: their vocabulary, limits and fine-tuning."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, Self

import numpy as np
from torch import nn

from vidpara.data import ParagraphDataModule
from vidpara.errors import DataError, SettingError, require_choice, require_known, warn
from vidpara.models.base import VidparaModule
from vidpara.models.losses import Rewards
from vidpara.models.search import Search
from vidpara.text.vocabulary import END, START, UNKNOWN, Vocabulary


class CaptioningModule(VidparaModule):
    """A module with the settings ``vocabulary``, ``min_count``, ``max_words``, ``max_clips`` and ``frozen``."""

    def __init__(self, vocabulary: Sequence[str]) -> None:
        super().__init__()
        self.vocabulary = Vocabulary(vocabulary)
        self._rewards: Rewards | None = None
        self._idle: list[nn.Parameter] = []

    @classmethod
    def texts_of(cls, data: ParagraphDataModule) -> list[list[str]]:
        """List the training texts of `data`, in groups that are references for the same input."""
        raise NotImplementedError

    @classmethod
    def clip_counts(cls, data: ParagraphDataModule, hparams: dict[str, Any]) -> list[int]:
        """Count the feature rows of each training input of `data`, under the constructor's `hparams`."""
        raise NotImplementedError

    def idle_parts(self) -> list[nn.Module]:
        """List the parts that the current objective does not train."""
        return []

    @classmethod
    def settings_from(cls, data: ParagraphDataModule, hparams: dict[str, Any]) -> dict[str, Any]:
        """Return the vocabulary and the two limits that suit `data`, given the other constructor `hparams`."""
        texts = [text for group in cls.texts_of(data) for text in group]
        vocabulary = Vocabulary(hparams.get("vocabulary", [])).grown(texts, hparams["min_count"])
        if not vocabulary.words:
            raise DataError(f"No training word occurs {hparams['min_count']} times. Lower min_count, or add text.")
        return {
            "vocabulary": vocabulary.words,
            "max_words": _fit_limit([len(vocabulary.encode(text)) - 1 for text in texts], hparams["max_words"]),
            "max_clips": _fit_limit(cls.clip_counts(data, hparams), hparams["max_clips"]),
        }

    @classmethod
    def for_data(cls, data: ParagraphDataModule, preset: str = "small", **hparams: Any) -> Self:
        """Build an untrained model whose vocabulary, feature width and limits fit the training split.

        ``max_words`` and ``max_clips`` are lowered to the 99th percentile of the data, unless they are given.

        Args:
            data: The data that it will train on.
            preset: ``"small"``, which trains on a CPU in minutes, or ``"paper"``.
            **hparams: Constructor arguments. They override the preset's, and those that the data would set.

        Returns:
            The new model.
        """
        model = super().for_data(data, preset, **hparams)
        model._report_limits(data)
        return model

    def adapt(self, data: ParagraphDataModule, *, freeze: Sequence[str] = (), **hparams: Any) -> Self:
        """Prepare this trained model for fine-tuning on `data`, in place.

        New words are added to the vocabulary and the limits are fitted again. If the features are of
        another kind, the input layer is reinitialised. All other weights are kept. After an error, the
        model is unchanged.

        Args:
            data: The data that it will be fine-tuned on.
            freeze: Names of parts that should not train, such as ``["encoder"]``.
            **hparams: Constructor arguments to change, such as ``learning_rate`` or ``min_count``.

        Returns:
            This same model.
        """
        require_known(f"{type(self).__name__}.adapt", hparams, ["freeze", *self.constructor_parameters()])
        self.check_hparams(hparams)
        self.require_events(data)
        defaults, old, new = self.default_hparams(), self.feature_spec, data.feature_stats.spec
        same_features = old is not None and old.accepts(new) and (new.extractor is not None or old.extractor is None)
        caps = {name: max(defaults[name], self.hparams[name]) for name in ("max_words", "max_clips")}
        frozen = [freeze] if isinstance(freeze, str) else list(freeze)
        chosen = self.saved_hparams() | caps | self.fine_tuning_settings(same_features)
        chosen |= {"features": asdict(new), "min_count": 1, "frozen": frozen} | hparams
        chosen |= self.settings_from(data, chosen) | hparams
        adapted = self._build(chosen).to(self.device)  # All that can fail happens on this second model.
        adapted.calibrate(data)
        adapted._inherit(self, same_features)
        adapted.frozen_parts()
        if not same_features:
            warn(f"The model learned from {old}, and the data has {new}. Its input layer starts afresh.")
        self._become(adapted)
        self._report_limits(data)
        return self

    def fine_tuning_settings(self, same_features: bool) -> dict[str, Any]:
        """Return the settings that `adapt` changes for a short run, given whether the data has the `same_features`."""
        return {}

    def stale_parts(self, same_features: bool) -> tuple[str, ...]:
        """Name the parts that `adapt` reinitialises, given whether the data has the `same_features`."""
        return ()

    def search(self, **options: Any) -> Search:
        """Return the `Search` for a caller's `options`. The model's own settings replace any that are None."""
        given = {name: value for name, value in options.items() if value is not None}
        beams = 1 if given.get("temperature") else self.hparams.beams
        return Search.of(options | {"beams": beams, "block_ngrams": self.hparams.block_ngrams} | given)

    def rewards(self) -> Rewards:
        """Return the rewards for self-critical training. The first call counts the training set's n-grams."""
        if self._rewards is None:
            data = getattr(self.trainer, "datamodule", None)
            if not isinstance(data, ParagraphDataModule):
                raise SettingError(
                    "Self-critical training counts n-grams over the training set. Give fit a data module."
                )
            corpus = [list(map(self.vocabulary.encode, group)) for group in self.texts_of(data)]
            breaks = self.vocabulary.punctuation() | {START, END}
            self._rewards = Rewards(corpus, breaks, count_unseen=self.hparams.get("count_unseen_ngrams", False))
        return self._rewards

    def decaying_matrices(self, weight_decay: float) -> list[dict[str, Any]]:
        """Return optimizer groups that apply `weight_decay` to trainable matrices, and not to biases and norms."""
        trained = [parameter for parameter in self.parameters() if parameter.requires_grad]
        return [
            {"params": [parameter for parameter in trained if parameter.ndim > 1], "weight_decay": weight_decay},
            {"params": [parameter for parameter in trained if parameter.ndim <= 1], "weight_decay": 0.0},
        ]

    def frozen_parts(self) -> list[nn.Module]:
        """Return the submodules that the ``frozen`` setting names, or raise a `SettingError` for an unknown one."""
        parts = dict(self.named_modules())
        for name in self.hparams.frozen:
            if name not in parts:
                choices = [
                    name for name, part in parts.items() if name.count(".") < 2 and any(True for _ in part.parameters())
                ]
                require_choice("A frozen part", name, choices[1:])
        return [parts[name] for name in self.hparams.frozen]

    def check_data(self, data: ParagraphDataModule) -> None:
        """Check `data` as `VidparaModule.check_data` does, and warn if many of its words are unknown."""
        super().check_data(data)
        encoded = [self.vocabulary.encode(text) for group in self.texts_of(data) for text in group]
        if (share := sum(ids.count(UNKNOWN) for ids in encoded) / sum(map(len, encoded))) > 0.05:
            warn(
                f"{share:.0%} of the training words are not among the model's {len(self.vocabulary):,}, and cannot be "
                "learned. Call adapt(data) first, or lower min_count."
            )

    def setup(self, stage: str) -> None:
        """Check the data and, when `stage` is ``"fit"``, turn off the gradients of idle and frozen parts."""
        super().setup(stage)
        if stage == "fit":  # DDP needs a gradient for every parameter that asks for one.
            self._rewards = None
            for parameter in self._idle:
                parameter.requires_grad_(True)
            parts = [*self.idle_parts(), *self.frozen_parts()]
            self._idle = [parameter for part in parts for parameter in part.parameters() if parameter.requires_grad]
            for parameter in self._idle:
                parameter.requires_grad_(False)

    def train(self, mode: bool = True) -> Self:
        """Set the training `mode` and return the model. Frozen parts stay in eval mode."""
        super().train(mode)
        for part in self.frozen_parts():
            for layer in part.modules():
                layer.training = mode and isinstance(layer, nn.RNNBase)  # cuDNN has no backward pass in eval mode.
        return self

    def _inherit(self, old: "CaptioningModule", same_features: bool) -> None:
        """Copy what `old` has learned. Tables with a row for each word keep their old rows."""
        learned = old.state_dict()
        for name, tensor in self.state_dict().items():
            if name not in learned or name.startswith(old.stale_parts(same_features)):
                continue
            source = learned[name]
            if source.shape == tensor.shape:
                tensor.copy_(source)
            elif (len(source), len(tensor), source.shape[1:]) == (
                len(old.vocabulary),
                len(self.vocabulary),
                tensor.shape[1:],
            ):
                # New words start near the mean, where a tied output layer finds them neither likely nor impossible.
                tensor.normal_().mul_(0.3 * source.std(0)).add_(source.mean(0))
                tensor[: len(source)] = source
            else:
                raise SettingError(
                    f"These settings change the shape of {name}. Keep them, or start anew with for_data."
                )

    def _report_limits(self, data: ParagraphDataModule) -> None:
        words = [len(self.vocabulary.encode(text)) - 1 for group in self.texts_of(data) for text in group]
        clips = self.clip_counts(data, self.hparams)
        for name, lengths, outcome in [
            ("max_words", words, "training texts are cut short"),
            ("max_clips", clips, "inputs are subsampled evenly"),
        ]:
            limit = self.hparams[name]
            if over := sum(length > limit for length in lengths):
                warn(f"{over:,} of {len(lengths):,} {outcome} ({name}={limit}; the longest has {max(lengths):,}).")


def _fit_limit(lengths: Sequence[int], cap: int) -> int:
    """Choose a limit that holds 99% of the lengths, up to `cap`: one outlier would slow every batch it is in."""
    return max(min(int(np.percentile(lengths, 99, method="higher")), cap), 1)
