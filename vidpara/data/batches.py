"""Serving examples in batches of similar length."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import Dataset, DistributedSampler

from vidpara.data.examples import Example
from vidpara.data.stores import FeatureStore
from vidpara.records import Features, FeatureSpec
from vidpara.runtime import pad_rows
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
