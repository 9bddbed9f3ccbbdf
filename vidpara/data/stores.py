"""Feature stores: the layouts in which video features are distributed, read one video at a time."""

import hashlib
import math
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vidpara.errors import DataError, SettingError, reason
from vidpara.paths import (
    FEATURE_SUFFIXES,
    VIDEO_SUFFIXES,
    PathLike,
    files_under,
    found_instead,
    frames_instead_of_videos,
)
from vidpara.records import Features, FeatureSpec
from vidpara.storage.caching import digest, file_version
from vidpara.storage.features import from_array, read_features, require_nonzero
from vidpara.storage.text_files import read_lines
from vidpara.text.ids import IdIndex, youtube_id

HDF5_SUFFIXES = {".h5", ".hdf5"}
SONG_FOLDERS = ["resnet200", "i3d.rgb", "i3d.flow"]
DENSECAP_STEP = 0.5
YOUCOOK2_FILE = "0001/resnet_34_feat_mscoco.csv"  # The other numbered folders hold shifted copies, for augmentation.

Stream: TypeAlias = PathLike | Mapping[str, Any]  # A folder, an HDF5 file, or arrays by video id.
FeatureSource: TypeAlias = list[Stream] | Stream  # The list comes first, or a recipe's parser takes it for a path.


class FeatureStore(ABC):
    """Finds a video's features by its id. It holds no open file, so loader workers can share it.

    Args:
        location: The folder or file, for messages.
        files: The files that hold each video, by the store's own name for it (its key).

    Attributes:
        step: Seconds between rows, where the files do not say. With None, rows divide the video evenly.
        extractor: The encoder's name, where the files do not say.
    """

    def __init__(self, location: PathLike, files: Mapping[str, Sequence[Path]]) -> None:
        self.location, self._files, self._index = Path(location), files, IdIndex(files)
        self.step: float | None = None
        self.extractor: str | None = None

    @property
    def names(self) -> list[str]:
        """Every key, whether or not a video of the data set has it."""
        return list(self._files)

    def key(self, video_id: str) -> str | None:
        """Return the store's own name for a video, or None if it lacks any part of it."""
        key = self._index.find(video_id)
        return key if key and all(file.exists() for file in self._files[key]) else None

    def version(self, key: str) -> list[object]:
        """Describe everything that a video's features depend on, without reading them, for a cache key."""
        return [key, [file_version(file) for file in self._files[key]], self._step_of(key), self.extractor]

    def fingerprint(self, key: str, features: Features) -> str:
        """Hash the `features` that were read for a video, whatever the layout that they came in."""
        return digest(features.rows.shape, hashlib.sha256(features.rows.data).hexdigest())

    def read(self, key: str, duration: float | None = None) -> Features:
        """Read one video's features. Rows with no known spacing are spread over `duration` seconds."""
        features = self._read(key, self._step_of(key), duration)
        spec = features.spec
        if self.extractor and spec.extractor not in (None, self.extractor):
            raise DataError(f"{self.location / key}: {spec}, not from {self.extractor}. Remove extractor=.")
        step = self.step if self._step_of(key) != self.step else spec.step
        return features._replace(spec=replace(spec, extractor=spec.extractor or self.extractor, step=step))

    def _step_of(self, key: str) -> float | None:
        return self.step

    @abstractmethod
    def _read(self, key: str, step: float | None, duration: float | None) -> Features: ...


class ArrayStore(FeatureStore):
    """Arrays or tensors in memory, ``(rows, width)`` each, by video id."""

    def __init__(self, arrays: Mapping[Any, Any]) -> None:
        self._arrays = {str(video): array for video, array in arrays.items()}
        super().__init__("features", dict.fromkeys(self._arrays, ()))

    def version(self, key: str) -> list[object]:
        """Describe a video's features by their content, for a cache key."""
        rows = self._rows(key)
        return [key, rows.shape, hashlib.sha256(rows.tobytes()).hexdigest(), self.step, self.extractor]

    def _rows(self, key: str) -> np.ndarray:
        array = self._arrays[key]
        try:
            return np.asarray(array.detach().float().cpu() if hasattr(array, "detach") else array)
        except ValueError:
            raise DataError(f"features[{key!r}]: its rows differ in length. Give a (rows, width) array.") from None

    def _read(self, key: str, step: float | None, duration: float | None) -> Features:
        return from_array(self._rows(key), f"features[{key!r}]", step, duration)


class NumpyStore(FeatureStore):
    """One NumPy file a video, or several whose rows are concatenated."""

    def _read(self, key: str, step: float | None, duration: float | None) -> Features:
        parts = [read_features(file, step, duration) for file in self._files[key]]
        if len(parts) == 1:
            return parts[0]
        lengths = [len(part.rows) for part in parts]
        if max(lengths) - min(lengths) > 1:  # Optical flow is often one row short.
            raise DataError(f"{self._files[key][0]}: its parts have {lengths} rows. Download them again.")
        return from_array(np.hstack([part.rows[: min(lengths)] for part in parts]), key, step, duration)


class DensecapStore(NumpyStore):
    """Zhou et al.'s ``_resnet.npy`` and ``_bn.npy`` pairs.

    Args:
        location: The folder, for messages.
        files: Each video's pair of files.
        frame_tables: ``*_duration_frame.csv`` files, which give the rows' exact spacing. Each video is looked up
            in all of them, since ActivityNet's and YouCook2's are often unpacked into one folder.
    """

    def __init__(self, location: PathLike, files: Mapping[str, Sequence[Path]], frame_tables: Sequence[Path]) -> None:
        super().__init__(location, files)
        videos = {youtube_id(Path(key).name) for key in files}
        self._steps: dict[str, float] = {}
        for steps in sorted(map(_densecap_steps, frame_tables), key=lambda steps: len(videos & steps.keys())):
            self._steps |= steps  # A video that is in both data sets goes by the table that fits the folder better.

    def _step_of(self, key: str) -> float | None:
        return self.step or self._steps.get(youtube_id(Path(key).name))

    def _read(self, key: str, step: float | None, duration: float | None) -> Features:
        return super()._read(key, step or (None if duration else DENSECAP_STEP), duration)


class CsvStore(FeatureStore):
    """CSV files whose rows divide the video evenly: BMN's, which have a header, and YouCook2's, which have none."""

    def _read(self, key: str, step: float | None, duration: float | None) -> Features:
        (file,) = self._files[key]
        lines = read_lines(file, advise=False)
        first = lines[0].split(",")
        if lines[0].lstrip('"')[:1].isalpha() or first == list(map(str, range(len(first)))):  # A header.
            del lines[0]
        try:
            rows = np.loadtxt(lines, np.float32, delimiter=",", ndmin=2) if lines else np.zeros(0)
        except ValueError as error:
            raise DataError(f"{file}: not a table of features ({reason(error)}). Check the folder.") from None
        return from_array(rows, str(file), step, duration)


class Hdf5Store(FeatureStore):
    """HDF5 files with, for each video, a data set (TSP) or a group that holds one (C3D)."""

    def __init__(self, location: PathLike, files: Sequence[Path]) -> None:
        import h5py

        found: dict[str, Sequence[Path]] = {}
        for file in files:
            try:
                with h5py.File(file) as opened:
                    found |= dict.fromkeys(opened, (file,))
            except OSError as error:
                raise DataError(f"{file}: not a readable HDF5 file ({reason(error)}). Download it again.") from None
        super().__init__(location, found)

    def _read(self, key: str, step: float | None, duration: float | None) -> Features:
        import h5py

        (file,) = self._files[key]
        try:
            with h5py.File(file) as opened:
                node = opened[key]
                if isinstance(node, h5py.Group):
                    if len(node) != 1 and "features" not in node:
                        raise DataError(f"{file}: {key} holds {list(node)}. Name the one to use 'features'.")
                    node = node["features" if "features" in node else next(iter(node))]
                return from_array(node[()], f"{file}, {key}", step, duration)
        except (OSError, KeyError) as error:
            raise DataError(f"{file}: {key} cannot be read ({reason(error)}). Download it again.") from None


class StreamStore(FeatureStore):
    """Several stores, such as appearance and motion, whose features `join_streams` joins for each video."""

    def __init__(self, streams: Sequence[FeatureStore]) -> None:
        super().__init__(" + ".join(str(stream.location) for stream in streams), {})
        self._streams = streams
        self._keys: dict[str, list[str]] = {}

    @property
    def names(self) -> list[str]:
        """The first stream's keys that the others have too."""
        return [name for name in self._streams[0].names if self.key(name)]

    def key(self, video_id: str) -> str | None:
        """Return the first stream's name for a video, or None if any stream lacks it."""
        keys = [key for stream in self._streams if (key := stream.key(video_id))]
        if len(keys) < len(self._streams):
            return None
        self._keys[keys[0]] = keys
        return keys[0]

    def version(self, key: str) -> list[object]:
        """Describe everything that a video's features depend on, in every stream."""
        return [self.extractor, *(stream.version(own) for stream, own in self._parts(key))]

    def _read(self, key: str, step: float | None, duration: float | None) -> Features:
        parts = [stream.read(own, duration) for stream, own in self._parts(key)]
        for part, (stream, own) in zip(parts, self._parts(key), strict=True):
            require_nonzero(part.rows, stream.location / own)
        return join_streams(parts, name=key)

    def _parts(self, key: str) -> Iterator[tuple[FeatureStore, str]]:
        return zip(self._streams, self._keys[key], strict=True)


def join_streams(streams: Sequence[Features | PathLike | ArrayLike], *, name: str = "The video") -> Features:
    """Join one video's feature streams side by side, as ``features=[rgb, flow]`` does for a data set.

    The result has the first stream's rows and times. Each row gets the mean of another stream's rows that are
    nearer to it than to its neighbours or, if there are none, that stream's nearest row. A stream that
    records no times is spread evenly over the video.

    Args:
        streams: Feature files or ``(rows, width)`` arrays, in the order that the model was trained with.
        name: What messages call the video.

    Returns:
        Features that any model or pipeline takes in place of a video.

    Examples:
        >>> join_streams([[[1.0], [2.0]], [[10.0], [20.0], [30.0], [40.0]]]).rows.tolist()
        [[1.0, 15.0], [2.0, 35.0]]
    """
    parts = [_as_features(stream, name) for stream in streams]
    timed = [part for part in parts if part.spec.step]
    duration = (timed or parts)[0].duration
    for part in timed:
        if abs(part.duration - duration) > max(0.1 * duration, 2 * max(one.spec.step or 0 for one in timed)):
            raise DataError(
                f"{name}: its streams last {duration:g} s and {part.duration:g} s. Check that they are of one video."
            )
    times, *other_times = (part.times * (1 if part.spec.step else duration / part.duration) for part in parts)
    columns = [_resample(part.rows, own, times) for part, own in zip(parts[1:], other_times, strict=True)]
    rows = np.hstack([parts[0].rows, *columns])
    names = [part.spec.extractor for part in parts]  # Kept in order, so that a model refuses swapped streams.
    extractor = " + ".join(one or "unknown" for one in names) if any(names) else None
    return Features(rows, times, duration, FeatureSpec(rows.shape[1], extractor, parts[0].spec.step))


def open_store(
    source: FeatureSource, step: float | None = None, extractor: str | None = None, beside: Path | None = None
) -> FeatureStore:
    """Open features in any of the layouts that ``docs/datasets.md`` lists.

    Args:
        source: A folder, an HDF5 file, ``{id: (rows, width) array}``, or a list of these to join.
        step: Seconds between rows (of the first stream), for files that do not record it.
        extractor: The encoder's name, for files that do not record it.
        beside: Another folder in which to look for densecap's ``*_duration_frame.csv``.
    """
    store: FeatureStore
    if isinstance(source, Mapping):
        store = ArrayStore(source)
    elif isinstance(source, str | os.PathLike):
        store = _recognise(Path(source).expanduser(), beside)
    elif not isinstance(source, list | tuple) or not source:
        raise SettingError(
            f"features cannot be this {type(source).__name__}. Give a folder, an HDF5 file, "
            "a dict of arrays by video id, or a list of one or more of these."
        )
    elif len(source) == 1:
        store = open_store(source[0], beside=beside)
    else:
        store = StreamStore([open_store(one, None if n else step, beside=beside) for n, one in enumerate(source)])
    store.step, store.extractor = step, extractor
    return store


def _as_features(stream: Features | PathLike | ArrayLike, name: str) -> Features:
    if isinstance(stream, Features):
        return stream
    return read_features(stream) if isinstance(stream, str | os.PathLike) else from_array(stream, name)


def _resample(rows: NDArray[np.float32], times: NDArray[np.float64], onto: NDArray[np.float64]) -> NDArray[np.float32]:
    def nearest(among: NDArray[np.float64], of: NDArray[np.float64]) -> NDArray[np.intp]:
        return np.searchsorted((among[1:] + among[:-1]) / 2, of)

    resampled = rows[nearest(times, onto)]
    filled, starts, counts = np.unique(nearest(onto, times), return_index=True, return_counts=True)
    resampled[filled] = np.add.reduceat(rows, starts) / counts[:, None]
    return resampled


def _recognise(path: Path, beside: Path | None) -> FeatureStore:
    if path.is_file() and path.suffix.lower() in HDF5_SUFFIXES:
        return Hdf5Store(path, [path])
    if not path.is_dir():
        raise DataError(f"{path}: neither a folder nor an HDF5 file. Check the path of the features.")
    if len(parts := [path / name for name in SONG_FOLDERS if (path / name).is_dir()]) > 1:
        names = {file.name for part in parts for file in files_under(part, {".npy"})}
        return NumpyStore(path, {name: [part / name for part in parts] for name in names})
    arrays = _by_relative_name(path, FEATURE_SUFFIXES)
    if stems := [name.removesuffix("_resnet.npy") for name in arrays if name.endswith("_resnet.npy")]:
        pairs = {stem: [path / f"{stem}_{part}.npy" for part in ("resnet", "bn")] for stem in stems}
        tables = [table for folder in (path, beside) if folder for table in sorted(folder.glob("*duration_frame.csv"))]
        return DensecapStore(path, pairs, tables)
    if len(hdf5 := files_under(path, HDF5_SUFFIXES)) > len(arrays):
        return Hdf5Store(path, hdf5)
    if arrays:
        return NumpyStore(path, arrays)
    csv_files = _by_relative_name(path, {".csv"})
    if youcook2 := {name: files for name, files in csv_files.items() if name.endswith(f"/{YOUCOOK2_FILE}")}:
        return CsvStore(path, {name.removesuffix(f"/{YOUCOOK2_FILE}"): files for name, files in youcook2.items()})
    videos = {file.stem for file in files_under(path, VIDEO_SUFFIXES)}
    if videos and videos.isdisjoint(Path(name).stem for name in csv_files):
        raise DataError(f"{path}: it holds videos, not features. Give it as videos=, or run 'vidpara extract' on it.")
    if frames := frames_instead_of_videos(path):
        raise DataError(frames)
    if csv_files:
        return CsvStore(path, {name[: -len(".csv")]: files for name, files in csv_files.items()})
    raise DataError(
        f"{path}: there are no .npy, .npz, HDF5 or CSV features in it{found_instead(path)}. Check the path."
    )


def _by_relative_name(folder: Path, suffixes: frozenset[str] | set[str]) -> dict[str, list[Path]]:
    return {file.relative_to(folder).as_posix(): [file] for file in files_under(folder, suffixes)}


def _densecap_steps(table: Path) -> dict[str, float]:
    """Return each video's seconds per row: a whole number of frames, rounded differently for the two data sets."""
    is_youcook2 = table.name.startswith(("yc2", "youcook"))
    steps = {} if is_youcook2 else {"_0CqozZun3U": DENSECAP_STEP}  # The one video that ActivityNet's table omits.
    for line in read_lines(table, advise=False):
        try:
            video, seconds, count = line.split(",")
            duration, frames = float(seconds), float(count)
            if is_youcook2:
                stride = math.ceil(DENSECAP_STEP * frames / duration)
            else:
                stride = math.floor(DENSECAP_STEP * frames / max(math.floor(duration), 1))
            steps[video.strip()] = duration * max(stride, 1) / frames
        except (ValueError, ZeroDivisionError):
            raise DataError(f"{table}: the line {line[:60]!r} is not 'id,seconds,frames'. Download it again.") from None
    return steps
