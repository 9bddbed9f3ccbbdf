"""Finding which column of a table, or which key of a JSON record, holds each field."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from vidpara.errors import DataError, first_few, require_choice, warn
from vidpara.readers.fields import NAMES, TIME_FIELDS, find_field, plain_name, unit_of


class Record(NamedTuple):
    """A table's row or a JSON object, under the file's own column names. `where` locates it in messages."""

    where: str
    cells: Mapping[Any, Any]


class Row(NamedTuple):
    """A record with its columns identified.

    Attributes:
        where: The file and line, for messages.
        values: By field. A field that the record lacks is absent.
        units: By field, for the times whose column states a unit.
        unused: The cells that belong to no field, by column name.
    """

    where: str
    values: dict[str, Any]
    units: Mapping[str, str]
    unused: Mapping[Any, Any]


class Columns:
    """Identifies columns by their usual names, and by the names that the user gives.

    Args:
        renamed: The file's own column name for any field. It may add a unit, as in ``{"start": "begin (ms)"}``.
        strict: Whether a table that lacks a renamed column is refused, or read by the usual names with a warning.
    """

    def __init__(self, renamed: Mapping[str, str] | None = None, strict: bool = True) -> None:
        self.renamed, self.strict = dict(renamed or {}), strict
        for field in self.renamed:
            require_choice("A key of columns", field, NAMES)
        self._found: dict[tuple[Any, ...], tuple[dict[str, Any], dict[str, str], list[Any]]] = {}

    def find(self, names: Iterable[Any]) -> dict[str, Any]:
        """Return the name of each field that is among `names`."""
        return self._identify(tuple(names))[0]

    def row(self, record: Record) -> Row:
        """Identify one record's columns."""
        where, cells = record
        found, units, unused = self._identify(tuple(cells))
        return Row(where, {field: cells[name] for field, name in found.items()}, units, {n: cells[n] for n in unused})

    def is_header(self, names: Collection[Any]) -> bool:
        """Whether these name the columns of a table of captions: the text, and the video or the times."""
        found = self.find(names)
        return "sentence" in found and not found.keys().isdisjoint({"video", "start", "span"})

    def check_renamed(self, where: str, names: Collection[Any]) -> None:
        """Refuse, or warn about, a table that lacks a column that the user named."""
        if absent := [repr(wanted) for wanted in self.renamed.values() if _named(wanted, names) is None]:
            problem = f"{where}: there is no column {first_few(absent)} among {_listed(names)}"
            if self.strict:
                raise DataError(f"{problem}. Check the names in --columns or columns=.")
            warn(f"{problem}, so this file is read by the usual column names.")

    def missing(self, where: str, names: Collection[Any]) -> DataError:
        """Return the error for a table whose video or sentence column was not found."""
        fields = [field for field in ("video", "sentence") if field not in self.find(names)] or ["video"]
        wanted = ", ".join(self.renamed.get(needed, needed) for needed in ("video", "sentence"))
        return DataError(
            f"{where}: needs the columns {wanted}, and has {_listed(names)}. Add a header row, rename them, "
            f"or map them with --columns {' '.join(f'{field}=NAME' for field in fields)} "
            f"(in Python, columns={dict.fromkeys(fields, 'NAME')})."
        )

    def _identify(self, names: tuple[Any, ...]) -> tuple[dict[str, Any], dict[str, str], list[Any]]:
        if names not in self._found:
            found = {f: name for f, wanted in self.renamed.items() if (name := _named(wanted, names)) is not None}
            stated = {field: unit_of(self.renamed[field]) for field in found}
            for field in NAMES:
                free = [name for name in names if name not in found.values()]
                if field not in found and (name := find_field(field, free)) is not None:
                    found[field] = name
            units = {f: unit for f in TIME_FIELDS if f in found and (unit := stated.get(f) or unit_of(found[f]))}
            self._found[names] = found, units, [name for name in names if name not in found.values()]
        return self._found[names]


def _named(wanted: str, names: Collection[Any]) -> Any:
    if wanted in names:
        return wanted
    return next((name for name in names if plain_name(name) == plain_name(wanted)), None)


def _listed(names: Collection[Any]) -> str:
    return first_few([repr(str(name)[:40]) for name in names], 8) or "none"
