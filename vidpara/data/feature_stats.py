"""Reading every video's features once before training: to find bad files, and to compute statistics."""

from collections import Counter
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict
from statistics import median
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vidpara.data.stores import FeatureStore
from vidpara.errors import DataError, ModelError, StorageError, first_few
from vidpara.progress import track
from vidpara.records import FeatureSpec
from vidpara.storage.atomic import write_json
from vidpara.storage.caching import cache_folder, digest
from vidpara.storage.features import doubt_about, require_nonzero
from vidpara.storage.saved_format import read_saved_json

OUTLIER_FACTOR = 10  # A video whose rows are this many times longer or shorter than the median's is reported.


class FeatureStats(NamedTuple):
    """Statistics of some videos' features. The dictionaries use the feature store's keys.

    Attributes:
        spec: The width, extractor and step that all the videos share.
        rows: Each video's number of rows.
        durations: Each video's length in seconds.
        mean: The mean of each feature over all rows.
        variance: The variance of each feature over all rows.
        faults: For each video that cannot be used, the reason.
        fingerprints: A hash of each video's rows.
        doubts: For each video whose features are readable but implausible, the reason.
    """

    spec: FeatureSpec
    rows: dict[str, int]
    durations: dict[str, float]
    mean: list[float]
    variance: list[float]
    faults: dict[str, str]
    fingerprints: dict[str, str]
    doubts: dict[str, str]

    @classmethod
    def of(cls, store: FeatureStore, durations: Mapping[str, float | None]) -> "FeatureStats":
        """Read some videos and compute their statistics. The result is cached until a file changes.

        Args:
            store: Where the features are.
            durations: The key of each video to read, with its annotated length in seconds or None.
        """
        version = digest([(store.version(key), duration) for key, duration in durations.items()])
        cached = cache_folder("statistics", f"{version}.json")
        with suppress(DataError, ModelError):  # There is no cache yet, or it is damaged.
            saved = read_saved_json(cached)
            return cls(**saved | {"spec": FeatureSpec(**saved["spec"])})
        stats = _measure(store, durations)
        if not stats.faults:
            with suppress(StorageError):  # Without a cache the next run only reads the files again.
                write_json(cached, stats._asdict() | {"spec": asdict(stats.spec)})
        return stats


class _VideoStats(NamedTuple):
    spec: FeatureSpec
    rows: int
    duration: float
    norm: float  # The root mean square of the rows' L2 norms.
    doubt: str | None
    fingerprint: str


def _measure(store: FeatureStore, durations: Mapping[str, float | None]) -> FeatureStats:
    def read(key: str) -> tuple[_VideoStats, NDArray[np.float64]] | DataError:
        try:
            rows, _, duration, spec = features = store.read(key, durations[key])
            require_nonzero(rows, store.location / key)
        except DataError as error:
            return error
        moments = np.stack([rows.sum(0, np.float64), np.square(rows, dtype=np.float64).sum(0)])
        norm = float(np.sqrt(moments[1].sum() / len(rows)))
        doubt = doubt_about(rows, store.extractor)
        return _VideoStats(spec, len(rows), duration, norm, doubt, store.fingerprint(key, features)), moments

    videos: dict[str, _VideoStats] = {}
    sums: dict[FeatureSpec, NDArray[np.float64]] = {}
    faults = {}
    readers = ThreadPoolExecutor(4)
    try:
        for key, result in zip(track(durations, "Checking features"), readers.map(read, durations), strict=True):
            if isinstance(result, DataError):
                faults[key] = str(result)
            else:
                videos[key], moments = result
                sums[videos[key].spec] = sums.get(videos[key].spec, 0) + moments
    finally:
        readers.shutdown(cancel_futures=True)
    if not videos:
        return FeatureStats(FeatureSpec(0), {}, {}, [], [], faults, {}, {})
    spec = _shared_spec(videos, store)
    rows, lengths = {key: v.rows for key, v in videos.items()}, {key: v.duration for key, v in videos.items()}
    mean, mean_square = sums[spec] / sum(rows.values())
    variance = (mean_square - mean**2).clip(0)
    fingerprints = {key: video.fingerprint for key, video in videos.items()}
    return FeatureStats(spec, rows, lengths, mean.tolist(), variance.tolist(), faults, fingerprints, _doubts(videos))


def _shared_spec(videos: Mapping[str, _VideoStats], store: FeatureStore) -> FeatureSpec:
    ((spec, count),) = Counter(video.spec for video in videos.values()).most_common(1)
    if not (odd := [key for key, video in videos.items() if video.spec != spec]):
        return spec
    first = videos[odd[0]]
    all_transposed = all(video.rows == first.rows > video.spec.width for video in videos.values())
    if first.spec.width != spec.width and (all_transposed or first.rows == spec.width):
        raise DataError(
            f"{store.location}: {'all' if all_transposed else 'some'} of the arrays look transposed "
            f"({odd[0]} has the shape {first.rows, first.spec.width}). Save them as (rows, width), with array.T."
        )
    raise DataError(
        f"{store.location}: {count:,} videos have {spec}, and {len(odd):,} do not ({first_few(odd)}; "
        f"the first has {first.spec}). Extract them all in the same way."
    )


def _doubts(videos: Mapping[str, _VideoStats]) -> dict[str, str]:
    usual = median(video.norm for video in videos.values())
    doubts = {}
    for key, video in videos.items():
        if video.doubt:
            doubts[key] = video.doubt
        elif not usual / OUTLIER_FACTOR <= video.norm <= usual * OUTLIER_FACTOR:
            doubts[key] = f"the rows have an L2 norm of about {video.norm:.3g}, where the others' is {usual:.3g}"
    return doubts
