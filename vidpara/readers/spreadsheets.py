"""Reading Excel workbooks as their cells are displayed, which is not always how they are stored."""

import datetime
import io
import re
import zipfile
import zlib
from collections import defaultdict
from typing import Any, NamedTuple

from vidpara.errors import DataError
from vidpara.paths import PathLike
from vidpara.storage.text_files import read_bytes

EXCEL_SUFFIXES = {".xlsx", ".xlsm", ".xls"}

_LITERAL = r'(?:"[^"]*"|\\.)*'
_PADDED = re.compile(rf"({_LITERAL})(0+)({_LITERAL})")  # Number formats such as 000 and "clip"00.
_HOURS_AND_MINUTES = re.compile(r"(\[\$[^]]*\])?\[?h+\]?:mm( AM/PM)?(;@)?", re.IGNORECASE)


class UnusableCell(NamedTuple):
    """Stands in for a cell that has lost its meaning. It is an error only in a column that is used."""

    problem: str


def read_sheets(path: PathLike) -> dict[str, list[tuple[str, list[Any]]]]:
    """Return, by sheet title, the rows that are not blank, each with its place for messages."""
    import openpyxl

    try:
        book = openpyxl.load_workbook(io.BytesIO(read_bytes(path)), data_only=True)
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError, TypeError, OSError, SyntaxError):
        raise DataError(f"{path}: not an .xlsx workbook. Save it as .xlsx or as CSV.") from None
    return {sheet.title: _rows(sheet, path) for sheet in book.worksheets}


def _rows(sheet: Any, path: PathLike) -> list[tuple[str, list[Any]]]:
    # The public iterators create every cell up to the last formatted one, which can be millions.
    filled = [cell for cell in sheet._cells.values() if cell.value is not None and str(cell.value).strip()]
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
    return [
        (f"{path}, row {number}", [cells.get(column) for column in range(1, max(cells) + 1)])
        for number, cells in sorted(rows.items())
    ]


def _displayed(cell: Any, typed: bool) -> Any:
    from openpyxl.utils.escape import unescape

    value = cell.value
    if cell.data_type == "e":
        return UnusableCell(f"the cell {cell.coordinate} holds the error {value}")
    if isinstance(value, str):
        return re.sub(r"\r\n?", "\n", unescape(value))
    if isinstance(value, datetime.datetime):
        if cell.number_format.replace("\\", "").lower().startswith("yyyy-mm-dd") and value.time() == datetime.time():
            return value.date().isoformat()
        return UnusableCell(f"Excel turned the cell {cell.coordinate} into a date")
    if isinstance(value, datetime.time | datetime.timedelta):
        minutes, rest = divmod(_clock_seconds(cell), 60)
        if typed and _shows_no_seconds(cell):
            return f"{minutes // 60:.0f}:{minutes % 60:02.0f}"
        if minutes >= 24 * 60 and not rest:  # What becomes of a typed 25:30.
            return UnusableCell(f"Excel took the minutes in the cell {cell.coordinate} for hours")
        return datetime.timedelta(minutes=minutes, seconds=rest)
    if type(value) is int and (padded := _PADDED.fullmatch(cell.number_format)):
        before, zeros, after = (re.sub(r'["\\]', "", part) for part in padded.groups())
        return f"{before}{value:0{len(zeros)}}{after}"
    return value


def _shows_no_seconds(cell: Any) -> bool:
    is_time = isinstance(cell.value, datetime.time | datetime.timedelta)
    return is_time and _HOURS_AND_MINUTES.fullmatch(cell.number_format.replace("\\", "")) is not None


def _clock_seconds(cell: Any) -> float:
    if isinstance(time := cell.value, datetime.timedelta):
        return time.total_seconds()
    return time.hour * 3600 + time.minute * 60 + time.second + time.microsecond / 1e6
