"""Reading split lists."""

from pathlib import Path

from vidpara.errors import DataError
from vidpara.paths import PathLike
from vidpara.readers.fields import find_field
from vidpara.storage.features import read_arrays
from vidpara.storage.text_files import parse_json, read_lines, read_text


def read_ids(path: PathLike) -> list[str]:
    """Read video ids from a ``.npy`` of strings, a JSON list or object, or one a line."""
    suffix = Path(path).suffix.lower()
    if suffix == ".npy":
        ids = read_arrays(path)["features"].astype(str).ravel().tolist()
    elif suffix == ".json":
        ids = parse_json(read_text(path), str(path), parse_float=str, parse_int=str)
    else:
        ids = [line.strip("\"'") for line in read_lines(path) if not line.startswith("#")]
        if ids and find_field("video", ids[:1]):  # A header.
            del ids[0]
    if not ids or not isinstance(ids, list | dict) or not all(isinstance(video, str) for video in ids):
        raise DataError(f"{path}: not a list of video ids. Write one id a line.")
    return list(dict.fromkeys(video.strip() for video in ids))
