"""Reading the rows of a CSV file with any usual separator, or of an Excel workbook as it is displayed."""

import csv
import datetime
import io
import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, zip_longest
from typing import Any, NamedTuple

from vidpara.errors import DataError, UnclearError, first_few, reason, warn
from vidpara.paths import PathLike
from vidpara.readers.columns import Columns, SourceRecord, layout_of, plain_name
from vidpara.readers.layouts import TIME_FIELDS, advice
from vidpara.readers.times import seconds
from vidpara.storage.text_files import read_bytes, read_text

EXCEL_SUFFIXES = {".xlsx", ".xlsm", ".xls"}
HEADER_WITHIN = 30  # Titles and notes may fill this many rows above the header.
SEPARATORS = ",;\t|"

_VALUE = re.compile(r"[\d:.,]+|.*\w\.\w{3,4}|.+ .+[.!?]")  # A time, a file or a sentence, which is no column's name.
_GUARD = re.compile(r"^'(?='*[=+\-@])")  # vidpara's CSV has it before what a spreadsheet would compute.
_LITERAL = r'(?:"[^"]*"|\\.)*'
_PADDED = re.compile(rf"({_LITERAL})(0+)({_LITERAL})")  # Number formats such as 000 and "clip"00.
_HOURS_AND_MINUTES = re.compile(r"(\[\$[^]]*\])?\[?h+\]?:mm( AM/PM)?(;@)?", re.IGNORECASE)

_Line = tuple[int, Sequence[Any]]  # A row that is not blank, after its number.


class _Spoiled(NamedTuple):
    """Stands in for a cell that has lost its meaning. It is an error only in a column that is used."""

    problem: str


def read_csv(path: PathLike, required: Sequence[str]) -> list[tuple[str, Mapping[str, Any]]]:
    """Read a table's rows, each with its place for messages. Refuse a table that lacks a `required` column."""
    records = parse_csv(read_text(path, advise=False), str(path), Columns({"video": required[0]}))
    if absent := [name for name in required if name not in records[0].cells]:
        raise DataError(f"{path}: there is no column {first_few(absent)}. Check that it is the right file.")
    return [(record.where, record.cells) for record in records]


def parse_csv(text: str, name: str, columns: Columns) -> list[SourceRecord]:
    """Read the rows below the header. Ids stay as they are written: ``007`` is not 7."""
    lines = [line.rstrip(" ") + "\n" for line in text.split("\n")]
    tops = {separator: list(islice(_csv_rows(lines, separator, name), HEADER_WITHIN)) for separator in SEPARATORS}
    separator, header = _best_header(tops, columns, name)
    return _records(list(_csv_rows(lines, separator, name, header)), f"{name}, line", columns)


def read_workbook(path: PathLike, columns: Columns) -> list[SourceRecord]:
    """Read the first sheet that has the columns of a table of captions."""
    import openpyxl

    try:
        book = openpyxl.load_workbook(io.BytesIO(read_bytes(path)), data_only=True)
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError, TypeError, OSError, SyntaxError):
        raise DataError(f"{path}: not an .xlsx workbook. Save it as .xlsx or as CSV.") from None
    sheets = {sheet.title: _sheet_rows(sheet) for sheet in book.worksheets}
    tops = {title: rows[:HEADER_WITHIN] for title, rows in sheets.items()}
    if len(tables := [title for title in tops if any(_fields_in(row, columns) > 1 for _, row in tops[title])]) > 1:
        warn(f"{path}: the sheets {first_few(tables)} all hold captions, and only the first is read. Save each apart.")
    title, header = _best_header({title: tops[title] for title in tables[:1] or tops}, columns, str(path))
    return _records([row for row in sheets[title] if row[0] >= header], f"{path}, row", columns)


def looks_like_table(text: str, columns: Columns) -> bool:
    """Whether a text has the header of a table of captions near its top, or is separated by tabs."""
    lines = [line for line in text[:20_000].split("\n") if line.strip()][:HEADER_WITHIN]
    if 2 * sum("\t" in line.strip() for line in lines) > len(lines) > 1:
        return True
    return any(_fields_in(line.split(separator), columns) > 1 for line in lines for separator in SEPARATORS)


def _csv_rows(lines: Sequence[str], separator: str, name: str, header: int | None = None) -> Iterator[_Line]:
    """Yield the rows that are not blank. Quotes must pair up from the `header` on, but not in the notes above it."""
    # Whisper never quotes a cell, so a segment that opens with a quotation mark is plain text.
    quoting: Any = csv.QUOTE_NONE if lines[0] == "start\tend\ttext\n" else csv.QUOTE_MINIMAL
    number = first = header or 1
    rest = islice(lines, first - 1, None)
    reader = csv.reader(rest, delimiter=separator, quoting=quoting, skipinitialspace=True, strict=bool(header))
    try:
        for cells in reader:
            if any(map(_filled, cells)):
                yield number, [cell.strip() for cell in cells]
            number = first + reader.line_num
    except csv.Error as error:
        if header:
            raise DataError(f"{name}, line {number}: it is malformed ({reason(error)}). Check its quotes.") from None


def _fields_in(row: Sequence[Any], columns: Columns) -> int:
    """Count the fields that a row would name if it were the header."""
    names = {cell: cell for cell in row if _filled(cell)}
    return len(Columns(columns.given, layout_of(names)).find(names)) if len(row) > 1 else 0


def _best_header(tops: dict[str, list[_Line]], columns: Columns, name: str) -> tuple[str, int]:
    """Choose, among sheets or separators, the row that names most fields, or else the first full row of a table."""
    ranks = {
        (key, number): (_fields_in(row, columns), 1 < len(row) == len(below), _filled(row[-1]), -number, len(row))
        for key, top in tops.items()
        for (number, row), (_, below) in zip_longest(top, top[1:], fillvalue=(0, ()))
    }
    if not ranks:
        raise DataError(f"{name}: there are no rows in it. Check that it is the right file.")
    return max(ranks, key=ranks.__getitem__)


def _records(rows: Sequence[_Line], place: str, columns: Columns) -> list[SourceRecord]:
    """Name each row's cells by the first row or, if that is no header, by their positions."""
    top, names = rows[0]
    if _fields_in(names, Columns()) < 2 and any(_VALUE.fullmatch(str(cell)) for cell in names):
        names = [str(position) for position in range(1, 1 + max(len(cells) for _, cells in rows))]
    named = {cell: position for position, cell in enumerate(names) if _filled(cell)}
    found = Columns(columns.given, layout := layout_of(named)).find(named)
    if layout.own:
        rows = [(number, [_GUARD.sub("", c) if isinstance(c, str) else c for c in cells]) for number, cells in rows]
    for field, name in ((field, column.names[0]) for field, column in found.items()):
        is_open = field not in (*columns.given, *TIME_FIELDS)  # Then "caption (en)" is like "caption (de)".
        if len(alike := [n for n in names if n == name or (is_open and plain_name(n) == plain_name(name))]) > 1:
            choice = "Keep one of them." if alike[0] == alike[1] else f"Add {advice(**{field: name})} to choose."
            raise UnclearError(f"{place} {top}: two columns are named {alike[0]!r} and {alike[1]!r}.", choice)
    records, width = [], max(named.values()) + 1
    for number, cells in rows:
        where = f"{place} {number}"
        if any(map(_filled, cells[width:])):
            raise DataError(f"{where}: more cells than the header has. Put quotes around text with a separator.")
        if list(cells[:width]) != list(names[:width]):  # Files that were joined repeat the header.
            records.append(SourceRecord(where, {n: cells[i] if i < len(cells) else None for n, i in named.items()}))
            for cell in (records[-1].cells[used] for column in found.values() for used in column.names):
                if isinstance(cell, _Spoiled):
                    raise DataError(f"{where}: {cell.problem}. Format the column as text, and type the value again.")
    if not records:
        raise DataError(f"{place} {top}: there are no rows below the header. Check that it is the right file.")
    return records


def _filled(cell: Any) -> bool:
    return cell is not None and bool(str(cell).strip())


def _sheet_rows(sheet: Any) -> list[_Line]:
    # The public iterators create every cell up to the last formatted one, which can be millions.
    filled = [cell for cell in sheet._cells.values() if _filled(cell.value)]
    # Excel stores a typed 1:23 as an hour and 23 minutes. Real clock times would have seconds in some cell.
    typed = not any(_clock_seconds(cell) % 60 for cell in filled if _shows_no_seconds(cell))
    rows: dict[int, dict[int, Any]] = defaultdict(dict)
    for cell in filled:
        rows[cell.row][cell.column] = _displayed(cell, typed)
    for merged in sheet.merged_cells.ranges:
        if (value := rows.get(merged.min_row, {}).get(merged.min_col)) is not None:
            for number in range(merged.min_row + 1, merged.max_row + 1):
                if number in rows:
                    rows[number][merged.min_col] = value
    return [(number, [*map(cells.get, range(1, max(cells) + 1))]) for number, cells in sorted(rows.items())]


def _displayed(cell: Any, typed: bool) -> Any:
    from openpyxl.utils.escape import unescape

    value = cell.value
    if cell.data_type == "e":
        return _Spoiled(f"the cell {cell.coordinate} holds the error {value}")
    if isinstance(value, str):
        return re.sub(r"\r\n?", "\n", unescape(value))
    if isinstance(value, datetime.datetime):
        if cell.number_format.replace("\\", "").lower().startswith("yyyy-mm-dd") and value.time() == datetime.time():
            return value.date().isoformat()
        return _Spoiled(f"Excel turned the cell {cell.coordinate} into a date")
    if isinstance(value, datetime.time | datetime.timedelta):
        minutes, rest = divmod(_clock_seconds(cell), 60)
        if typed and _shows_no_seconds(cell):
            return f"{minutes // 60:.0f}:{minutes % 60:02.0f}"
        if minutes >= 24 * 60 and not rest:  # What becomes of a typed 25:30.
            return _Spoiled(f"Excel took the minutes in the cell {cell.coordinate} for hours")
        return datetime.timedelta(minutes=minutes, seconds=rest)
    if type(value) is int and (padded := _PADDED.fullmatch(cell.number_format)):
        before, zeros, after = (re.sub(r'["\\]', "", part) for part in padded.groups())
        return f"{before}{value:0{len(zeros)}}{after}"
    return value


def _shows_no_seconds(cell: Any) -> bool:
    is_time = isinstance(cell.value, datetime.time | datetime.timedelta)
    return is_time and _HOURS_AND_MINUTES.fullmatch(cell.number_format.replace("\\", "")) is not None


def _clock_seconds(cell: Any) -> float:
    return seconds(cell.value, cell.coordinate) or 0.0
