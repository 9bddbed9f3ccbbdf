"""Finding the records in JSON, and in the DataFrames and Python collections that stand for it."""

import datetime
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from vidpara.errors import DataError, UnclearError, first_few
from vidpara.paths import VIDEO_SUFFIXES
from vidpara.readers.columns import Columns, SourceRecord, layout_of, plain_name
from vidpara.readers.layouts import DOCUMENTS, Layout, advice
from vidpara.records import Caption, Paragraph

_SPLIT = re.compile(r"(train(ing)?|val(id|idate|idation|1|2)?|dev|eval|test(ing)?|trainval)(set|split)?")
_METADATA = {"version", "info", "meta", "metadata"}
_WRAPPERS = set("annotations captions clips data dataset items predictions records rows videos".split())


def records_in(document: Any, name: str, stem: str, columns: Columns) -> tuple[list[SourceRecord], Layout | None]:
    """Return a document's records, and its layout if it has one as a whole. `stem` names a video that has no name."""
    if isinstance(document, list) and any(isinstance(item, str) for item in document):
        return _as_records({stem: document}, name, columns), None
    if not isinstance(document, dict):
        return _as_records(document, name, columns), None
    if rows := _via_segments(document):
        return _as_records(rows, name, columns), None
    whole = Columns(columns.given, layout_of(document, DOCUMENTS))
    names_video = not whole.layout.marks and Columns(columns.given, layout_of(document)).is_certain("video", document)
    if "records" in whole.chosen and whole.is_certain("records", document) and not names_video:
        inner = _with_file_names(whole.find(document)["records"].read(SourceRecord(name, document)), document)
        return _as_records(inner, name, columns), whole.layout if whole.layout.marks else None
    if rows := _transposed(document, columns):
        return _as_records(rows, name, columns), None
    content = {key: value for key, value in document.items() if not _is_token(value) and key not in _METADATA}
    if len(sets := [key for key in content if _holds_videos(key, content, columns)]) > 1:
        choice = f"Add {advice(records=sets[0])} to read that one, or save each as a file of its own."
        raise UnclearError(f"{name}: it holds several splits ({first_few(sets)}).", choice)
    if sets and (len(content) == 1 or isinstance(content[sets[0]], list)):
        return records_in(content[sets[0]], name, stem, columns)
    if _is_record(document, columns, name):
        given_id = next((document[key] for key in ("id", "name") if isinstance(document.get(key), str)), stem)
        return [SourceRecord(name, document, None if names_video else given_id)], None
    return _as_records({key: value for key, value in document.items() if key != "version"}, name, columns), None


def as_document(source: Any) -> Any:
    """Convert a pandas, Polars or Arrow table, records, or a mapping. None of those libraries is imported."""
    if hasattr(source, "iloc") and hasattr(source, "columns"):
        has_named_index = any(name is not None and name not in source.columns for name in source.index.names)
        source = (source.reset_index() if has_named_index else source).to_dict("records")
    elif convert := next((name for name in ("to_dicts", "to_pylist", "to_dict") if hasattr(source, name)), None):
        source = getattr(source, convert)() if not hasattr(source, "features") else list(source)  # Not a Dataset's.
    if not isinstance(source, Iterable) or isinstance(source, bytes):
        raise DataError(f"A {type(source).__name__} holds no captions. Give a path, a DataFrame or a list of records.")
    return _plain(source if isinstance(source, Mapping) else list(source))


def _plain(value: Any) -> Any:
    match value:
        case str() | datetime.timedelta():
            return value
        case Mapping():
            return {str(key): _plain(item) for key, item in value.items()}
        case list(items) | tuple(items) | Paragraph(captions=items):
            return [_plain(item) for item in items]
        case Caption():
            return asdict(value)
        case os.PathLike():
            return os.fspath(value)
        case float() if value.is_integer():  # pandas turns integers into floats beside a blank.
            return int(value)
    if hasattr(value, "tolist"):  # NumPy's arrays and scalars, and tensors.
        return _plain(value.tolist())
    return None if str(value) in ("nan", "NaT", "<NA>") else value


def _as_records(items: Any, name: str, columns: Columns) -> list[SourceRecord]:
    """Make records of a list, or of an object by video. Its keys give way to a chosen column, as row numbers do."""
    if not items or not isinstance(items, list | dict):
        raise DataError(f'{name}: there are no videos in it. Give JSON such as {{"id": "A paragraph."}}.')
    if isinstance(items, dict):
        key, first = next(iter(items.items()))
        is_row = isinstance(first, dict) and (key == "0" or "video" in columns.given)
        if not (is_row and columns.is_certain("video", first)):
            cells = (value if isinstance(value, dict) else {"sentence": value} for value in items.values())
            return [SourceRecord(f"{name}, video {v}", one, v.strip()) for v, one in zip(items, cells, strict=True)]
        items = items.values()
    return [SourceRecord(f"{name}, record {number}", item) for number, item in enumerate(items, 1)]


def _with_file_names(records: Any, document: dict[str, Any]) -> Any:
    """Name COCO's videos by their files, where it lists them."""
    if not all(isinstance(p, list) and all(isinstance(r, dict) for r in p) for p in (records, document.get("images"))):
        return records
    named = {str(image.get("id")): str(image.get("file_name")) for image in document["images"]}
    files = {key: file for key, file in named.items() if file.lower().endswith(tuple(VIDEO_SUFFIXES))}
    return [r | {"image_id": files[key]} if (key := str(r.get("image_id"))) in files else r for r in records]


def _via_segments(document: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the segments of a VIA 3 project as its CSV has them. A segment names a view, and the view a file."""
    with suppress(LookupError, TypeError, AttributeError):
        files = {key: [document["file"][str(f)]["fname"] for f in v["fid_list"]] for key, v in document["view"].items()}
        names = {key: attribute["aname"] for key, attribute in document["attribute"].items()}
        return [
            {"file_list": files[str(one["vid"])], "temporal_coordinates": one["z"]}
            | {"metadata": {names[key]: value for key, value in one["av"].items()}}
            for one in document["metadata"].values()
        ]
    return []


def _transposed(document: dict[str, Any], columns: Columns) -> list[dict[str, Any]]:
    """Return the records of a table that is stored column by column, as pandas writes it."""
    match document:
        case {"columns": list(names), "data": list(rows)} if all(isinstance(row, list) for row in rows):
            return [dict(zip(map(str, names), row, strict=False)) for row in rows]
    by_label = [dict(enumerate(cells)) if isinstance(cells, list) else cells for cells in document.values()]
    is_table = all(isinstance(cells, dict) and cells.keys() == by_label[0].keys() for cells in by_label)
    if not (is_table and {"video", "sentence"} <= columns.find(document).keys()):
        return []
    return [dict(zip(document, (cells[label] for cells in by_label), strict=True)) for label in by_label[0]]


def _holds_videos(key: str, content: dict[str, Any], columns: Columns) -> bool:
    """Whether a key holds a set of videos, and not the captions of a video that has its name."""
    is_named_so = _SPLIT.fullmatch(plain_name(key)) is not None or (key in _WRAPPERS and len(content) == 1)
    match content[key]:
        case [dict(first), *_] if _has_captions(first, columns) and columns.is_certain("video", first):
            return key.removeprefix("v_") not in str(columns.find(first)["video"].read(SourceRecord(key, first)))
        case [dict(first), *_]:
            return is_named_so and ("video" in columns.find(first) or bool(columns.unused(first)))
        case dict(inner):
            return is_named_so and not _has_captions(inner, columns)
        case list(ids):
            return is_named_so and len(content) > 1 and all(map(_is_token, ids))
    return False


def _has_captions(cells: dict[str, Any], columns: Columns) -> bool:
    return not columns.find(cells).keys().isdisjoint({"sentence", "records"}) or bool(layout_of(cells).marks)


def _is_record(document: dict[str, Any], columns: Columns, name: str) -> bool:
    """Whether an object's keys are one video's fields, and not the names of videos."""
    if layout_of(document).marks or (columns.find(document) and any(map(_is_token, document.values()))):
        return True
    if not _has_captions(document, columns) or len(others := columns.unused(document)) > 10:
        return False
    if set(others) - _METADATA:
        raise DataError(
            f"{name}: its keys ({first_few(document)}) may be one video's fields or the names of several. "
            """If they are names, wrap them in {"results": {...}}. Otherwise add a 'video' key."""
        )
    return True


def _is_token(value: Any) -> bool:
    """Whether a value is a number, a flag or a single code word such as ``en`` or ``a.mp4``, and so not a caption."""
    if isinstance(value, str):
        return re.fullmatch(r"[\w./\\-]*\w", value, re.ASCII) is not None
    return not isinstance(value, list | dict)
