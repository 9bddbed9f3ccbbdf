"""Reading captions, predictions and references from a file, a folder or memory."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from vidpara.errors import DataError, UnclearError, first_few, warn
from vidpara.paths import FEATURE_SUFFIXES, VIDEO_SUFFIXES, PathLike, files_under
from vidpara.readers.columns import Columns, SourceRecord
from vidpara.readers.documents import as_document, records_in
from vidpara.readers.entries import VideoCaptions
from vidpara.readers.layouts import advice
from vidpara.readers.mapping import to_entries
from vidpara.readers.plain_text import parse_plain_text
from vidpara.readers.subtitles import SUBTITLE_SUFFIXES, looks_like_subtitles, parse_subtitles
from vidpara.readers.tables import EXCEL_SUFFIXES, looks_like_table, parse_csv, read_workbook
from vidpara.records import Text
from vidpara.storage.text_files import parse_json, read_bytes, read_text
from vidpara.text.ids import match_ids

CaptionSource: TypeAlias = PathLike | Mapping[str, Any] | Iterable[Any]

_UNREAD = "arrow doc docx eaf feather gz htm html lrc numbers ods parquet pdf pickle pkl rtf scc stl toml yaml yml zip"
_FOLDER_KINDS = [{".json"}, {".srt"}, {".vtt"}, SUBTITLE_SUFFIXES, {".txt"}]  # The first that a folder has is read.
_ELAN_EXPORT = "In ELAN, choose File > Export As > Tab-delimited Text, with a separate column for each tier"
_JSON_LINES = re.compile(r"\s*\{.*\}[ \t]*\n\s*\{")
_OPENS_LIKE_JSON = re.compile(r'\s*(\{\s*["}]|\[\s*(\{|"[^\n]*"\s*[,\]]))')


class _Number(float):
    """A JSON number that prints as it was written, since it may be an id such as ``1e5`` or ``1.10``."""

    def __init__(self, spelling: str) -> None:
        self.spelling = spelling

    def __str__(self) -> str:
        return self.spelling


def source_name(source: CaptionSource) -> str:
    """Return what messages call a source: its path, or else its type."""
    return str(source) if isinstance(source, str | os.PathLike) else f"The {type(source).__name__} of captions"


def read_entries(
    source: CaptionSource, columns: Mapping[str, str] | None = None, *, strict: bool = True, encoding: str | None = None
) -> dict[str, VideoCaptions]:
    """Read each video's captions, in the source's order, from any format that ``docs/caption-files.md`` lists.

    Args:
        source: A file, a folder of files, a DataFrame, a list of records, or a mapping from video id to captions.
            A file that describes one video and does not name it, such as subtitles, names it by its stem.
        columns: The source's own name, or a JMESPath path, for a field such as ``video``, ``sentence`` or ``start``.
            Also what the source does not state: its ``unit``, its ``fps``, what its ``rows`` are, or a ``question``.
        strict: Whether a table that lacks one of `columns` is refused. Otherwise it is read by the usual names,
            with a warning, so that one mapping can serve several files.
        encoding: That of the text files, if it is not UTF-8.
    """
    known = Columns(columns)
    if not isinstance(source, str | os.PathLike):
        records, layout = records_in(as_document(source), source_name(source), "video", known)
        return to_entries(records, layout, source_name(source), "video", known.given, strict)
    path = Path(source).expanduser()
    return (_read_folder if path.is_dir() else _read_file)(path, known, strict, encoding)


def read_transcript(path: PathLike, encoding: str | None = None) -> dict[str, VideoCaptions]:
    """Read a file for which the user can give no ``columns``, so that a refusal must advise something else."""
    try:
        return read_entries(path, encoding=encoding)
    except UnclearError as error:
        raise DataError(f"{error.args[0]} Save it as SRT, or with the header start (s),end (s),text.") from None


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
        name = source_name(source)
        entries = match_ids(read_entries(source, columns, strict=False, encoding=encoding), gathered)
        if bare := [video for video, entry in entries.items() if not entry.paragraphs and video not in gathered]:
            raise DataError(f"{name}: there is no text for {first_few(bare)}. Add some, or remove those ids.")
        if unclear := [video for video, entry in entries.items() if entry.unclear]:
            raise DataError(
                f"{name}: {first_few(unclear)} have several rows with no times, or the same times. Add "
                f"{advice(rows='references')} if each is a description, or {advice(rows='sentences')} if a sentence."
            )
        for video, entry in entries.items():
            gathered.setdefault(video, []).append(entry)
    return gathered


def _read_file(path: Path, columns: Columns, strict: bool, encoding: str | None) -> dict[str, VideoCaptions]:
    name, stem, suffix = str(path), path.stem, path.suffix.lower()
    if suffix in VIDEO_SUFFIXES | FEATURE_SUFFIXES:
        raise DataError(f"{path}: a video or its features, not captions. Describe it with 'vidpara caption' first.")
    if suffix[1:] in _UNREAD.split():
        remedy = _ELAN_EXPORT if suffix == ".eaf" else "Save them as CSV, .xlsx, JSON or SRT"
        raise DataError(f"{path}: captions are not read from {suffix} files. {remedy}.")
    text = "" if suffix in EXCEL_SUFFIXES else read_text(path, encoding)
    layout = None
    if suffix in EXCEL_SUFFIXES:
        records = read_workbook(path, columns)
    elif suffix in {".csv", ".tsv"}:
        records = parse_csv(text, name, columns)
    elif _JSON_LINES.match(text):  # People save JSON and JSON Lines under each other's extensions.
        lines = {f"{name}, line {number}": line for number, line in enumerate(text.split("\n"), 1) if line.strip()}
        records = [SourceRecord(where, parse_json(line, where, parse_float=_Number)) for where, line in lines.items()]
    elif suffix in {".json", ".jsonl", ".ndjson"} or _OPENS_LIKE_JSON.match(text):
        records, layout = records_in(parse_json(text, name, parse_float=_Number), name, stem, columns)
    elif suffix in SUBTITLE_SUFFIXES or looks_like_subtitles(text):
        return {stem: parse_subtitles(text, name)}
    elif looks_like_table(text, columns):
        records = parse_csv(text, name, columns)
    else:
        return {stem: parse_plain_text(text, name)}
    return to_entries(records, layout, name, stem, columns.given, strict)


def _read_folder(folder: Path, columns: Columns, strict: bool, encoding: str | None) -> dict[str, VideoCaptions]:
    entries: dict[str, VideoCaptions] = {}
    empty = []
    for file in files_under(folder, *_FOLDER_KINDS):
        if file.suffix.lower() != ".json" and not read_bytes(file).strip():  # The result for a blank video.
            found = {file.stem: VideoCaptions([], sentences=True)}
            empty.append(file.name)
        else:
            found = _read_file(file, columns, strict, encoding)
        if repeated := [video for video in found if video in entries]:
            raise DataError(f"{file}: another file there describes {first_few(repeated)} too. Keep one of them.")
        entries |= found
    if not entries:
        raise DataError(f"{folder}: there are no JSON, subtitle or text files in it. Check the path, or name a file.")
    if empty:
        warn(f"{folder}: {first_few(empty)} hold no text, so those videos have no captions.")
    return entries
