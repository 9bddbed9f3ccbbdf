"""Reading the rows of a CSV file with any usual separator, or of an Excel workbook."""

import csv
import io
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from vidpara.errors import DataError, first_few, reason, warn
from vidpara.paths import PathLike
from vidpara.readers.columns import Columns, Record
from vidpara.readers.fields import plain_name, unit_of
from vidpara.readers.spreadsheets import EXCEL_SUFFIXES, read_sheets
from vidpara.storage.text_files import read_text

HEADER_WITHIN = 20  # Titles and notes may fill this many rows above the header.
SEPARATORS = ",;\t|"

Grid = Iterator[tuple[str, Sequence[Any]]]  # The rows that are not blank, each with its place for messages.


def read_table(path: PathLike, columns: Columns, encoding: str | None = None) -> list[Record]:
    """Read the rows below the header that are not blank. Ids stay as they are written: ``007`` is not 7."""
    if Path(path).suffix.lower() not in EXCEL_SUFFIXES:
        return parse_table(read_text(path, encoding), str(path), columns)
    sheets = read_sheets(path)
    tables = [title for title, rows in sheets.items() if any(columns.is_header(r) for _, r in rows[:HEADER_WITHIN])]
    if len(tables) > 1:
        warn(f"{path}: the sheets {first_few(tables)} all hold captions, and only the first is read. Save each apart.")
    return _first_table(str(path), [iter(rows) for rows in sheets.values()], columns)


def parse_table(text: str, where: str, columns: Columns) -> list[Record]:
    """Read CSV text, with the first separator under which it has a header."""
    text = "\n".join(line.rstrip(" ") for line in text.split("\n"))
    return _first_table(where, [_csv_rows(text, where, separator) for separator in SEPARATORS], columns)


def starts_with_header(text: str, columns: Columns) -> bool:
    """Whether a text's first line is the header of a table of captions."""
    first = text.lstrip().partition("\n")[0]
    return any(columns.is_header(first.split(separator)) for separator in SEPARATORS)


def _csv_rows(text: str, where: str, separator: str) -> Grid:
    # Whisper never quotes a cell, so a segment that opens with a quotation mark is plain text.
    quoting: Any = csv.QUOTE_NONE if text.startswith("start\tend\ttext\n") else csv.QUOTE_MINIMAL
    reader = csv.reader(io.StringIO(text), delimiter=separator, quoting=quoting, skipinitialspace=True, strict=True)
    yield from ((f"{where}, line {reader.line_num}", cells) for cells in reader if any(map(_filled, cells)))


def _first_table(name: str, grids: Sequence[Grid], columns: Columns) -> list[Record]:
    """Use the first grid (a sheet, or a choice of separator) in which a header can be found."""
    likeliest: Sequence[Any] = []
    for grid in grids:
        try:
            for number, (where, header) in enumerate(islice(grid, HEADER_WITHIN)):
                if columns.is_header(header):
                    if records := _below_header(where, header, grid, columns):
                        return records
                    raise DataError(f"{name}: there are no rows below the header. Check that it is the right file.")
                if number == 0 and len(header) > len(likeliest):
                    likeliest = header
        except csv.Error:
            continue
    raise columns.missing(name, [cell for cell in likeliest if _filled(cell)])


def _below_header(where: str, header: Sequence[Any], grid: Grid, columns: Columns) -> list[Record]:
    for field, name in columns.find(header).items():
        alike = [other for other in header if (plain_name(other), unit_of(other)) == (plain_name(name), unit_of(name))]
        if field == "sentence" and columns.renamed.get(field) != name:  # Such as "caption (en)" and "caption (de)".
            alike = [other for other in header if plain_name(other) == plain_name(name)]
        if len(alike) > 1:
            raise DataError(f"{where}: two columns are named {alike[0]!r} and {alike[1]!r}. Keep one of them.")
    named = {name: index for index, name in enumerate(header) if _filled(name)}
    width = max(named.values()) + 1
    records = []
    try:
        for where, cells in grid:
            if any(map(_filled, cells[width:])):
                raise DataError(f"{where}: more cells than the header has. Put quotes around text with a separator.")
            if list(cells[:width]) != list(header[:width]):  # Files that were joined repeat the header.
                records.append(Record(where, {name: cells[i] if i < len(cells) else None for name, i in named.items()}))
    except csv.Error as error:
        raise DataError(f"{where}: the next row is malformed ({reason(error)}). Check its quotes.") from None
    return records


def _filled(cell: Any) -> bool:
    return cell is not None and bool(str(cell).strip())


def read_csv(path: PathLike, required: Sequence[str]) -> list[Record]:
    """Read a table's rows, each with its place for messages. Refuse a table that lacks a `required` column."""
    columns = Columns(dict(zip(("video", "sentence"), required, strict=False)))
    records = read_table(path, columns)
    if absent := [name for name in required if name not in records[0].cells]:
        raise DataError(f"{path}: there is no column {first_few(absent)}. Check that it is the right file.")
    return records
