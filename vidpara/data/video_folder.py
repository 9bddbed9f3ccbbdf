"""A folder of video files as a data set's source: finding and measuring them, and extracting their features."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from vidpara.backbones.image_encoder import SIGLIP, FeatureExtractor
from vidpara.data.stores import NumpyStore
from vidpara.errors import DataError, StorageError, VideoError, reason
from vidpara.paths import VIDEO_SUFFIXES, PathLike, files_under, no_videos_message
from vidpara.progress import track
from vidpara.runtime import Runtime, rank_and_world_size
from vidpara.storage import hub
from vidpara.storage.atomic import write_json
from vidpara.storage.caching import cache_folder, digest, file_fingerprint
from vidpara.storage.features import write_features
from vidpara.storage.text_files import read_json
from vidpara.text.ids import IdIndex
from vidpara.video.source import measure_duration


class VideoFacts(NamedTuple):
    """By file name: each readable video's length and a hash of its bytes, and why each other one is unreadable."""

    durations: dict[str, float]
    fingerprints: dict[str, str]
    faults: dict[str, str]


class VideoFolder:
    """Finds a video's file by its id. What is computed from a file is cached under a hash of its bytes.

    Args:
        location: The folder, which is searched at any depth.
        extractor: The image encoder that makes the features. By default, SigLIP.
        step: Seconds between feature rows. By default, 1.
        cache: The folder for features and durations, in place of vidpara's cache folder.

    Attributes:
        files: Each video file, by its name in the folder (its key).
    """

    def __init__(self, location: PathLike, extractor: str | None, step: float | None, cache: PathLike | None) -> None:
        self.location, self.cache = Path(location).expanduser(), cache and Path(cache).expanduser()
        self.extractor, self.step = extractor or SIGLIP, step or 1.0
        found = files_under(self.location, VIDEO_SUFFIXES)
        self.files = {file.relative_to(self.location).as_posix(): file for file in found}
        if not self.files:
            raise DataError(no_videos_message(self.location))
        self.names, self._index = list(self.files), IdIndex(self.files)

    def key(self, video_id: str) -> str | None:
        """Return the name of a video's file, or None if the folder has none."""
        return self._index.find(video_id)

    def measure(self, keys: Iterable[str]) -> VideoFacts:
        """Check that these videos can be read, and measure them. No model is loaded."""
        facts = VideoFacts({}, {}, {})
        for key in track(_from_own_share(list(keys)), "Checking videos"):
            try:
                fingerprint = file_fingerprint(self.files[key])
                facts.durations[key], facts.fingerprints[key] = self._duration(key, fingerprint), fingerprint
            except OSError as error:
                facts.faults[key] = f"{self.files[key]}: {reason(error).lower()}."
            except VideoError as error:
                facts.faults[key] = str(error)
        return facts

    def extract(self, keys: Sequence[str]) -> NumpyStore:
        """Return a store of these videos' features, first extracting those that are not cached."""
        extractor = FeatureExtractor(self.extractor, self.step, Runtime.of_this_rank())
        folder = Path(self.cache or cache_folder("features"), extractor.fingerprint())
        cached = {key: folder / f"{file_fingerprint(self.files[key])}.npz" for key in keys}
        for key in track(_from_own_share(sorted(cached)), "Extracting features"):
            if not cached[key].exists():
                write_features(cached[key], extractor(self.files[key]))
        return NumpyStore(self.location, {key: [file] for key, file in cached.items()})

    def encoder_fingerprint(self) -> str:
        """Hash the encoder and the step. The precision is left out, since it follows the hardware."""
        return digest(hub.fingerprint(self.extractor), float(self.step))

    def _duration(self, key: str, fingerprint: str) -> float:
        cached = Path(self.cache or cache_folder(), "durations", f"{fingerprint}.json")
        with suppress(DataError):  # There is no cache yet, or it is damaged.
            return read_json(cached)
        duration = measure_duration(self.files[key])
        with suppress(StorageError):  # Without a cache, the next run only measures it again.
            write_json(cached, duration)
        return duration


def _from_own_share(keys: list[str]) -> list[str]:
    """Rotate a list so that each rank starts at its own place. Ranks that fill one cache then share the work."""
    rank, world_size = rank_and_world_size()
    start = len(keys) * rank // world_size
    return keys[start:] + keys[:start]
