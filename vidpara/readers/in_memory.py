"""Converting DataFrames and Python collections of captions to what a JSON file of them would hold."""

import datetime
import os
from collections.abc import Iterable, Mapping
from typing import Any

from vidpara.errors import DataError
from vidpara.records import Caption, Paragraph


def as_document(source: Any) -> Any:
    """Convert a pandas, Polars or Arrow table, records, or a mapping. None of those libraries is imported."""
    if hasattr(source, "iloc") and hasattr(source, "columns"):
        has_named_index = any(name is not None and name not in source.columns for name in source.index.names)
        source = (source.reset_index() if has_named_index else source).to_dict("records")
    elif hasattr(source, "iloc"):
        source = source.to_dict()
    elif hasattr(source, "to_dicts"):
        source = source.to_dicts()
    elif hasattr(source, "to_pylist"):
        source = source.to_pylist()
    if not isinstance(source, Iterable) or isinstance(source, bytes):
        raise DataError(f"A {type(source).__name__} holds no captions. Give a path, a DataFrame or a list of records.")
    return _plain(source if isinstance(source, Mapping) else list(source))


def _plain(value: Any) -> Any:
    if isinstance(value, str | datetime.timedelta):
        return value
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, Paragraph):
        return _plain(value.captions)
    if isinstance(value, Caption):
        return {"sentence": value.text, "start": value.start, "end": value.end}
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):  # NumPy's arrays and scalars, and tensors.
        return _plain(value.tolist())
    if isinstance(value, float) and value.is_integer():  # pandas turns integers into floats beside a blank.
        return int(value)
    return None if str(value) in ("nan", "NaT", "<NA>") else value
