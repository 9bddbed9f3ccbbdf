"""Grouping the rows of a table of captions by video."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from pathlib import PurePosixPath
from statistics import median
from typing import Any

from vidpara.errors import DataError, warn
from vidpara.paths import FEATURE_SUFFIXES, VIDEO_SUFFIXES
from vidpara.readers.caption_rows import Listing, unpack_table_row
from vidpara.readers.caption_times import timed_entries
from vidpara.readers.columns import Columns, Record, Row
from vidpara.readers.entries import VideoCaptions
from vidpara.readers.fields import plain_name, words_of
from vidpara.readers.times import seconds
from vidpara.storage.text_files import as_written
from vidpara.text.ids import without_suffix

GENERIC_NAMES = {"id", "name", "clip", "clipid"}  # Columns that name the video in some tables, and not in others.
NEVER_VIDEOS = {
    "speaker",
    "language",
    "lang",
    "label",
    "type",
    "source",
    "model",
    "annotator",
    "author",
    "kind",
    "notes",
    "remarks",
}
_OF_ALTERNATIVES = {"imageid", "senid", "encap"}  # COCO, MSR-VTT and VATEX give several descriptions of each video.


def group_by_video(
    records: Sequence[Record], name: str, stem: str, columns: Columns, alternatives: bool = False
) -> dict[str, VideoCaptions]:
    """Gather each video's captions from a table. Rows that all have times are put in time order.

    Args:
        records: The table's rows.
        name: The file, for messages.
        stem: The video's name, if the table has no column for it and so describes one video.
        columns: How to identify the columns.
        alternatives: Whether a video's untimed rows are known to be separate descriptions.
    """
    names = list(dict.fromkeys(column for record in records for column in record.cells))
    columns.check_renamed(name, names)
    listings = [unpack_table_row(record, columns) for record in records]
    if (videos := _video_names(records, listings, names, name, columns)) is None:
        return timed_entries({stem: _one_video(listings, names, name)}, name)
    parts = defaultdict(list)
    for video, listing in zip(_one_spelling_each(videos), listings, strict=True):
        parts[video].append(listing)
    entries = timed_entries({video: _joined(found) for video, found in parts.items()}, name)
    alternatives = alternatives or not _OF_ALTERNATIVES.isdisjoint(map(plain_name, names))
    return {video: _as_paragraph(entry, len(parts[video]), alternatives) for video, entry in entries.items()}


def is_video_file(cell: Any) -> bool:
    """Whether a cell holds the name or the local path of a video or of its features."""
    is_path = isinstance(cell, str) and "://" not in cell
    return is_path and PurePosixPath(cell.strip()).suffix.lower() in VIDEO_SUFFIXES | FEATURE_SUFFIXES


def _joined(listings: Sequence[Listing]) -> Listing:
    if len(listings) == 1:
        return listings[0]
    return Listing([row for listing in listings for row in listing.rows], sentences=False)


def _as_paragraph(entry: VideoCaptions, table_rows: int, alternatives: bool) -> VideoCaptions:
    if entry.sentences or len(entry.captions) < 2:
        return entry
    if all(caption.span for caption in entry.captions):  # The table may have been sorted by any column.
        return entry.in_time_order()._replace(sentences=True)
    if alternatives:
        return entry._replace(alternatives=True)
    return entry._replace(sentences=True, unclear=True) if table_rows > 1 else entry


def _one_spelling_each(videos: Sequence[str]) -> list[str]:
    """Spell ``a`` as ``a.mp4`` in a table that has both."""
    spellings = defaultdict(set)
    for video in set(videos):
        if video != (stem := without_suffix(video)):
            spellings[stem].add(video)
    unique = {stem: found.pop() for stem, found in spellings.items() if len(found) == 1}
    return [unique.get(video, video) for video in videos]


def _video_names(
    records: Sequence[Record], listings: Sequence[Listing], names: Sequence[Any], name: str, columns: Columns
) -> list[str] | None:
    """Return the video of each record, or None if they all describe one video that they do not name."""
    found = columns.find(names)
    others = [column for column in names if column not in found.values()]
    if (column := found.get("video")) is None:
        if any(_may_name_videos(records, other) for other in others) and not _in_sequence(listings):
            raise columns.missing(name, names)
        return None
    videos = [_video_name(record, columns.find(record.cells).get("video")) for record in records]
    if "video" in columns.renamed:
        return videos
    if not _names_videos(column) and (ids := _ids_to_prefer(records, others, videos)):
        return ids
    if not all(video.isdecimal() for video in videos):
        return videos
    # Numbers may be the videos' names, or may only count the rows.
    files = next((other for other in others if all(is_video_file(r.cells.get(other)) for r in records)), None)
    names_in_files = videos if files is None else [_video_name(record, files) for record in records]
    if list(map(_stem, names_in_files)) == videos:
        is_counter = plain_name(column) in GENERIC_NAMES and files is None and len(set(videos)) == len(videos)
        return None if is_counter and _in_sequence(listings) else videos
    if plain_name(column) in GENERIC_NAMES:
        return names_in_files
    warn(f"{name}: videos are named by {column!r}, which disagrees with {files!r}. Choose with --columns video=NAME.")
    return videos


def _names_videos(column: Any) -> bool:
    """Whether a column's name says that it identifies videos, as ``video_id`` does and ``path`` does not."""
    return plain_name(column).startswith(("vid", "youtube", "image"))


def _ids_to_prefer(records: Sequence[Record], others: Sequence[Any], videos: Sequence[str]) -> list[str] | None:
    """Return the ``id`` column if it names the videos at least as well as a ``path`` or ``clip`` column does."""
    column = next((other for other in others if plain_name(other) == "id"), None)
    ids = [as_written(record.cells.get(column) or "").strip() for record in records]
    if not all(ids):
        return None
    agrees = list(map(_stem, videos)) == list(map(_stem, ids))
    return ids if agrees or not (all(map(is_video_file, videos)) or all(map(str.isdecimal, ids))) else None


def _stem(video: str) -> str:
    return without_suffix(video).replace("\\", "/").rpartition("/")[2]


def _video_name(record: Record, column: Any) -> str:
    value = record.cells.get(column)
    if isinstance(value, list) and value:
        if len(value) > 1:
            raise DataError(f"{record.where}: it names {len(value)} videos. Give each record one video.")
        (value,) = value
    if value is None or isinstance(value, list | dict | bool) or not str(value).strip():
        raise DataError(f"{record.where}: the video's name is missing. Fill it in, or remove the row.")
    return as_written(value).strip()


def _may_name_videos(records: Sequence[Record], column: Any) -> bool:
    if {"id", "video"} & set(words_of(column)):
        return True
    cells = (record.cells.get(column) for record in records)
    is_name = (isinstance(cell, str) and not re.fullmatch(r"[-\d.,:e\s]*", cell) for cell in cells)
    return plain_name(column) not in NEVER_VIDEOS and all(is_name)


def _in_sequence(listings: Sequence[Listing]) -> bool:
    """Whether there are several rows and each starts after the one before, as one video's subtitles do."""
    if len(listings) < 2 or any(len(listing.rows) != 1 for listing in listings):
        return False
    spans = [(_rough_time(row, "start"), _rough_time(row, "end")) for listing in listings for row in listing.rows]
    return all(start is not None for start, _ in spans) and all(
        (start or 0) < (following or 0) and (end or 0) <= (following or 0) + 0.5
        for (start, end), (following, _) in pairwise(spans)
    )


def _rough_time(row: Row, field: str) -> float | None:
    return seconds(row.values.get(field), row.where, marks=".,")


def _one_video(listings: Sequence[Listing], names: Sequence[Any], name: str) -> Listing:
    rows = [row for listing in listings for row in listing.rows]
    is_transcript = {"start", "text"} <= set(map(plain_name, names))
    if is_transcript and _are_milliseconds(rows, name):
        rows = [row._replace(units={"start": "ms", "end": "ms"}) for row in rows]
    return Listing(rows, sentences=True, spoken=is_transcript)


def _are_milliseconds(rows: Sequence[Row], name: str) -> bool:
    """Whisper's tables are in whole milliseconds and do not say so. Tell them by the length of their segments."""
    lengths = []
    for row in rows:
        start, end = _rough_time(row, "start"), _rough_time(row, "end")
        if start is None or end is None or start % 1 or end % 1 or row.units or ":" in str(row.values["end"]):
            return False
        lengths.append(end - start)
    if lengths and 100 <= median(lengths) < 1000 and isinstance(rows[0].values["end"], str):  # As CSV and TSV have.
        raise DataError(
            f"{name}: its times may be seconds or, as Whisper writes them, milliseconds. "
            "Name the columns 'start (s)' and 'end (s)', or 'start (ms)' and 'end (ms)'."
        )
    return bool(lengths) and median(lengths) >= 1000
