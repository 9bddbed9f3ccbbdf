"""Feature files, and the checks that features can describe a video at all."""

import json
import zipfile
import zlib
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vidpara.errors import DataError, reason, warn
from vidpara.paths import PathLike
from vidpara.records import Features, FeatureSpec
from vidpara.storage import hub
from vidpara.storage.atomic import atomic_file
from vidpara.storage.migrations import moved_model
from vidpara.storage.saved_format import FORMAT_VERSION, check_version

MAX_VALUE = 1e12  # Sums of such values' squares still fit in a float32.
NORM_TOLERANCE = 1.5  # A factor. Averaging a few unit-length rows shortens them by less than this.
MIN_SIMILARITY = 0.15  # The cosine of consecutive rows is far above this for real frames, and near 0 for noise.
MIN_WIDTH = 256  # In fewer dimensions, random rows are often that similar by chance.


def write_features(path: PathLike, features: Features) -> None:
    """Write ``features``, ``times`` and a JSON ``description``, in half precision if that loses nothing."""
    with np.errstate(over="ignore"):
        half = features.rows.astype(np.float16)
    description = {"format_version": FORMAT_VERSION, "duration": features.duration, **asdict(features.spec)}
    with atomic_file(path) as file:
        rows = half if np.array_equal(half, features.rows) else features.rows
        np.savez(file, features=rows, times=features.times, description=json.dumps(description))


def read_features(path: PathLike, step: float | None = None, duration: float | None = None) -> Features:
    """Read a ``.npy`` or ``.npz`` file. If it records no times, its rows are timed as by `from_array`."""
    arrays = read_arrays(path)
    if "features" not in arrays and len(arrays) != 1:
        raise DataError(f"{path}: holds the arrays {sorted(arrays)}. Name the one to use 'features'.")
    features = from_array(arrays.get("features", next(iter(arrays.values()))), str(path), step, duration)
    if "description" not in arrays:
        return features
    try:
        saved = json.loads(str(arrays["description"]))
        check_version(saved["format_version"], path)
        folder = moved_model(saved["extractor"] or "", Path(path))
        extractor = hub.portable_name(folder) if folder else saved["extractor"]
        spec = replace(features.spec, extractor=extractor, step=saved["step"])
        return Features(features.rows, arrays["times"].reshape(len(features.rows)), float(saved["duration"]), spec)
    except (ValueError, KeyError, TypeError) as error:
        raise DataError(f"{path}: its description is damaged ({reason(error)}). Extract it again.") from None


def read_arrays(path: PathLike) -> dict[str, Any]:
    """Read every array of a NumPy file, without unpickling. The array of a ``.npy`` is named ``features``."""
    try:
        with Path(path).open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            return {"features": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except OSError as error:
        raise DataError(f"{path}: {reason(error).lower()}. Check the path.") from None
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error):
        raise DataError(f"{path}: empty, cut off, pickled or not a NumPy file. Save the array again.") from None


def from_array(array: ArrayLike, name: str, step: float | None = None, duration: float | None = None) -> Features:
    """Check an array of features and give each row a time.

    Args:
        array: ``(rows, width)`` numbers.
        name: What messages call the array.
        step: Seconds between rows. By default they are spread evenly over `duration`, or else a second apart.
        duration: The video's length in seconds. By default it ends with the last row.
    """
    rows = np.asarray(array)
    if rows.ndim != 2 or rows.size == 0 or rows.dtype.kind not in "fiub":
        cause = f"an array of shape {rows.shape} and type {rows.dtype}"
        if rows.ndim == 4 and 3 in (rows.shape[1], rows.shape[3]):
            raise DataError(f"{name}: {cause}, which looks like frames. Give a video file, or (rows, width) features.")
        raise DataError(f"{name}: {cause}. Give (rows, width) numbers.")
    extremes = float(rows.min()), float(rows.max())
    if not np.isfinite(extremes).all():
        raise DataError(f"{name}: the features hold NaN or infinity. Extract them again.")
    if (largest := max(map(abs, extremes))) > MAX_VALUE:
        raise DataError(
            f"{name}: the features reach {largest:.2g}, which overflows a model. Scale them down to about 1."
        )
    rows = np.ascontiguousarray(rows, np.float32)
    spacing = step or (duration / len(rows) if duration else 1.0)
    duration = duration or spacing * len(rows)
    times = np.minimum((np.arange(len(rows)) + 0.5) * spacing, duration)
    return Features(rows, times, duration, FeatureSpec(rows.shape[1], None, step))


def check_features(features: Features, name: object, needed: FeatureSpec | None = None) -> None:
    """Refuse features that a model cannot use, and warn of those that it would describe badly.

    Args:
        features: One video's features.
        name: What messages call them, usually the file.
        needed: What the model was trained on. With None, only zeros are refused.

    Raises:
        DataError: If the features are all zeros, transposed, of another width or from another extractor.
    """
    rows, given = features.rows, features.spec
    if needed and given.width != needed.width == len(rows):
        raise DataError(
            f"{name}: an array of shape {rows.shape}, which looks transposed: the model needs (rows, {needed.width}). "
            "Save array.T instead."
        )
    if needed and not needed.accepts(given):
        raise DataError(f"{name}: {given}, but the model needs {needed}. Extract those instead.")
    require_nonzero(rows, name)
    if needed and needed.step and given.step and not 0.8 < given.step / needed.step < 1.25:
        warn(f"{name}: {given}, but the model was trained on {needed}. It may describe them less well.")
    if needed and not given.extractor and (doubt := doubt_about(rows, needed.extractor)):
        warn(f"{name}: {doubt}, so the captions may be unrelated to the video. Extract it with 'vidpara extract'.")


def require_nonzero(rows: NDArray[np.float32], name: object) -> None:
    """Refuse an array of zeros, which is what a failed extraction leaves behind."""
    if not rows.any():
        raise DataError(f"{name}: the features are all zeros, so they describe no video. Extract them again.")


def doubt_about(rows: NDArray[np.float32], extractor: str | None) -> str | None:
    """Say why ``(rows, width)`` features do not look like the output of `extractor`, or return None if they do.

    Only a Hugging Face name or a folder is an encoder that vidpara extracts with. Any other name is just a label,
    as is that of joined streams.
    """
    if not extractor or " + " in extractor or not {"/", "#"} & set(extractor):
        return None
    norms = np.linalg.norm(rows.astype(np.float64), axis=1)
    if not 1 / NORM_TOLERANCE < (norm := float(np.median(norms))) < NORM_TOLERANCE:
        return f"the rows have an L2 norm of about {norm:.3g}, where vidpara's features from {extractor} have 1"
    if len(rows) > 1 and rows.shape[1] >= MIN_WIDTH:
        similarities = (rows[1:] * rows[:-1]).sum(1) / np.maximum(norms[1:] * norms[:-1], 1e-12)
        if similarities.mean() < MIN_SIMILARITY:
            return f"consecutive rows are as unrelated as random noise, unlike features from {extractor}"
    return None
