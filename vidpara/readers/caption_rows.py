"""Unpacking one video's part of a file, however it is nested, into a row for each caption."""

import ast
import re
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

from vidpara.errors import DataError
from vidpara.readers.columns import Columns, Record, Row
from vidpara.readers.spreadsheets import UnusableCell
from vidpara.storage.text_files import as_written, parse_json

TRANSCRIPT_KEYS = ("segments", "chunks", "transcription")  # Whisper's, transformers' and whisper.cpp's.
NESTING_KEYS = ("annotations", "events", *TRANSCRIPT_KEYS)

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_LIST_OF_TEXTS = re.compile(rf"[\[(]\s*(?:(?:{_QUOTED})\s*(?:,\s*)?)+[\])]", re.DOTALL)
_LOOKS_LIKE_LIST = re.compile(r"""\[\s*(?:['"].*['"]|\{.*\})\s*\]""", re.DOTALL)
_RANGE = re.compile(r"(.*\d\s*[a-z]*?)\s*(?:-+>?|–|—|\bto\b)\s*(\d.*)")


class Listing(NamedTuple):
    """One video's captions before their times are read. The flags are those of `VideoCaptions`.

    Attributes:
        rows: One for each caption. Its ``sentence`` is a string, and any pair of times is split into ``start``
            and ``end``. A length that is known to be the video's is under ``video_duration``.
    """

    rows: list[Row]
    sentences: bool
    spoken: bool = False


def unpack(value: Any, where: str, columns: Columns) -> Listing:
    """Unpack a text, a list of texts or of records, or a record that holds one caption or several."""
    if isinstance(value, str):
        return Listing([Row(where, {"sentence": value}, {}, {})], sentences=False)
    if isinstance(value, list):
        return Listing([_item(item, where, columns) for item in value], not any(isinstance(i, str) for i in value))
    if isinstance(value, dict):
        if (key := nested_key(value)) is not None:
            outer = columns.row(Record(where, value))
            rows = [_inheriting(_item(item, where, columns), outer) for item in value[key]]
            return Listing(rows, sentences=True, spoken=key in TRANSCRIPT_KEYS and "text" in value[key][0])
        row = columns.row(Record(where, value))
        if isinstance(row.values.get("sentence"), list):
            return Listing(_parallel_lists(row, columns), sentences=True)
        if isinstance(row.values.get("sentence"), str):
            return Listing([_with_edges(row)], sentences=False)
    raise DataError(
        f"{where}: there is no caption here. Give a text, a list of texts, or a record with 'sentences' "
        "(map another key with --columns sentence=NAME)."
    )


def unpack_table_row(record: Record, columns: Columns) -> Listing:
    """Unpack a table's row, whose cells may hold lists that were saved as text."""
    if nested_key(record.cells) is not None:
        return unpack(record.cells, record.where, columns)
    row = columns.row(record)
    if "sentence" not in row.values:
        raise columns.missing(record.where, record.cells)
    for cell in row.values.values():
        if isinstance(cell, UnusableCell):
            raise DataError(f"{row.where}: {cell.problem}. Format the column as text, and type the value again.")
    text = row.values["sentence"]
    if isinstance(text, str):
        text = row.values["sentence"] = _list_in_cell(text, row.where) or text
    if isinstance(text, list):
        rows = _parallel_lists(row, columns)
        return Listing(rows, any("start" in row.values for row in rows) or not all(isinstance(t, str) for t in text))
    if text is None or isinstance(text, dict) or not str(text).strip():
        raise DataError(f"{row.where}: the sentence is missing. Fill it in, or remove the row.")
    row.values["sentence"] = as_written(text)
    return Listing([_with_edges(row)], sentences=False)


def nested_key(record: Mapping[Any, Any]) -> str | None:
    """Return the key under which a record lists its video's captions as further records, if it does."""
    for key in NESTING_KEYS:
        match record.get(key):
            case [dict(), *_]:
                return key
            case [] if key == "annotations":
                return key
    return None


def _item(item: Any, where: str, columns: Columns) -> Row:
    if isinstance(item, str):
        return Row(where, {"sentence": item}, {}, {})
    if isinstance(item, dict):
        if item.keys() == {"segment", "score"}:  # A proposal, which has no caption.
            item = {"sentence": "", "timestamp": item["segment"], "proposal_score": item["score"]}
        row = columns.row(Record(where, item))
        if isinstance(row.values.get("sentence"), str):
            return _with_edges(row)
    raise DataError(
        f"{where}: a caption has no text. Give each a 'sentence' that is a string "
        "(map another key with --columns sentence=NAME)."
    )


def _parallel_lists(row: Row, columns: Columns) -> list[Row]:
    """Pair a list of sentences with the lists of times beside it."""
    texts = row.values["sentence"]
    if any(isinstance(text, dict) for text in texts):
        return [_inheriting(_item(text, row.where, columns), row) for text in texts]
    rows = [Row(row.where, _item(text, row.where, columns).values, row.units, row.unused) for text in texts]
    for field in ("span", "start", "end"):
        if (times := _literal(row.values.get(field))) in (None, "", []):
            continue
        is_pairs = isinstance(times, list) and all(isinstance(pair, list | tuple | dict | None) for pair in times)
        if not isinstance(times, list) or (field == "span" and not is_pairs and len(times) == 2):
            times = [times] * len(rows)  # Several descriptions of one event.
        if len(times) != len(rows):
            raise DataError(f"{row.where}: its sentences and timestamps differ in number. Give one pair each.")
        for caption, time in zip(rows, times, strict=True):
            caption.values[field] = time
    return [_inheriting(_with_edges(caption), row) for caption in rows]


def _inheriting(caption: Row, video: Row) -> Row:
    """Give a caption the length and frame rate of the record that contains it."""
    inherited: dict[str, Any] = {field: video.values[field] for field in ("fps", "frames") if field in video.values}
    if "duration" in video.values and not isinstance(video.values["duration"], list):
        inherited["video_duration"] = video.values["duration"]
    units = {"video_duration": video.units["duration"]} if "duration" in video.units else {}
    return Row(caption.where, inherited | caption.values, {**caption.units, **units}, caption.unused)


def _with_edges(row: Row) -> Row:
    """Split a pair of times into ``start`` and ``end``, unless the row has those already."""
    pair = _literal(row.values.pop("span", None))
    if pair in (None, "", []) or row.values.get("end") not in (None, ""):
        return row
    if isinstance(pair, dict):
        edges = Columns().row(Record(row.where, pair)).values
        pair = [edges[edge] for edge in ("start", "end") if edge in edges]
    elif isinstance(pair, str) and (written := _RANGE.fullmatch(pair)):
        pair = list(written.groups())
    if not isinstance(pair, list | tuple) or len(pair) != 2:
        raise DataError(
            f"{row.where}: the timestamp {str(pair)[:40]} is not a pair. Write [start, end], or use two columns."
        )
    row.values["start"], row.values["end"] = pair
    if unit := row.units.get("span"):
        return row._replace(units={**row.units, "start": unit, "end": unit})
    return row


def _list_in_cell(text: str, where: str) -> list[Any] | None:
    """Read a list of captions that Python, NumPy or JSON wrote into one cell. Return None for ordinary text."""
    text = text.strip()
    if _LIST_OF_TEXTS.fullmatch(text):
        quoted = re.findall(_QUOTED, text, re.DOTALL)
        if text[0] == "[" or len(quoted) > 1:
            return [_unquoted(item, where) for item in quoted]
    if not _LOOKS_LIKE_LIST.fullmatch(text):
        return None
    if not isinstance(items := _literal(text), list):
        raise DataError(f"{where}: the sentence cell holds a malformed list. Give each sentence its own row.")
    return items


def _unquoted(quoted: str, where: str) -> Any:
    if "\\" not in quoted:
        return quoted[1:-1]
    # JSON, unlike Python, writes an emoji as two escapes.
    return parse_json(quoted, where) if quoted[0] == '"' and "\\u" in quoted else _literal(f"[{quoted}]")[0]


def _literal(cell: Any) -> Any:
    """Parse a list or a tuple that was saved as text. Anything else is returned as it is, less outer spaces."""
    if not isinstance(cell, str) or not (cell := cell.strip()).startswith(("[", "(")):
        return cell
    try:
        with warnings.catch_warnings(action="ignore"):  # About odd escapes.
            parsed = ast.literal_eval(cell)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return cell
    return list(parsed) if isinstance(parsed, list | tuple) else cell
