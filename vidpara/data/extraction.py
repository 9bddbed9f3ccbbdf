"""A folder of video files as a data set's source: finding and measuring them, and extracting their features."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from vidpara.data.checks import what_was_found
from vidpara.data.examples import Splits
from vidpara.data.stores import NumpyStore
from vidpara.errors import DataError, StorageError, VideoError, first_few, warn
from vidpara.paths import VIDEO_SUFFIXES, PathLike, no_videos_message
from vidpara.progress import track
from vidpara.runtime import Runtime, rank_and_world_size
from vidpara.storage import hub
from vidpara.storage.atomic import write_json
from vidpara.storage.caching import cache_folder, digest, file_stamp
from vidpara.storage.features import write_features
from vidpara.storage.inputs import files_under
from vidpara.storage.text_files import read_json
from vidpara.text.ids import IdIndex
from vidpara.video.source import measure_duration

T = TypeVar("T")


def attach_videos(
    splits: Splits, folder: PathLike, skip_missing: bool, cache: PathLike | None
) -> tuple[Splits, dict[str, Path], list[str]]:
    """Find each example's video file, and measure its duration. No model is loaded.

    Returns:
        The usable examples with their durations, the file of each id, and the ids that were left out.
    """
    folder = Path(folder).expanduser()
    videos = _videos_in(folder)
    index = IdIndex(videos)
    ids = list(dict.fromkeys(example.id for examples in splits.values() for example in examples))
    files = {video: videos[name] for video in ids if (name := index.find(video))}
    missing, used = [video for video in ids if video not in files], set(files.values())
    unused = [name for name, file in videos.items() if file not in used]
    if not files:
        raise DataError(
            f"{folder}: none of the {len(ids):,} videos is there ({first_few(ids)})"
            f"{what_was_found(ids, unused)}. Check the path, or make the names match."
        )
    durations = {}
    for video in track(from_own_share(list(files)), "Checking videos"):
        try:
            durations[video] = _duration(files[video], Path(cache or cache_folder(), "durations"))
        except VideoError as error:
            warn(str(error))
    skipped = [video for video in ids if video not in durations]
    if skipped and not skip_missing:
        raise DataError(
            f"{folder}: {len(skipped):,} of {len(ids):,} videos are missing or unreadable "
            f"({first_few(skipped)}){what_was_found(missing, unused) if missing else ''}. "
            "Add them, or set skip_missing=True to go on without them."
        )
    usable = {}
    for name, examples in splits.items():
        usable[name] = [e._replace(duration=durations[e.id]) for e in examples if e.id in durations]
        if not usable[name]:
            raise DataError(f"{folder}: no {name} video is usable. Check the path.")
        if shared := [file.name for file, count in Counter(files[e.id] for e in usable[name]).items() if count > 1]:
            raise DataError(f"{folder}: several ids lead to {first_few(shared)}. Give each video its own name.")
    if skipped:
        counts = ", ".join(f"{len(splits[name]) - len(usable[name]):,} in {name}" for name in splits)
        warn(f"{folder}: left out {len(skipped):,} unusable videos ({counts}): {first_few(skipped)}.")
    return usable, {video: files[video] for video in durations}, skipped


def extract_store(
    folder: PathLike, ids: Sequence[str], extractor_name: str | None, step: float | None, cache: PathLike | None
) -> tuple[NumpyStore, list[VideoError]]:
    """Extract the videos that are not cached yet. Return the store, and the errors of those that are unreadable."""
    from vidpara.backbones.image_encoder import SIGLIP, FeatureExtractor

    folder = Path(folder).expanduser()
    videos = _videos_in(folder)
    extractor = FeatureExtractor(extractor_name or SIGLIP, step or 1.0, Runtime.of_this_rank())
    root = hub.cache_subfolder(
        cache or cache_folder("features"), extractor.fingerprint(), extractor.name, extractor.step
    )
    index = IdIndex(videos)
    names = sorted({name for video_id in ids if (name := index.find(video_id))})
    files = {name: [root / f"{digest(file_stamp(videos[name]))}.npz"] for name in names}
    errors = []
    for name in track(from_own_share(names), "Extracting features"):
        try:
            if not files[name][0].exists():
                write_features(files[name][0], extractor(videos[name]))
        except VideoError as error:
            errors.append(error)
    store = NumpyStore(folder, files)
    store.sources = dict(videos)
    return store, errors


def from_own_share(items: list[T]) -> list[T]:
    """Rotate a list so that each rank starts at its own place. Ranks that fill one cache then share the work."""
    rank, world_size = rank_and_world_size()
    start = len(items) * rank // world_size
    return items[start:] + items[:start]


def _videos_in(folder: Path) -> Mapping[str, Path]:
    videos = {file.relative_to(folder).as_posix(): file for file in files_under(folder, VIDEO_SUFFIXES)}
    if not videos:
        raise DataError(no_videos_message(folder))
    return videos


def _duration(video: Path, cache: Path) -> float:
    cached = cache / f"{file_stamp(video)}.json"
    with suppress(DataError):
        return read_json(cached)
    duration = measure_duration(video)
    with suppress(StorageError):  # Without a cache, the next run only measures it again.
        write_json(cached, duration)
    return duration
