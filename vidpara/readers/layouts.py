"""Recognising how a JSON document of captions is laid out. This is the only place that does so."""

import re
from collections.abc import Sequence
from typing import Any

from vidpara.errors import DataError, first_few
from vidpara.readers.caption_rows import nested_key, unpack
from vidpara.readers.caption_tables import GENERIC_NAMES, NEVER_VIDEOS, group_by_video, is_video_file
from vidpara.readers.caption_times import timed_entries
from vidpara.readers.columns import Columns, Record
from vidpara.readers.conversations import answer_as_caption, is_conversation
from vidpara.readers.entries import VideoCaptions
from vidpara.readers.fields import plain_name
from vidpara.text.ids import without_suffix

_SPLIT = re.compile(r"(train(ing)?|val(id|idate|idation|1|2)?|dev|eval|test(ing)?|trainval)(set|split)?")
_WRAPPERS = set("annotations captions clips data dataset items predictions records results rows videos".split())
_METADATA = {"version", "info", "licenses", "externaldata", "meta", "metadata", "language", "model", "task", "usage"}
_UNDER_RESULTS = 'If these are the names of videos, wrap them in {"results": {...}}.'


def parse_document(document: Any, name: str, stem: str, columns: Columns) -> dict[str, VideoCaptions]:
    """Read parsed JSON in any known layout, and refuse any other.

    Args:
        document: What the file holds.
        name: The file, for messages.
        stem: The video's name, if the document describes one video and does not name it.
        columns: How to identify the keys of records.
    """
    match document:
        case {"results": dict(videos)} | {"database": dict(videos)}:  # Submissions, and YouCook2's annotations.
            return _keyed_by_video(videos, name, columns)
        case list() if any(isinstance(item, str) for item in document):
            return _keyed_by_video({stem: document}, name, columns)
        case [_, *_]:
            return parse_records(_numbered(document, name), name, stem, columns)
        case dict() if document:
            return _parse_object(document, name, stem, columns)
    return _keyed_by_video({}, name, columns)


def parse_records(
    records: Sequence[tuple[str, Any]], name: str, stem: str, columns: Columns, alternatives: bool = False
) -> dict[str, VideoCaptions]:
    """Read JSON records, each with its place for messages, as the rows of a table."""
    rows = []
    for where, cells in records:
        if not isinstance(cells, dict):
            raise DataError(f'{where}: not a record. Write it as {{"video": ..., "sentence": ...}}.')
        rows.append(answer_as_caption(Record(where, cells)) if is_conversation(cells) else Record(where, cells))
    return group_by_video(rows, name, stem, columns, alternatives or is_conversation(records[0][1]))


def _parse_object(document: dict[str, Any], name: str, stem: str, columns: Columns) -> dict[str, VideoCaptions]:
    content = {key: value for key, value in document.items() if not _is_metadata(key, value)}
    tables = [key for key, value in content.items() if _names_other_videos(value, key, columns)]
    tables = tables or _table_with_unknown_video_key(content, columns)
    splits = [key for key, value in content.items() if _SPLIT.fullmatch(plain_name(key)) and _is_split(value, columns)]
    if len(tables) > 1 or len(splits) > 1:
        raise DataError(
            f"{name}: it holds several splits ({first_few(tables if len(tables) > 1 else splits)}). "
            "Save the one to use as a file of its own."
        )
    if tables:
        return _table_with_index(document, tables[0], name, stem, columns)
    if (records := _transposed(document, columns)) is not None:
        return parse_records(_numbered(records, name), name, stem, columns)
    if len(content) == 1:
        ((key, inner),) = content.items()
        if (splits or key in _WRAPPERS) and _is_collection(inner, columns):
            return parse_document(inner, name, stem, columns)
    found = columns.find(document)
    if is_conversation(document) or nested_key(document) or _is_record(document, found, name):
        if "video" in found and plain_name(found["video"]) not in GENERIC_NAMES:
            return parse_records([(name, document)], name, stem, columns)
        if is_conversation(document):
            document = dict(answer_as_caption(Record(name, document)).cells)
        return _keyed_by_video({_given_id(document) or stem: document}, name, columns)
    if settings := [key for key in found.values() if _is_token(document[key])]:
        raise DataError(f"{name}: a record with {first_few(settings)} but no captions. {_UNDER_RESULTS}")
    return _keyed_by_video(content, name, columns)


def _keyed_by_video(videos: dict[str, Any], name: str, columns: Columns) -> dict[str, VideoCaptions]:
    if not videos:
        raise DataError(f'{name}: there are no videos in it. Give JSON such as {{"id": "A paragraph."}}.')
    listings = {video.strip(): unpack(value, f"{name}, video {video}", columns) for video, value in videos.items()}
    if len(listings) < len(videos):
        raise DataError(f"{name}: two video ids differ only in the spaces around them. Keep one of them.")
    return timed_entries(listings, name)


def _table_with_index(
    document: dict[str, Any], key: str, name: str, stem: str, columns: Columns
) -> dict[str, VideoCaptions]:
    """Read a list of records beside which COCO and MSR-VTT list the videos, perhaps with their file names."""
    index = [item for other in {"images", "videos"} - {key} for item in _as_list(document.get(other))]
    entries = parse_records(_numbered(document[key], name), name, stem, columns, alternatives=bool(index))
    files = {
        str(item.get("id")): item["file_name"]
        for item in index
        if isinstance(item, dict) and is_video_file(item.get("file_name"))
    }
    renamed = {files.get(video, video): entry for video, entry in entries.items()}
    return renamed if len(renamed) == len(entries) else entries


def _names_other_videos(value: Any, key: str, columns: Columns) -> bool:
    """Whether `value` lists captions that name their own video, which is not the one that `key` would name."""
    match value:
        case [dict(first), *_]:
            found = columns.find(first)
            if "video" not in found or (plain_name(found["video"]) in GENERIC_NAMES and "video" not in columns.renamed):
                return False
            is_caption = "sentence" in found or is_conversation(first) or nested_key(first) is not None
            own, keyed = without_suffix(str(first[found["video"]])), without_suffix(key)
            return is_caption and keyed.removeprefix("v_") != own.rpartition("/")[2].removeprefix("v_")
    return False


def _table_with_unknown_video_key(content: dict[str, Any], columns: Columns) -> list[str]:
    """Find a lone list of captions that seem to name their videos under an unusual key, so that its key is no video."""
    lists = {
        key: value
        for key, value in content.items()
        if _as_list(value) and all(isinstance(item, dict) for item in value) and "sentence" in columns.find(value[0])
    }
    if len(lists) != 1:
        return []
    ((key, records),) = lists.items()
    found = columns.find(records[0])
    for column in records[0].keys() - {found["sentence"]}:
        cells = [record.get(column) for record in records]
        if plain_name(column) in NEVER_VIDEOS or not all(isinstance(cell, str) and _is_token(cell) for cell in cells):
            continue
        if len(set(cells)) > 1 and (is_video_file(cells[0]) or not found.keys() & {"start", "span"}):
            return [key]
    return []


def _is_split(value: Any, columns: Columns) -> bool:
    """Whether a value under a key such as ``test`` is a set of videos, and not the captions of a video of that name."""
    match value:
        case [dict(first), *_]:
            return bool(first.keys() - {name for field, name in columns.find(first).items() if field != "video"})
        case [_, *_]:
            return all(map(_is_token, value))
    return isinstance(value, dict) and _is_collection(value, columns)


def _transposed(document: dict[str, Any], columns: Columns) -> list[dict[str, Any]] | None:
    """Return the records of a table that is stored column by column, as pandas writes it."""
    match document:
        case {"columns": list(names), "data": [list(), *_] as rows} if all(isinstance(n, str) for n in names):
            return [dict(zip(names, _as_list(row), strict=False)) for row in rows]
    if not {"video", "sentence"} <= columns.find(document).keys():
        return None
    if all(isinstance(column, list) for column in document.values()) and len(set(map(len, document.values()))) == 1:
        return [dict(zip(document, row, strict=True)) for row in zip(*document.values(), strict=True)] or None
    if all(isinstance(column, dict) for column in document.values()):
        rows = dict.fromkeys(row for column in document.values() for row in column)
        return [{key: column.get(row) for key, column in document.items()} for row in rows] or None
    return None


def _is_record(document: dict[str, Any], found: dict[str, Any], name: str) -> bool:
    """Whether an object's keys are one video's fields, and not the names of videos."""
    if "sentence" not in found or isinstance(document[found["sentence"]], dict):
        return False
    others = [key for key in document if key != found["sentence"]]
    if not others or any(_is_token(document[key]) or _is_metadata(key, document[key]) for key in others):
        return True
    if found.keys() & {"span", "start", "video"} and all(key in found.values() for key in others):
        return True
    if len(others) < 10:
        raise DataError(
            f"{name}: its keys ({first_few(document)}) may be one video's fields or the names of several. "
            f"{_UNDER_RESULTS} Otherwise add a 'video' key."
        )
    return False


def _is_collection(value: Any, columns: Columns) -> bool:
    """Whether a value could hold several videos, and is not just one video's texts or record."""
    if isinstance(value, dict):
        return "sentence" not in columns.find(value) and nested_key(value) is None
    return isinstance(value, list) and not any(isinstance(item, str) for item in value)


def _is_metadata(key: str, value: Any) -> bool:
    if plain_name(key) not in _METADATA:
        return False
    match value:
        case dict(first) | [dict(first), *_]:
            return not first.keys() & {"sentence", "sentences", "caption", "captions", "text", "annotations"}
    return value == [] or _is_token(value) or key == "version"


def _is_token(value: Any) -> bool:
    """Whether a value is a number, a flag or a single code word such as ``en`` or ``a.mp4``, and so not a caption."""
    if isinstance(value, str):
        return re.fullmatch(r"[\w./\\-]*\w", value, re.ASCII) is not None
    return not isinstance(value, list | dict)


def _given_id(record: dict[str, Any]) -> str | None:
    return next((record[key] for key in ("id", "name") if isinstance(record.get(key), str)), None)


def _numbered(items: Sequence[Any], name: str) -> list[tuple[str, Any]]:
    return [(f"{name}, record {number}", item) for number, item in enumerate(items, 1)]


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []
