"""Finding each field in a record: by its usual names, or by the name or path that a mapping gives."""

import ast
import json
import re
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import jmespath
from jmespath.exceptions import JMESPathError

from vidpara.errors import DataError, reason, require_choice
from vidpara.readers.layouts import FIELDS, LAYOUTS, SETTINGS, TIME_FIELDS, VAGUE_NAMES, Layout
from vidpara.readers.times import UNITS, as_number

_ROWS = ("sentences", "references")
_USUAL = {name: (f, rank) for f in FIELDS for rank, name in enumerate(FIELDS[f].replace("_", "").split())}
_QUALIFIER = re.compile(r"(?i)[(\[](.*)[)\]]| - (\S*:\S*|ss\.msec|msec|pal\S*|ntsc)\s*$")  # Or as in ELAN.
_PATH_NAME = re.compile(r"""'[^']*'|(\.?)(?:"([^"]*)"|([^\W\d]\w*+)(?! *\())""")
_WORD_BREAK = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])")


class SourceRecord(NamedTuple):
    """A table's row or a JSON object, with its place for messages, and its video if it stands under that name."""

    where: str
    cells: Mapping[Any, Any]
    video: str | None = None


class Column(NamedTuple):
    """Where a field is: in the cell of one name, or at a JMESPath `path` into the cells of several."""

    names: tuple[Any, ...]
    unit: str | None = None
    path: str | None = None

    def read(self, record: SourceRecord) -> Any:
        """Return the field's value in `record`."""
        if self.path is None:
            return record.cells.get(self.names[0])
        cells = {key: parsed(record.cells.get(name)) for name in self.names for key in (name, snake_case(name))}
        try:
            return jmespath.search(self.path, cells)
        except (JMESPathError, TypeError) as error:
            raise DataError(f"{record.where}: the path {self.path} fails ({reason(error)}). Check it.") from None


class Columns:
    """The mapping for one file: the user's entries, then its layout's, then the usual names.

    Attributes:
        given: The user's ``columns``: a name, a path or ``"none"`` for any field, and a value for any setting.
        chosen: Those, over the layout's.
        unmet: The entries of `given` that no record has matched so far.
    """

    def __init__(self, given: Mapping[str, Any] | None = None, layout: Layout | None = None) -> None:
        self.given, self.layout = {key: str(value) for key, value in (given or {}).items()}, layout or Layout()
        self.chosen = {**self.layout.columns, **self.given}
        for key, value in self.given.items():
            require_choice("A key of columns", key, [*FIELDS, *SETTINGS])
            require_choice(f"{key} in columns", value, {"unit": UNITS, "rows": _ROWS}.get(key, [value]))
        self.fps = as_number(self.given.get("fps"))
        settled = {*SETTINGS, "records", "fps" if self.fps else ""}  # "records" may lie above any record.
        self.unmet = {key: name for key, name in self.given.items() if key not in settled and name != "none"}
        self._found: dict[tuple[Any, ...], dict[str, Column]] = {}

    def find(self, names: Iterable[Any]) -> dict[str, Column]:
        """Return the column of each field that a record with these names has."""
        if (names := tuple(names)) not in self._found:
            found = {f: column for f in self.given if f in FIELDS and (column := locate(self.given[f], names))}
            self.unmet = {field: name for field, name in self.unmet.items() if field not in found}
            free = [name for name in names if all(c.path or name not in c.names for c in found.values())]
            usual = _by_usual_names(free)
            if self.layout.sparse and "sentence" in self.layout.columns:  # BORIS's "Description" is the session's.
                usual.pop("sentence", None)
            for field in FIELDS:
                if field not in found and self.chosen.get(field) != "none":
                    declared = field in self.layout.columns and locate(self.layout.columns[field], free)
                    if column := declared or usual.get(field):
                        found[field] = column
            self._found[names] = found
        return self._found[names]

    def unused(self, names: Collection[Any]) -> list[Any]:
        """Return those of a record's names that hold no field."""
        used = {name for column in self.find(names).values() for name in column.names}
        return [name for name in names if name not in used]

    def is_certain(self, field: str, names: Collection[Any]) -> bool:
        """Whether a record has the column of `field` that was chosen or, for the video, one that clearly says so."""
        column = self.find(names).get(field)
        is_chosen = field in self.chosen and locate(self.chosen[field], names) is not None
        return is_chosen or (field == "video" and column is not None and plain_name(column.names[0]) not in VAGUE_NAMES)


def layout_of(cells: Mapping[Any, Any], layouts: Mapping[str, Layout] = LAYOUTS) -> Layout:
    """Return the first of `layouts` whose marks a record has, or else the plain layout."""
    bare = {_WORD_BREAK.sub("", str(name)).casefold(): parsed(cell) or True for name, cell in cells.items()}
    return next((one for one in layouts.values() if jmespath.search(one.marks.replace("_", ""), bare)), Layout())


def locate(wanted: str, names: Collection[Any]) -> Column | None:
    """Find a column by its name or by a path, either of which may be followed by a unit, as in ``t0 (ms)``."""
    if wanted in names:
        return Column((wanted,), unit_of(wanted))
    path, _, suffix = wanted.rpartition("(")
    unit = unit_of(f"({suffix}") if path else None
    path, unit = (path.strip(), unit) if unit in (*UNITS.values(), "h:mm") else (wanted, None)
    matches = [name for text in (wanted, path) for name in names if str(name).casefold() == text.casefold()]
    if not matches and (roots := tuple(name for name in names if {name, snake_case(name)} & _roots_of(path))):
        return Column(roots, unit, path)
    matches += [n for n in names if plain_name(n) == plain_name(path) != "" and unit_of(path) in (None, unit_of(n))]
    return Column((matches[0],), unit or unit_of(matches[0])) if matches else None


def leaves(cells: Mapping[Any, Any], path: str = "") -> Iterator[tuple[str, str]]:
    """Yield each text in a record, however deep, after the name or the path by which `locate` finds it."""
    for name, cell in cells.items():
        key = name if re.fullmatch(r"[A-Za-z_]\w*", str(name), re.ASCII) else json.dumps(str(name), ensure_ascii=False)
        match parsed(cell):
            case dict(inner):
                yield from leaves(inner, f"{path}{key}.")
            case [dict(inner), *_]:
                yield from leaves(inner, f"{path}{key}[].")
            case str(text) | [str(text), *_]:
                yield path + key if path else str(name), text


def parsed(cell: Any) -> Any:
    """Parse a list or an object that JSON or Python wrote into a cell. Return anything else as it is."""
    if isinstance(cell, str) and cell.lstrip().startswith(("[", "(", "{")):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError), warnings.catch_warnings(action="ignore"):
                if isinstance(value := parse(cell.strip()), list | tuple | dict):
                    return list(value) if isinstance(value, tuple) else value
    return cell


@lru_cache(maxsize=1024)
def snake_case(name: object) -> str:
    """Turn ``Start Time (s)`` and ``startTime`` into ``start_time``."""
    return "_".join(word.casefold() for word in _WORD_BREAK.split(_QUALIFIER.sub("", str(name))) if word)


def plain_name(name: object) -> str:
    """Make ``Start Time (s)``, ``STARTTIME`` and ``start_time`` equal."""
    return snake_case(name).replace("_", "")


def unit_of(name: object) -> str | None:
    """Return the unit that a column's name states: a value of `UNITS`, ``"h:mm"``, or an unknown one as written."""
    if qualifier := _QUALIFIER.search(str(name)):
        text = (qualifier[1] or qualifier[2] or "").casefold().strip(" .").removeprefix("in ")
        if re.fullmatch(r"\w+(:[\w.,]+)+", text):  # A clock format, such as mm:ss.
            return "h:mm" if re.fullmatch(r"h+:mm?", text) else "s"
        return UNITS.get(text, text) or None
    return next((UNITS[word] for word in snake_case(name).split("_") if word in UNITS), None)


def _by_usual_names(names: Iterable[Any]) -> dict[str, Column]:
    """Find each field's most usual name. Of several columns for one time, one that needs no frame rate comes first."""
    ranked = []
    for name in names:
        without_unit = "".join(word for word in snake_case(name).split("_") if word not in UNITS and word != "in")
        field, rank = _USUAL.get(plain_name(name)) or _USUAL.get(without_unit, ("", 0))
        if field in TIME_FIELDS or plain_name(name) in _USUAL:
            ranked.append((field in TIME_FIELDS and unit_of(name) not in (None, "s", "ms"), rank, field, name))
    return {field: Column((name,), unit_of(name)) for *_, field, name in sorted(ranked, key=lambda r: r[:2])[::-1]}


@lru_cache
def _roots_of(path: str) -> set[str]:
    """Return the names at which a JMESPath expression may enter a record. A bare name is no path."""
    with suppress(JMESPathError):
        if jmespath.compile(path).parsed["type"] != "field":
            return {quoted or bare for after_dot, quoted, bare in _PATH_NAME.findall(path) if not after_dot}
    return set()
