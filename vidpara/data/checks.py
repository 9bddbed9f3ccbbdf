"""The checks that a data set must pass before training starts."""

from collections import Counter
from collections.abc import Mapping, Sequence

from vidpara.data.examples import Example, Splits
from vidpara.data.feature_stats import FeatureStats
from vidpara.data.stores import FeatureStore
from vidpara.errors import DataError, first_few, warn
from vidpara.text.ids import near_miss, without_suffix


def check_apart(splits: Splits) -> None:
    """Warn if splits share videos, so that a model would be selected or scored on videos that it has seen."""
    ids = {name: {without_suffix(example.id) for example in examples} for name, examples in splits.items()}
    for first, second in [("train", "val"), ("train", "test"), ("val", "test")]:
        if both := sorted(ids.get(first, set()) & ids.get(second, set())):
            warn(
                f"{len(both):,} videos are in both {first} and {second} ({first_few(both)}), which inflates the scores."
            )


def attach_features(
    splits: Splits, store: FeatureStore, skip_missing: bool
) -> tuple[Splits, dict[str, str], dict[str, FeatureStats], list[str]]:
    """Find and check each video's features.

    Args:
        splits: The examples of each split.
        store: Where their features are.
        skip_missing: Whether to leave out, with a warning, videos whose features are missing or unusable.

    Returns:
        The usable examples, the store's key for each id, each split's statistics, and the ids that were left out.
    """
    ids = list(dict.fromkeys(example.id for examples in splits.values() for example in examples))
    keys = {video: key for video in ids if (key := store.key(video))}
    missing = [video for video in ids if video not in keys]
    unused = sorted(set(store.names) - set(keys.values()))
    if not keys:
        raise DataError(
            f"{store.location}: none of the {len(ids):,} videos is there ({first_few(ids)})"
            f"{what_was_found(ids, unused)}. Check the path, or make the names match."
        )
    if missing and not skip_missing:
        raise DataError(
            f"{store.location}: {len(missing):,} of {len(ids):,} videos are missing or unreadable "
            f"({first_few(missing)}){_near_miss_clause(missing, unused)}. "
            "Add them, or set skip_missing=True to go on without them."
        )
    stats_by_split = {
        name: FeatureStats.of(store, {keys[example.id]: example.duration for example in examples if example.id in keys})
        for name, examples in splits.items()
    }
    faults = {key: fault for stats in stats_by_split.values() for key, fault in stats.faults.items()}
    faulty = [video for video, key in keys.items() if key in faults]
    if faulty and not skip_missing:
        raise DataError(
            f"{store.location}: {len(faulty):,} of {len(ids):,} videos have bad features ({first_few(faulty)}); "
            f"extract them again, or set skip_missing=True. The first: {faults[keys[faulty[0]]]}"
        )
    usable = {name: _usable(name, examples, keys, stats_by_split[name], store) for name, examples in splits.items()}
    if len(specs := {stats.spec for stats in stats_by_split.values()}) > 1:
        raise DataError(
            f"{store.location}: the splits differ ({' and '.join(map(str, specs))}). Extract them in the same way."
        )
    if skipped := missing + faulty:
        counts = ", ".join(f"{len(splits[name]) - len(usable[name]):,} in {name}" for name in splits)
        warn(f"{store.location}: left out {len(skipped):,} unusable videos ({counts}): {first_few(skipped)}.")
    if doubts := {key: doubt for stats in stats_by_split.values() for key, doubt in stats.doubts.items()}:
        warn(
            f"{store.location}: {len(doubts):,} of {len(ids):,} videos have implausible features "
            f"({first_few(doubts)}). In the first, {next(iter(doubts.values()))}. Check how they were extracted."
        )
    return usable, keys, stats_by_split, skipped


def what_was_found(missing: Sequence[str], found: Sequence[str]) -> str:
    """Return a clause for a message about `missing` ids: a name that nearly matches, or else the first names."""
    return _near_miss_clause(missing, found) or (f"; it has {first_few(found)}" if found else "")


def _near_miss_clause(missing: Sequence[str], found: Sequence[str]) -> str:
    return f"; {nearly}" if (nearly := near_miss(missing, found)) else ""


def _usable(
    name: str, examples: list[Example], keys: Mapping[str, str], stats: FeatureStats, store: FeatureStore
) -> list[Example]:
    usable = [example for example in examples if keys.get(example.id) in stats.rows]
    if not usable:
        raise DataError(f"{store.location}: no {name} video has usable features. Check the path.")
    if shared := [key for key, count in Counter(keys[example.id] for example in usable).items() if count > 1]:
        raise DataError(f"{store.location}: several ids lead to {first_few(shared)}. Give each video its own name.")
    if stats.spec.step is None and any(example.events and not example.duration for example in usable):
        warn(f"{store.location}: the time between rows is not recorded, so 1 s is assumed. Set step= otherwise.")
    return [example._replace(duration=stats.durations[keys[example.id]]) for example in usable]


def report_repairs(repairs: Counter[str], splits: Splits) -> None:
    """Warn of the event times that were repaired, or refuse the data set if many events lie outside their videos."""
    events = sum(len(example.events) for examples in splits.values() for example in examples)
    if repairs["outside"] > max(events / 4, 1):
        raise DataError(
            f"{repairs['outside']:,} of {events:,} events start after their video ends. "
            "Check that the times are in seconds, and that step= is right."
        )
    if repairs:
        warn(f"Repaired the times of some events: {', '.join(f'{count:,} {kind}' for kind, count in repairs.items())}.")
