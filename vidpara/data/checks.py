"""Reading a data set once before training: its features' statistics, the checks that it must pass, and repairs."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from statistics import median
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from vidpara.data.examples import Event, Example, Splits, has_words
from vidpara.data.stores import FeatureStore
from vidpara.data.video_folder import VideoFacts, VideoFolder
from vidpara.errors import DataError, StorageError, first_few, warn
from vidpara.progress import track
from vidpara.records import FeatureSpec
from vidpara.storage.atomic import write_json
from vidpara.storage.caching import cache_folder, digest
from vidpara.storage.features import doubt_about, require_nonzero
from vidpara.storage.text_files import read_json
from vidpara.text.ids import IdIndex, near_miss

OUTLIER_FACTOR = 10  # A video whose rows are this many times longer or shorter than the median's is reported.
SPLITS = ("train", "val", "test")
REPAIRED_SECONDS = 1.0  # The length given to an event that has none.
_ROUNDING = 1e-6  # Of a float32, with some to spare.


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
        with suppress(DataError):  # There is no cache yet, or it is damaged.
            saved = read_json(cached)
            return cls(**saved | {"spec": FeatureSpec(**saved["spec"])})
        stats = _read_stats(store, durations)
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


def _read_stats(store: FeatureStore, durations: Mapping[str, float | None]) -> FeatureStats:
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


Facts = TypeVar("Facts", FeatureStats, VideoFacts)
Measure: TypeAlias = Callable[[Mapping[str, float | None]], Facts]  # From each key, with its annotated duration.


class Found(NamedTuple):
    """The videos of a data set that can be used.

    Attributes:
        splits: Their examples, with durations.
        keys: The name that the folder or store has for each id.
        fingerprints: A hash of each id's video file or features.
        skipped: The ids that were left out as missing or unreadable.
    """

    splits: Splits
    keys: dict[str, str]
    fingerprints: dict[str, str]
    skipped: list[str]


def require_words(splits: Splits) -> None:
    """Refuse references that have no word to learn or to score against."""
    if wordless := [e.id for examples in splits.values() for e in examples if not any(map(has_words, e.references))]:
        raise DataError(f"The text of {first_few(wordless)} has no word in it. Describe these videos, or remove them.")


def find_videos(
    splits: Splits, source: FeatureStore | VideoFolder, measure: Measure[Facts], skip_missing: bool
) -> tuple[Found, dict[str, Facts]]:
    """Find and read each example's video file or features, and keep each video in one split.

    Args:
        splits: The examples of each split.
        source: Where their files or features are.
        measure: Reads some of them.
        skip_missing: Whether to leave out, with a warning, videos that are missing or unusable.

    Returns:
        The usable videos, and what was measured of each split.
    """
    where = source.location
    ids = list(dict.fromkeys(example.id for examples in splits.values() for example in examples))
    keys = {video: key for video in ids if (key := source.key(video))}
    missing = [video for video in ids if video not in keys]
    if missing and not (keys and skip_missing):
        raise _missing_error(where, missing, len(ids), sorted(set(source.names) - set(keys.values())))
    measured = measure_splits(splits, keys, measure)
    faults = {key: fault for facts in measured.values() for key, fault in facts.faults.items()}
    faulty = [video for video, key in keys.items() if key in faults]
    first_fault = f" The first: {faults[keys[faulty[0]]]}" if faulty else ""
    if faulty and not skip_missing:
        raise DataError(
            f"{where}: {len(faulty):,} of {len(ids):,} videos cannot be used ({first_few(faulty)}). "
            f"Replace them, or set skip_missing=True.{first_fault}"
        )
    keys = {video: key for video, key in keys.items() if key not in faults}
    usable = {name: [example for example in examples if example.id in keys] for name, examples in splits.items()}
    for name, examples in usable.items():
        if not examples:
            raise DataError(f"{where}: no {name} video is usable. Check the path.")
        if shared := [key for key, count in Counter(keys[example.id] for example in examples).items() if count > 1]:
            raise DataError(f"{where}: several ids lead to {first_few(shared)}. Give each video its own name.")
    if skipped := [video for video in ids if video not in keys]:
        counts = ", ".join(f"{len(splits[name]) - len(usable[name]):,} in {name}" for name in splits)
        warn(f"{where}: left out {len(skipped):,} unusable videos ({counts}): {first_few(skipped)}.{first_fault}")

    by_key = {key: fingerprint for facts in measured.values() for key, fingerprint in facts.fingerprints.items()}
    fingerprints = {video: by_key[key] for video, key in keys.items()}
    if len(train := usable.get("train", [])) > 1 and len({fingerprints[example.id] for example in train}) == 1:
        raise _identical_error(where, len(train))
    apart = _keep_apart(usable, fingerprints)
    if apart != usable:  # The statistics must not count the videos that left.
        measured = measure_splits(apart, keys, measure)
    timed = {name: [e._replace(duration=measured[name].durations[keys[e.id]]) for e in apart[name]] for name in apart}
    return Found(timed, keys, fingerprints, skipped), measured


def measure_splits(splits: Splits, keys: Mapping[str, str], measure: Measure[Facts]) -> dict[str, Facts]:
    """Call `measure` on the videos of each split that have `keys`."""
    return {name: measure({keys[e.id]: e.duration for e in splits[name] if e.id in keys}) for name in splits}


def check_stats(stats_by_split: Mapping[str, FeatureStats], where: Path) -> None:
    """Refuse features that differ in kind between the splits, or never vary. Warn of implausible ones."""
    if len(specs := {stats.spec for stats in stats_by_split.values()}) > 1:
        raise DataError(f"{where}: the splits differ ({' and '.join(map(str, specs))}). Extract them in the same way.")
    train = stats_by_split.get("train")
    if train and len(train.rows) > 1 and max(train.variance) ** 0.5 <= _ROUNDING * max(1, *map(abs, train.mean)):
        raise _identical_error(where, len(train.rows))
    if doubts := {key: doubt for stats in stats_by_split.values() for key, doubt in stats.doubts.items()}:
        count = sum(len(stats.rows) for stats in stats_by_split.values())
        warn(
            f"{where}: {len(doubts):,} of {count:,} videos have implausible features "
            f"({first_few(doubts)}). In the first, {next(iter(doubts.values()))}. Check how they were extracted."
        )


def keep_apart_by_name(splits: Splits) -> Splits:
    """Keep each video in one split, where there are only ids to go by. They match however they are spelled."""
    same_as: dict[str, str] = {}
    for examples in reversed(splits.values()):
        index = IdIndex(same_as)
        same_as |= {e.id: same_as.get(index.find(e.id) or e.id, e.id) for e in examples}
    return _keep_apart(splits, same_as)


def _keep_apart(splits: Splits, identities: Mapping[str, str]) -> Splits:
    """Keep each video only in the last split that has it, so that no model is scored on a video that it has seen."""
    apart: Splits = {}
    owners: dict[str, str] = {}
    for name, examples in reversed(splits.items()):
        apart[name] = [example for example in examples if identities[example.id] not in owners]
        if shared := {e.id: owners[identities[e.id]] for e in examples if identities[e.id] in owners}:
            others = " or ".join(sorted(set(shared.values()), key=SPLITS.index))
            if not apart[name]:
                raise DataError(
                    f"Every {name} video is also in {others} ({first_few(shared)}), which would inflate the scores. "
                    "Give each split its own videos, or leave one split out."
                )
            warn(f"Left {len(shared):,} videos out of {name}, since {others} has them too: {first_few(shared)}.")
        owners |= {identities[example.id]: name for example in apart[name]}
    return {name: apart[name] for name in splits}


def repair_times(splits: Splits) -> tuple[Splits, dict[str, int]]:
    """Bring every event inside its video with a positive length, and sort them. Return the count of each repair.

    Raises:
        DataError: If so many events lie outside their videos that the times must mean something else.
    """
    timed = [example for examples in splits.values() for example in examples if example.events]
    if len(cut := [example for example in timed if _is_cut_out(example)]) > len(timed) / 2:
        start, end = _extent(cut[0])
        raise DataError(
            f"{len(cut):,} of {len(timed):,} videos are clips that are cut already, so their times are another "
            f"video's ({cut[0].id} lasts {cut[0].duration:.3g} s, and is annotated from {start:g} to {end:g} s). "
            "Leave out the start and end columns, or count the times from each clip's start."
        )
    events = [(example, event) for example in timed for event in example.events]
    if len(beyond := [e for e, event in events if _is_beyond(event, e.duration)]) > max(len(events) / 4, 1):
        raise DataError(
            f"{len(beyond):,} of {len(events):,} events start after their video ends, or end long after it "
            f"({beyond[0].id} lasts {beyond[0].duration:.3g} s, and is annotated up to {_extent(beyond[0])[1]:g} s). "
            "Check that the times are in seconds from each file's start, even if it was cut from a longer video, "
            "and that step= is right for features."
        )
    counts: Counter[str] = Counter()
    repaired = {name: [_repair_events(example, counts) for example in examples] for name, examples in splits.items()}
    if counts := +counts:
        warn(f"Repaired the times of some events: {', '.join(f'{count:,} {kind}' for kind, count in counts.items())}.")
    return repaired, dict(counts)


def _extent(example: Example) -> tuple[float, float]:
    return min(event.start for event in example.events), max(event.end for event in example.events)


def _is_beyond(event: Event, duration: float | None) -> bool:
    start, end = sorted([event.start, event.end])
    return bool(duration and (start >= duration or end > 10 * duration))  # As milliseconds or frames do.


def _is_cut_out(example: Example) -> bool:
    """Tell whether the events run well past the video's end, and yet span just its length."""
    if not example.duration:
        return False
    (start, end), slack = _extent(example), max(1.0, 0.1 * example.duration)
    return end > example.duration + slack and abs(end - start - example.duration) <= slack


def _repair_events(example: Example, counts: Counter[str]) -> Example:
    duration = example.duration or float("inf")
    events = []
    for text, start, end in example.events:
        counts.update(
            {"reversed": start > end, "empty": start == end, "overlong": max(start, end) > duration},
            negative=min(start, end) < 0,
            outside=min(start, end) >= duration,
        )
        start, end = (min(max(time, 0.0), duration) for time in sorted([start, end]))
        if start == end:
            end = min(start + REPAIRED_SECONDS, duration)
            start = max(end - REPAIRED_SECONDS, 0.0)
        events.append(Event(text, start, end))
    return example._replace(events=tuple(sorted(events, key=lambda event: (event.start, event.end))))


def _missing_error(where: Path, missing: Sequence[str], total: int, unused: Sequence[str]) -> DataError:
    hint = f"; {nearly}" if (nearly := near_miss(missing, unused)) else ""
    if len(missing) == total:
        hint = hint or (f"; it has {first_few(unused)}" if unused else "")
        return DataError(
            f"{where}: none of the {total:,} videos is there ({first_few(missing)}){hint}. "
            "Check the path, or make the names match."
        )
    return DataError(
        f"{where}: {len(missing):,} of {total:,} videos are missing ({first_few(missing)}){hint}. "
        "Add them, or set skip_missing=True to go on without them."
    )


def _identical_error(where: Path, count: int) -> DataError:
    return DataError(
        f"{where}: all {count:,} training videos look identical, so no model can learn to tell them apart. "
        "Check how the videos or their features were made."
    )
