"""Reading captions, predictions and references from a file, a folder or memory."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from vidpara.errors import DataError, first_few, warn
from vidpara.paths import FEATURE_SUFFIXES, VIDEO_SUFFIXES, PathLike
from vidpara.readers.caption_tables import group_by_video
from vidpara.readers.columns import Columns
from vidpara.readers.entries import VideoCaptions
from vidpara.readers.in_memory import as_document
from vidpara.readers.layouts import parse_document, parse_records
from vidpara.readers.plain_text import parse_plain_text
from vidpara.readers.spreadsheets import EXCEL_SUFFIXES
from vidpara.readers.subtitles import SUBTITLE_SUFFIXES, looks_like_subtitles, parse_subtitles
from vidpara.readers.tables import parse_table, read_table, starts_with_header
from vidpara.records import Text
from vidpara.storage.inputs import files_under
from vidpara.storage.text_files import WrittenFloat, parse_json, read_bytes, read_text
from vidpara.text.ids import match_ids

CaptionSource: TypeAlias = PathLike | Mapping[str, Any] | Iterable[Any]

_JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}
_UNREAD_SUFFIXES = set(
    ".arrow .doc .docx .feather .gz .htm .html .lrc .numbers .ods .parquet .pdf .pickle .pkl .rtf .scc .stl .toml "
    ".xml .yaml .yml .zip".split()
)
_FOLDER_KINDS = [{".json"}, {".srt"}, {".vtt"}, SUBTITLE_SUFFIXES, {".txt"}]  # The first that a folder has is read.
_OPENS_LIKE_JSON = re.compile(r'\s*(\{\s*["}]|\[\s*(\{|"[^\n]*"\s*[,\]]))')


def source_name(source: CaptionSource) -> str:
    """Return what messages call a source: its path, or else its type."""
    return str(source) if isinstance(source, str | os.PathLike) else f"The {type(source).__name__} of captions"


def read_entries(
    source: CaptionSource, columns: Mapping[str, str] | None = None, *, strict: bool = True, encoding: str | None = None
) -> dict[str, VideoCaptions]:
    """Read each video's captions, in any of the formats that ``docs/your-data.md`` lists.

    Args:
        source: A file, a folder of files, a DataFrame, a list of records, or a mapping from video id to captions.
            A file that describes one video and does not name it, such as subtitles, names it by its stem.
        columns: The source's own name for any of the fields ``video``, ``sentence``, ``start``, ``end``, ``span``,
            ``duration``, ``fps`` and ``frames``.
        strict: Whether a table that lacks one of `columns` is refused. Otherwise it is read by the usual names,
            with a warning, so that one mapping can serve several files.
        encoding: That of the text files, if it is not UTF-8.

    Returns:
        An entry for each video id, in the source's order.

    Raises:
        DataError: If the source is malformed, ambiguous or in no known format.

    Example:
        >>> entries = read_entries([{"film": "a.mp4", "caption": "A dog runs.", "start": "0:05", "end": "0:09"}],
        ...                        columns={"video": "film"})
        >>> entries["a.mp4"].captions[0].span
        Segment(start=5.0, end=9.0, score=None)
    """
    known = Columns(columns, strict)
    if not isinstance(source, str | os.PathLike):
        return parse_document(as_document(source), source_name(source), "video", known)
    path = Path(source).expanduser()
    return _read_folder(path, known, encoding) if path.is_dir() else _read_file(path, known, encoding)


def read_predictions(
    source: CaptionSource, columns: Mapping[str, str] | None = None, *, encoding: str | None = None
) -> dict[str, Text]:
    """Read one paragraph for each video. A list of strings is its sentences. The arguments are `read_entries`'s."""
    entries = read_entries(source, columns, strict=False, encoding=encoding)
    return {video: entry.prediction for video, entry in entries.items()}


def read_references(
    sources: Iterable[CaptionSource], columns: Mapping[str, str] | None = None, *, encoding: str | None = None
) -> dict[str, list[str]]:
    """Read each video's reference paragraphs from several sources. Each string of a list is a whole paragraph."""
    gathered = gather_references(sources, columns, encoding=encoding)
    return {video: [text for entry in entries for text in entry.paragraphs] for video, entries in gathered.items()}


def gather_references(
    sources: Iterable[CaptionSource], columns: Mapping[str, str] | None = None, *, encoding: str | None = None
) -> dict[str, list[VideoCaptions]]:
    """Return each video's entry from every source that has one. Ids are spelled as in the first of those."""
    gathered: dict[str, list[VideoCaptions]] = {}
    for source in sources:
        name, entries = (
            source_name(source),
            match_ids(read_entries(source, columns, strict=False, encoding=encoding), gathered),
        )
        if bare := [video for video, entry in entries.items() if not entry.paragraphs and video not in gathered]:
            raise DataError(f"{name}: there is no text for {first_few(bare)}. Add some, or remove those ids.")
        if unclear := [video for video, entry in entries.items() if entry.unclear]:
            warn(
                f"{name}: {first_few(unclear)} have several rows, some without times, which are read as one "
                "paragraph's sentences. If they are alternative references, put each in a file of its own."
            )
        for video, entry in entries.items():
            gathered.setdefault(video, []).append(entry)
    return gathered


def _read_file(path: Path, columns: Columns, encoding: str | None) -> dict[str, VideoCaptions]:
    name, stem, suffix = str(path), path.stem, path.suffix.lower()
    if suffix in {".csv", ".tsv", *EXCEL_SUFFIXES}:
        return group_by_video(read_table(path, columns, encoding), name, stem, columns)
    if suffix in VIDEO_SUFFIXES | FEATURE_SUFFIXES:
        raise DataError(f"{path}: a video or its features, not captions. Describe it with 'vidpara caption' first.")
    unread = DataError(f"{path}: captions are not read from {suffix} files. Save them as CSV, .xlsx, JSON or SRT.")
    if suffix in _UNREAD_SUFFIXES - {".xml"}:
        raise unread
    text = read_text(path, encoding)
    if suffix in _JSON_SUFFIXES or _OPENS_LIKE_JSON.match(text):
        return _parse_json(text, path, columns)
    if suffix in SUBTITLE_SUFFIXES or looks_like_subtitles(text):
        return {stem: parse_subtitles(text, name)}
    if starts_with_header(text, columns):
        return group_by_video(parse_table(text, name, columns), name, stem, columns)
    if suffix in _UNREAD_SUFFIXES:
        raise unread
    return {stem: parse_plain_text(text, name)}


def _parse_json(text: str, path: Path, columns: Columns) -> dict[str, VideoCaptions]:
    """Go by the content, since people save JSON and JSON Lines under each other's extensions."""
    first, _, rest = text.strip().partition("\n")
    if not (first.startswith("{") and first.rstrip().endswith("}") and rest.lstrip().startswith("{")):
        return parse_document(parse_json(text, str(path), parse_float=WrittenFloat), str(path), path.stem, columns)
    lines = {f"{path}, line {number}": line for number, line in enumerate(text.split("\n"), 1) if line.strip()}
    records = [(where, parse_json(line, where, parse_float=WrittenFloat)) for where, line in lines.items()]
    return parse_records(records, str(path), path.stem, columns)


def _read_folder(folder: Path, columns: Columns, encoding: str | None) -> dict[str, VideoCaptions]:
    entries: dict[str, VideoCaptions] = {}
    empty = []
    for file in next(filter(None, (files_under(folder, suffixes) for suffixes in _FOLDER_KINDS)), []):
        if file.suffix.lower() != ".json" and not read_bytes(file).strip():  # The result for a blank video.
            found = {file.stem: VideoCaptions([], sentences=True)}
            empty.append(file.name)
        else:
            found = _read_file(file, columns, encoding)
        if repeated := [video for video in found if video in entries]:
            raise DataError(f"{file}: another file there describes {first_few(repeated)} too. Keep one of them.")
        entries |= found
    if not entries:
        raise DataError(f"{folder}: there are no JSON, subtitle or text files in it. Check the path, or name a file.")
    if empty:
        warn(f"{folder}: {first_few(empty)} hold no text, so those videos have no captions.")
    return entries
