"""The base of every data module, which loads a checked data set and serves it in batches of similar length."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeAlias, TypedDict

import lightning as L
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, DistributedSampler

from vidpara.data import checks
from vidpara.data.checks import FeatureStats
from vidpara.data.examples import Example, Splits
from vidpara.data.stores import FeatureSource, FeatureStore, open_store
from vidpara.data.video_folder import VideoFolder
from vidpara.errors import DataError, known_options, require_known, require_positive, warn
from vidpara.records import Features, FeatureSpec
from vidpara.runtime import pad_rows
from vidpara.storage import hub
from vidpara.storage.caching import digest
from vidpara.video.source import Video

POOL_BATCHES = 20  # Sorting within this many batches saves most padding and leaves the order random.

Item: TypeAlias = tuple[Example, Features | None]


class Batch(NamedTuple):
    """Some videos, with their features padded to the longest.

    There are no rows if the data set has no features, or if the model has ``needs_features = False``.

    Attributes:
        examples: Each video's text.
        features: ``(batch, rows, width)``.
        mask: ``(batch, rows)``, true at real rows.
        videos: The videos as inference methods take them: unpadded features and, for a folder of
            videos, the file's ``path`` and its frames. Empty for a data set of text alone.
    """

    examples: list[Example]
    features: Tensor
    mask: Tensor
    videos: list[Video]

    @classmethod
    def collate(cls, items: Sequence[Item], files: Mapping[str, Path] | None = None) -> Self:
        """Make a batch of `items`: examples, each with its features or None. `files` has video files, by id."""
        examples, features = [example for example, _ in items], [one for _, one in items if one is not None]
        paths = [(files or {}).get(example.id) for example in examples]
        if not features:
            videos = [Video(None, e.id, path, duration=e.duration) for e, path in zip(examples, paths, strict=True)]
            empty = torch.zeros(len(items), 0, 0), torch.zeros(len(items), 0, dtype=torch.bool)
            return cls(examples, *empty, videos if all(paths) else [])
        padded, mask = pad_rows([torch.from_numpy(one.rows) for one in features])
        # Each video is a view of the batch, so that a loader's worker sends its features only once.
        videos = [
            Video(partial(_unpadded, padded, index, *one[1:]), example.id, path, duration=one.duration)
            for index, (example, one, path) in enumerate(zip(examples, features, paths, strict=True))
        ]
        return cls(examples, padded, mask, videos)

    def to(self, device: torch.device, **options: Any) -> Self:
        """Return the batch with its tensors on `device`. `options` go to ``Tensor.to``."""
        return self._replace(features=self.features.to(device, **options), mask=self.mask.to(device, **options))


def _unpadded(batch: Tensor, index: int, times: NDArray[np.float64], duration: float, spec: FeatureSpec) -> Features:
    return Features(batch[index, : len(times)].numpy(), times, duration, spec)


@dataclass
class Examples(Dataset[Item]):
    """Yields each example with its features, which are read on demand. `keys` maps ids to the store's keys."""

    examples: Sequence[Example]
    store: FeatureStore | None
    keys: Mapping[str, str]

    def __len__(self) -> int:
        return len(self.examples)

    def __getitem__(self, index: int) -> Item:
        example = self.examples[index]
        features = self.store.read(self.keys[example.id], example.duration) if self.store else None
        return example, features


class LengthSampler(DistributedSampler[int]):
    """Orders a rank's share so that each run of `batch_size` has similar lengths.

    Every rank gets the same number of steps, and the order depends on the seed and the epoch
    alone. Being a ``DistributedSampler``, it is one that Lightning leaves in place.
    """

    def __init__(
        self, lengths: Sequence[float], batch_size: int, ranks: int, rank: int, shuffle: bool, seed: int
    ) -> None:
        super().__init__(lengths, ranks, rank, shuffle, seed)  # type: ignore[arg-type]
        self.lengths, self.batch_size = lengths, batch_size

    def __iter__(self) -> Iterator[int]:
        share, size = list(super().__iter__()), self.batch_size
        pool = size * POOL_BATCHES if self.shuffle else len(share)
        pools = (sorted(share[i : i + pool], key=self.lengths.__getitem__) for i in range(0, len(share), pool))
        ordered = [index for indices in pools for index in indices]
        whole = len(ordered) // size  # A short batch must stay last, or all after it would straddle two.
        generator = torch.Generator().manual_seed(self.seed + self.epoch)
        for batch in torch.randperm(whole, generator=generator).tolist() if self.shuffle else range(whole):
            yield from ordered[batch * size : (batch + 1) * size]
        yield from ordered[whole * size :]


class DataOptions(TypedDict, total=False):
    """The keywords that every data module passes on to `ParagraphDataModule`."""

    step: float | None
    extractor: str | None
    skip_missing: bool
    batch_size: int
    num_workers: int
    seed: int


class _Features(NamedTuple):
    store: FeatureStore
    stats_by_split: dict[str, FeatureStats]


class _Loaded(NamedTuple):
    """A data set's checked examples. The `features` of a folder of `videos` are not here: they wait for first use."""

    found: checks.Found
    videos: VideoFolder | None
    features: _Features | None
    repairs: dict[str, int]


class ParagraphDataModule(L.LightningDataModule, ABC):
    """The base class of data modules: videos and their text, in the splits ``train``, ``val`` and ``test``.

    A subclass implements `read_splits`. Nothing is read until it is needed. Then every file is
    checked at once, so that a bad one stops the run before training starts.

    Args:
        features: A feature folder, an HDF5 file, ``{id: (rows, width) array}``, or a list of these, which
            `join_streams` aligns in time. None for text alone.
        step: Seconds between rows, for files that do not record it. By default rows divide each video evenly.
        extractor: The name of the encoder behind the features, for files that do not record it.
        skip_missing: Leave out, with a warning, videos whose features are missing or unreadable.
        batch_size: The number of videos in a batch, over all processes together.
        num_workers: The number of worker processes of each data loader.
        seed: Seeds the validation split and the shuffling.
    """

    @known_options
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
        self.features = None if isinstance(features, str) and not features else features  # An empty flag.
        self.step, self.extractor = step, extractor and hub.portable_name(extractor)
        self.skip_missing, self.batch_size, self.num_workers, self.seed = (skip_missing, batch_size, num_workers, seed)
        self.annotations: Path | None = None
        self._replaced: Splits = {}
        self.serve()

    @abstractmethod
    def read_splits(self) -> Splits:
        """Read the annotations, and return a list of examples for each split that there is."""

    def open_videos(self) -> VideoFolder | None:
        """Return the folder of video files, if the data set has one in place of features."""
        return None

    def open_features(self, splits: Splits) -> FeatureStore | None:
        """Return the store that holds the features of the videos in `splits`, or None for text alone."""
        return None if self.features is None else open_store(self.features, self.step, self.extractor, self.annotations)

    @property
    def splits(self) -> Splits:
        """The examples of each split, checked and repaired. No video is in two of them."""
        return self._loaded.found.splits | self._replaced

    @cached_property
    def video_files(self) -> dict[str, Path]:
        """The file of each video, by id. It is empty unless the data module reads a folder of videos."""
        found, videos, *_ = self._loaded
        return {video: videos.files[key] for video, key in found.keys.items()} if videos else {}

    @property
    def skipped(self) -> list[str]:
        """The ids that `skip_missing` left out."""
        return self._loaded.found.skipped

    @property
    def repairs(self) -> dict[str, int]:
        """How many events were reversed, empty, overlong, negative or outside their video."""
        return self._loaded.repairs

    @property
    def feature_stats(self) -> FeatureStats:
        """The kind, lengths, mean and variance of the training features."""
        return next(iter(self._features.stats_by_split.values()))

    @property
    def feature_spec(self) -> FeatureSpec | None:
        """The features' width, extractor and step, or None for text alone."""
        return self.feature_stats.spec if self._loaded.found.keys else None

    def examples(self, split: str) -> list[Example]:
        """Return the examples of the split ``"train"``, ``"val"`` or ``"test"``, which must not be empty."""
        if not self.splits.get(split):
            raise DataError(f"This {type(self).__name__} has no {split} videos. Give it a {split} split.")
        return self.splits[split]

    def video(self, example: Example) -> Video:
        """Open an example's video, in the form that models and pipelines take."""
        if path := self.video_files.get(example.id):
            return Video(partial(self._read_features, example), example.id, path, duration=example.duration)
        return Video(self._read_features(example), example.id)

    def row_times(self, example: Example) -> NDArray[np.float64]:
        """Return the times of a training example's feature rows, spread evenly, without reading the rows."""
        rows = self.feature_stats.rows[self._loaded.found.keys[example.id]]
        return (np.arange(rows) + 0.5) * (example.duration or rows) / rows

    def with_splits(self, **splits: Sequence[Example]) -> Self:
        """Return a copy with some splits replaced, as in ``data.with_splits(train=data.examples("train")[:50])``.

        The examples must be of videos that this data module has.
        """
        require_known("with_splits", splits, checks.SPLITS)
        _ = self._loaded  # The copy shares it.
        other = copy.copy(self)
        other._replaced, other.trainer = self._replaced | {name: list(rows) for name, rows in splits.items()}, None
        other.serve()
        return other

    def fingerprint(self, features: bool = True) -> str:
        """Hash the content of the training and validation splits: their text, and their videos or features.

        Names, paths and dates play no part. Nor do the features extracted from video files, whose last digits
        depend on the hardware, so nothing is extracted.

        Args:
            features: Whether to count the encoder and the step with which video files would be extracted.
        """
        found, videos, *_ = self._loaded

        def content(example: Example) -> list[object]:
            candidates = [(c.text, c.start, c.end, c.score, c.heard) for c in example.candidates]
            timing = None if videos else example.duration  # A video file's own bytes give its duration.
            return [example.references, example.events, candidates, timing, found.fingerprints.get(example.id)]

        examples = [list(map(content, self.splits.get(name, []))) for name in ("train", "val")]
        return digest(examples, videos.encoder_fingerprint() if videos and features else None)

    def setup(self, stage: str | None = None) -> None:
        """Read and check the data, whatever the `stage`. The features of video files wait for their first use."""
        _ = self._loaded
        self.serve()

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
            for first in range(len(example.references) if self._serves_each_reference else 1)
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

    def _loader(self, examples: Sequence[Example], shuffle: bool = False) -> DataLoader[Batch]:
        ranks, rank = (self.trainer.world_size, self.trainer.global_rank) if self.trainer else (1, 0)
        size = max(round(self.batch_size / ranks), 1)
        if shuffle and size * ranks != self.batch_size:
            warn(f"A batch of {self.batch_size} does not divide among {ranks} processes. Using {size * ranks}.")
        keys = self._loaded.found.keys
        store, stats_by_split = self._features if self._serves_features and keys else (None, {})
        rows = {key: count for stats in stats_by_split.values() for key, count in stats.rows.items()}
        # A padded row costs about as much as a padded character: a fifth of a word.
        lengths = [rows.get(keys.get(e.id, ""), 0) + len(e.references[0]) for e in examples]
        sampler = LengthSampler(lengths, size, ranks, rank, shuffle, self.seed)
        sampler.set_epoch(self.trainer.current_epoch if self.trainer else 0)  # A resumed run's workers start early.
        return DataLoader(
            Examples(examples, store, keys),  # type: ignore[arg-type]
            batch_size=size,
            sampler=sampler,
            collate_fn=partial(Batch.collate, files=self.video_files),
            num_workers=self.num_workers,
            generator=torch.Generator().manual_seed(self.seed),  # Leave the global one to the model.
        )

    def _read_features(self, example: Example) -> Features:
        return self._features.store.read(self._loaded.found.keys[example.id], example.duration)

    @cached_property
    def _features(self) -> _Features:
        found, videos, features, _ = self._loaded
        if videos:
            store = videos.extract(list(found.keys.values()))
            stats = checks.measure_splits(found.splits, found.keys, partial(FeatureStats.of, store))
            if faults := [fault for one in stats.values() for fault in one.faults.values()]:
                raise DataError(faults[0])
            checks.check_stats(stats, store.location)
            return _Features(store, stats)
        if features is None:
            raise DataError(f"This {type(self).__name__} has text alone, and the model needs video. Give it features=.")
        return features

    @cached_property
    def _loaded(self) -> _Loaded:
        read = self.read_splits()
        splits = {name: read[name] for name in checks.SPLITS if read.get(name)}
        if not splits:
            raise DataError(f"This {type(self).__name__} has no videos. Check its annotation files.")
        checks.require_words(splits)
        videos, features = self.open_videos(), None
        if not videos and self.features is None:
            splits = checks.keep_apart_by_name(splits)
        if videos:
            found, _ = checks.find_videos(splits, videos, videos.measure, self.skip_missing)
        elif store := self.open_features(splits):
            found, stats = checks.find_videos(splits, store, partial(FeatureStats.of, store), self.skip_missing)
            checks.check_stats(stats, store.location)
            features = _Features(store, stats)
            untimed = any(e.events and not e.duration for examples in splits.values() for e in examples)
            if untimed and next(iter(stats.values())).spec.step is None:
                warn(f"{store.location}: the time between rows is not recorded, so 1 s is assumed. Or set step=.")
        else:
            found = checks.Found(splits, {}, {}, [])
        splits, repairs = checks.repair_times(found.splits)
        return _Loaded(found._replace(splits=splits), videos, features, repairs)
