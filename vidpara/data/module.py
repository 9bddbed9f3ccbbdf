"""The base of every data module: checking, repairing and loading."""

import copy
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeAlias, TypedDict

import lightning as L
import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import DataLoader

from vidpara.data.checks import attach_features, check_apart, report_repairs
from vidpara.data.examples import Batch, Example, Splits, repair_events
from vidpara.data.feature_stats import FeatureStats
from vidpara.data.loading import Examples, LengthSampler
from vidpara.data.stores import FeatureStore, open_store
from vidpara.errors import DataError, require_positive, warn
from vidpara.paths import PathLike
from vidpara.records import Features, FeatureSpec
from vidpara.storage import hub
from vidpara.storage.caching import digest, file_stamp
from vidpara.video.source import Video

FeatureSource: TypeAlias = PathLike | Mapping[str, Any]  # A folder, an HDF5 file, or arrays by video id.


class DataOptions(TypedDict, total=False):
    """The keywords that every data module passes on to `ParagraphDataModule`."""

    step: float | None
    extractor: str | None
    skip_missing: bool
    batch_size: int
    num_workers: int
    seed: int


class _Features(NamedTuple):
    """A data set's checked features. `keys` maps ids to the store's keys."""

    store: FeatureStore | None
    keys: dict[str, str]
    stats_by_split: dict[str, FeatureStats]


class _Loaded(NamedTuple):
    """A data set's checked examples. With video `files`, `features` is None: they are extracted on first use."""

    splits: Splits
    files: dict[str, Path]
    features: _Features | None
    skipped: list[str]
    repairs: Counter[str]


class ParagraphDataModule(L.LightningDataModule, ABC):
    """The base class of data modules: videos and their text, in the splits ``train``, ``val`` and ``test``.

    A subclass implements `read_splits`. Nothing is read until it is needed. Then every file is
    checked at once, so that a bad one stops the run before training starts.

    Args:
        features: A feature folder, an HDF5 file, or ``{id: (rows, width) array}``. None for text alone.
        step: Seconds between rows, for files that do not record it. By default rows divide each video evenly.
        extractor: The name of the encoder behind the features, for files that do not record it.
        skip_missing: Leave out, with a warning, videos whose features are missing or unreadable.
        batch_size: The number of videos in a batch, over all processes together.
        num_workers: The number of worker processes of each data loader.
        seed: Seeds the validation split and the shuffling.
    """

    def __init__(
        self,
        features: FeatureSource | None = None,
        *,
        step: float | None = None,
        extractor: str | None = None,
        skip_missing: bool = False,
        batch_size: int = 16,
        num_workers: int = 0,
        seed: int = 0,
    ) -> None:
        super().__init__()
        require_positive(step=step, batch_size=batch_size)
        self.features, self.step, self.extractor = features, step, extractor and hub.portable_name(extractor)
        self.skip_missing, self.batch_size, self.num_workers, self.seed = (skip_missing, batch_size, num_workers, seed)
        self.annotations: Path | None = None
        self._replaced: Splits = {}

    @abstractmethod
    def read_splits(self) -> Splits:
        """Read the annotations, and return a list of examples for each split that there is."""

    def open_features(self, ids: Sequence[str]) -> FeatureStore | None:
        """Return the store that holds the features of the videos with these ids, or None for text alone."""
        if self.features is None or self.features == "":
            return None
        return open_store(self.features, self.step, self.extractor, self.annotations)

    @property
    def splits(self) -> Splits:
        """The examples of each split, checked and repaired."""
        return self._loaded.splits | self._replaced if self._replaced else self._loaded.splits

    @property
    def video_files(self) -> dict[str, Path]:
        """The file of each video, by id. It is empty unless the data module reads a folder of videos."""
        return self._loaded.files

    @property
    def skipped(self) -> list[str]:
        """The ids that `skip_missing` left out."""
        return self._loaded.skipped

    @property
    def repairs(self) -> dict[str, int]:
        """How many events were reversed, empty, overlong, negative or outside their video."""
        return dict(self._loaded.repairs)

    @property
    def survey(self) -> FeatureStats:
        """Another name for `feature_stats`."""
        return self.feature_stats

    @property
    def feature_stats(self) -> FeatureStats:
        """The kind, lengths, mean and variance of the training features."""
        _ = self._store
        return next(iter(self._features.stats_by_split.values()))

    @property
    def feature_spec(self) -> FeatureSpec | None:
        """The features' width, extractor and step, or None for text alone."""
        return self.feature_stats.spec if self._features.stats_by_split else None

    def examples(self, split: str) -> list[Example]:
        """Return the examples of the split ``"train"``, ``"val"`` or ``"test"``, which must not be empty."""
        if not self.splits.get(split):
            raise DataError(f"This {type(self).__name__} has no {split} videos. Give it a {split} split.")
        return self.splits[split]

    def video(self, example: Example) -> Video:
        """Open an example's video, in the form that models and pipelines take."""
        if path := self._loaded.files.get(example.id):
            return Video(partial(self._read_features, example), example.id, path, duration=example.duration)
        return Video(self._read_features(example), example.id, self._store.sources.get(self._features.keys[example.id]))

    def row_times(self, example: Example) -> NDArray[np.float64]:
        """Return the times of a training example's feature rows, spread evenly, without reading the rows."""
        rows = self.feature_stats.rows[self._features.keys[example.id]]
        return (np.arange(rows) + 0.5) * (example.duration or rows) / rows

    def stamp(self, examples: Sequence[Example]) -> str:
        """Return a cache key that changes when the features of any of these examples do."""
        return digest([(e.id, e.duration, self._store.stamp(self._features.keys[e.id])) for e in examples])

    def with_splits(self, **splits: Sequence[Example]) -> Self:
        """Return a copy with some splits replaced, as in ``data.with_splits(train=data.examples("train")[:50])``.

        The examples must be of videos that this data module has.
        """
        _ = self._loaded  # The copy shares it.
        other = copy.copy(self)
        other._replaced, other.trainer = self._replaced | {name: list(rows) for name, rows in splits.items()}, None
        return other

    def fingerprint(self, features: bool = True) -> str:
        """Return a cache key that changes with anything that training depends on.

        Args:
            features: Whether the model reads features. If not, video files are identified without extracting them.
        """
        train, val = self.splits.get("train"), self.splits.get("val")
        if self._loaded.files and not features:
            inputs = [file_stamp(self._loaded.files[example.id]) for example in [*(train or []), *(val or [])]]
        else:
            inputs = [stats.digest for stats in self._features.stats_by_split.values()][:2]
        return digest(train, val, inputs, self.batch_size, self.seed)

    def setup(self, stage: str | None = None) -> None:
        """Read and check the data, and extract features if a Trainer's model needs them. `stage` is ignored."""
        _ = self._features if self.trainer and self._needs_features else self._loaded

    def serve(self, *, features: bool = True, each_reference: bool = True) -> None:
        """Choose what the loaders yield, until the next `setup`.

        Args:
            features: Whether batches hold features. If not, none are extracted.
            each_reference: Whether an epoch has an example for each reference paragraph, or one for each video.
        """
        self._serves_features, self._serves_each_reference = features, each_reference

    def train_dataloader(self) -> DataLoader[Batch]:
        """Return shuffled batches in which each reference paragraph is one example, with that paragraph first."""
        examples = [
            example._replace(references=example.references[first:] + example.references[:first])
            for example in self.examples("train")
            for first in range(len(example.references) if self._learns_paragraphs else 1)
        ]
        return self._loader(examples, shuffle=True)

    def val_dataloader(self) -> DataLoader[Batch] | list[DataLoader[Batch]]:
        """Return batches of the validation videos. Without any, ``fit`` skips validation."""
        fitting = self.trainer is not None and self.trainer.state.fn == "fit"
        return [] if fitting and not self.splits.get("val") else self._loader(self.examples("val"))

    def test_dataloader(self) -> DataLoader[Batch]:
        """Return batches of the test videos."""
        return self._loader(self.examples("test"))

    def predict_dataloader(self) -> DataLoader[Batch]:
        """Return batches of the test videos or, if there are none, of the validation videos."""
        return self._loader(self.splits.get("test") or self.examples("val"))

    @property
    def _learns_paragraphs(self) -> bool:
        """A module that learns from events or candidates asks to see each video once an epoch."""
        return not (self.trainer and getattr(self.trainer.lightning_module, "one_example_a_video", False))

    @property
    def _needs_features(self) -> bool:
        """A module that looks at frames alone asks for batches without features."""
        return not self.trainer or getattr(self.trainer.lightning_module, "needs_features", True)

    def _loader(self, examples: Sequence[Example], shuffle: bool = False) -> DataLoader[Batch]:
        ranks, rank = (self.trainer.world_size, self.trainer.global_rank) if self.trainer else (1, 0)
        size = max(round(self.batch_size / ranks), 1)
        if shuffle and size * ranks != self.batch_size:
            warn(f"A batch of {self.batch_size} does not divide among {ranks} processes. Using {size * ranks}.")
        store, keys, stats_by_split = self._features if self._needs_features else _Features(None, {}, {})
        rows = {key: count for stats in stats_by_split.values() for key, count in stats.rows.items()}
        # A padded row costs about as much as a padded character: a fifth of a word.
        lengths = [rows.get(keys.get(e.id, ""), 0) + len(e.references[0]) for e in examples]
        sampler = LengthSampler(lengths, size, ranks, rank, shuffle, self.seed)
        sampler.set_epoch(self.trainer.current_epoch if self.trainer else 0)  # A resumed run's workers start early.
        return DataLoader(
            Examples(examples, store, keys, self._loaded.files),  # type: ignore[arg-type]
            batch_size=size,
            sampler=sampler,
            collate_fn=Batch.collate,
            num_workers=self.num_workers,
            generator=torch.Generator().manual_seed(self.seed),  # Leave the global one to the model.
        )

    def _attach_videos(self, splits: Splits) -> tuple[Splits, dict[str, Path], list[str]]:
        """Return the usable examples, the video file of each id (none, by default) and the ids left out."""
        return splits, {}, []

    def _attach_features(self, splits: Splits, skip_missing: bool) -> tuple[Splits, _Features, list[str]]:
        store = self.open_features([example.id for examples in splits.values() for example in examples])
        if store is None:
            return splits, _Features(None, {}, {}), []
        splits, keys, stats_by_split, skipped = attach_features(splits, store, skip_missing)
        return splits, _Features(store, keys, stats_by_split), skipped

    def _read_features(self, example: Example) -> Features:
        return self._store.read(self._features.keys[example.id], example.duration)

    @property
    def _store(self) -> FeatureStore:
        if self._features.store is None:
            raise DataError(f"This {type(self).__name__} has text alone, and the model needs video. Give it features=.")
        return self._features.store

    @cached_property
    def _features(self) -> _Features:
        return self._loaded.features or self._attach_features(self._loaded.splits, skip_missing=False)[1]

    @cached_property
    def _loaded(self) -> _Loaded:
        read = self.read_splits()
        splits = {name: read[name] for name in ("train", "val", "test") if read.get(name)}
        if not splits:
            raise DataError(f"This {type(self).__name__} has no videos. Check its annotation files.")
        check_apart(splits)
        splits, files, skipped = self._attach_videos(splits)
        features = None
        if not files:
            splits, features, skipped = self._attach_features(splits, self.skip_missing)
        repairs: Counter[str] = Counter()
        splits = {name: [repair_events(example, repairs) for example in examples] for name, examples in splits.items()}
        report_repairs(+repairs, splits)
        return _Loaded(splits, files, features, skipped, +repairs)
