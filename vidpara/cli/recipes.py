"""Recipes: reading them, running one for each of its rows and seeds, and tabulating the scores."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import yaml
from jsonargparse import ArgumentError, ArgumentParser
from pydantic import BaseModel, ConfigDict, ValidationError
from tabulate import tabulate

from vidpara import zoo
from vidpara.cli import report
from vidpara.errors import SettingError, VidparaError, reason, require_choice
from vidpara.metrics.evaluation import LABELS
from vidpara.runtime import is_main_process
from vidpara.storage.text_files import read_text

Scores: TypeAlias = Mapping[str, float]

_FORMATS = {"markdown": "pipe", "latex": "latex_booktabs"}


class Recipe(NamedTuple):
    """A recipe's name, its text, and the values that the text holds."""

    name: str
    text: str
    values: dict[str, Any]


class Row(BaseModel):
    """One entry of a recipe's ``rows``. Any other key overrides the recipe's.

    Attributes:
        start_from: An earlier row, whose model this one goes on training.
        published: The scores to print beside the measured ones.
        hidden: Whether it is only a step for other rows to start from, and is not scored.
    """

    model_config = ConfigDict(extra="allow")

    start_from: str | int | None = None
    published: dict[str, float] = {}
    hidden: bool = False

    @property
    def changes(self) -> dict[str, Any]:
        """Its overrides."""
        return self.model_extra or {}


class RowRun(NamedTuple):
    """One row, with one seed. A recipe without rows has a single one, whose name is empty."""

    name: str
    row: Row
    seed: int | None  # One of --seeds.
    config: Any  # Parsed. Its output is that of the whole table.

    def folder(self, name: str | None = None) -> Path:
        """Return this run's folder, or that of the same seed under another `name`."""
        return _seed_folder(Path(self.config.output, _slug(self.name if name is None else name)), self.seed)

    def trained(self, source: str | None) -> str | None:
        """Turn ``RUN/model`` into ``RUN/seed-N/model`` if that exists, so that a seed follows a chain of recipes."""
        if source is None or self.seed is None:
            return source
        path = Path(source)
        for run in list(path.parents)[:2]:  # A stage of a pipeline is one level deeper: RUN/pipeline/captioner.
            if (own := _seed_folder(run, self.seed) / path.relative_to(run)).exists():
                return str(own)
        return source


def add_model_arguments(parser: ArgumentParser, name: str, kind: Any) -> None:
    """Add the fields of a `ModelRecipe`, under `name`."""
    parser.add_argument(f"--{name}.class_path", type=kind, required=name == "model", help="Its class.")
    parser.add_argument(f"--{name}.preset", type=str, default="small", help="The named settings to start from.")
    parser.add_argument(f"--{name}.init_from", type=str | None, help="A trained model to start from instead.")
    parser.add_argument(f"--{name}.init_args", type=dict[str, Any], default={}, help="Constructor arguments.")


def add_table_arguments(parser: ArgumentParser) -> None:
    """Add the flags that repeat a command, and choose what its table shows."""
    parser.add_argument("--seeds", type=int, nargs="+", help="Run once for each seed, in OUTPUT/seed-N, and tabulate.")
    parser.add_argument("--only_rows", type=str, nargs="+", help="Run only these of the recipe's rows.")
    parser.add_argument("--score_on", type=Literal["val", "test"], default="val", help="The split to score after fit.")
    parser.add_argument("--table", type=Literal["markdown", "latex"], default="markdown", help="The table's format.")


def parse_runs(parser: ArgumentParser, command: str, arguments: list[str]) -> list[RowRun]:
    """Parse a command line once for each row of its recipe, and list the runs: all the seeds of each row in turn."""
    recipes, flags = _split_arguments(arguments)
    owner = next((recipe for recipe in reversed(recipes) if recipe.values.get("rows") is not None), None)
    rows = _read_rows(owner.name, owner.values["rows"]) if owner else {"": Row()}
    configs = {}
    for name, row in rows.items():
        recipe = ["--config", _overridden(recipes, row.changes)] if recipes else []
        with parsing(command, f"The row {name}: " if name else ""):
            configs[name] = config = parser.parse_args([*recipe, *flags])
    seeds = config.seeds or []
    if len(set(seeds)) < len(seeds) or not all(0 <= seed < 2**32 for seed in seeds):
        raise SettingError(f"The seeds cannot be {' '.join(map(str, seeds))}. Give distinct ones, from 0 to 2**32 - 1.")
    if config.only_rows and not owner:
        raise SettingError("This recipe has no rows. Omit --only_rows.")
    wanted = _with_origins(config.only_rows or list(rows), rows)
    return [
        RowRun(name, rows[name], seed, configs[name]) for name in rows if name in wanted for seed in seeds or [None]
    ]


@contextmanager
def parsing(command: str, where: str = "") -> Iterator[None]:
    """Turn the parser's errors into one-line messages, which start with `where`."""
    try:
        yield
    except ArgumentError as error:
        raise SettingError(f"{where}{' '.join(str(error).split())[:400]}. See vidpara {command} --help.") from None
    except ValueError as error:  # The parser wraps whatever a constructor raises.
        cause: BaseException = error
        while cause.__cause__ and not isinstance(cause, VidparaError):
            cause = cause.__cause__
        if isinstance(cause, VidparaError):
            raise cause from None
        raise SettingError(f"A setting was refused ({reason(cause)}). Correct it in the recipe or the flags.") from None


def merged(values: dict[str, Any], changes: dict[str, Any], dotted: bool = True) -> dict[str, Any]:
    """Merge nested dicts. Null removes a whole section. With `dotted`, ``a.b: 1`` means ``a: {b: 1}``."""
    result = dict(values)
    for key, value in changes.items():
        name, *inner = str(key).split(".") if dotted else [key]
        for part in reversed(inner):
            value = {part: value}
        if not isinstance(result.get(name), dict) or not isinstance(value, dict | None):
            result[name] = value
        elif value is None:
            del result[name]
        else:
            result[name] = merged(result[name], value, dotted=False)
    return result


def is_table(runs: Sequence[RowRun]) -> bool:
    """Tell whether a recipe has rows or seeds."""
    return bool(runs[0].name) or runs[0].seed is not None


def run_table(runs: Sequence[RowRun], execute: Callable[[RowRun], Scores]) -> str | None:
    """Execute the `runs` in order, and return the table of the scores that they give, if they all give some."""
    scored = []
    for run in runs:
        if run.name and is_main_process():
            report(f"row {run.name}" + ("" if run.seed is None else f", seed {run.seed}"))
        scores = execute(run)
        if not run.row.hidden:
            scored.append((run, scores))
    if not scored or not all(scores for _, scores in scored):
        return None
    cells = _by_row(scored) if runs[0].name else _by_seed(scored)
    if (style := runs[0].config.table) == "markdown":
        cells = [[cell.replace("|", r"\|") for cell in line] for line in cells]
    alignment = ["left"] + ["right"] * (len(cells[0]) - 1)
    return tabulate(cells, "firstrow", _FORMATS[style], colalign=alignment, disable_numparse=True)


# Reading.


def _split_arguments(arguments: list[str]) -> tuple[list[Recipe], list[str]]:
    """Separate the recipes from the other flags, so that a flag can override them wherever it stands."""
    split = (part for item in arguments for part in (item.split("=", 1) if item.startswith("--config=") else [item]))
    recipes, flags = [], []
    for item in split:
        if item in ("--config", "-c") and (name := next(split, None)) is not None:
            recipes.append(_read_recipe(name))
        else:
            flags.append(item)
    return recipes, flags


def _overridden(recipes: list[Recipe], changes: dict[str, Any]) -> str:
    """Return the text of one recipe that merges the `recipes` in turn, and then the `changes` of a row."""
    if len(recipes) == 1 and "rows" not in recipes[0].values:
        return recipes[0].text
    values: dict[str, Any] = {}
    for layer in [*(recipe.values for recipe in recipes), changes]:
        old, new = values.get("data"), merged({}, layer).get("data")
        if (
            isinstance(old, dict)
            and isinstance(new, dict)
            and new.get("class_path") not in (None, old.get("class_path"))
        ):
            del values["data"]  # Another data module takes other arguments.
        values = merged(values, layer)
    return yaml.safe_dump({key: value for key, value in values.items() if key != "rows" and value is not None})


def _read_recipe(name: str) -> Recipe:
    shipped = zoo.recipes()
    if not Path(name).exists() and name not in shipped:
        raise SettingError(f"{name}: neither a file nor a shipped recipe ({', '.join(shipped)}). Check the name.")
    text = read_text(name if Path(name).is_file() else shipped.get(name, name), advise=False)
    try:
        recipe: Any = yaml.safe_load(text)
        _refuse_repeated_keys(name, yaml.compose(text, yaml.SafeLoader), "", {}, set())
    except (yaml.YAMLError, RecursionError) as error:
        raise SettingError(f"{name}: not valid YAML ({' '.join(str(error).split())[:200]}). Correct it.") from None
    if not isinstance(recipe, dict):
        raise SettingError(f"{name}: not a recipe. Write 'key: value' lines, as in the shipped ones.")
    return Recipe(name, text + "\n", recipe)


def _refuse_repeated_keys(name: str, node: Any, prefix: str, lines: dict[str, int], visited: set[int]) -> None:
    """YAML readers keep only the last of two equal keys. ``a.b: 1`` repeats ``a: {b: 1}`` too.

    Args:
        name: The recipe, for the message.
        node: The part of the recipe to check.
        prefix: The dotted path to `node`.
        lines: The line of each path seen so far.
        visited: The nodes seen so far. An alias can lead back to one.
    """
    if id(node) in visited or not isinstance(node, yaml.CollectionNode):
        return
    visited.add(id(node))
    for index, item in enumerate(node.value):
        key, value = item if isinstance(node, yaml.MappingNode) else (None, item)
        path, line = f"{prefix}{key.value if key else index}", (key or value).start_mark.line + 1
        if path in lines:
            raise SettingError(f"{name}: {path} is set twice, on lines {lines[path]} and {line}. Merge the two.")
        lines[path] = line
        _refuse_repeated_keys(name, value, f"{path}.", lines, visited)


def _read_rows(recipe: str, entries: Any) -> dict[str, Row]:
    if not (isinstance(entries, dict) and entries):
        raise SettingError(f"{recipe}: rows must map each row's name to its overrides, as in the shipped tables.")
    rows: dict[str, Row] = {}
    for key, fields in entries.items():
        name = str(key)
        try:
            row = Row.model_validate(fields or {})
        except ValidationError as error:
            problem = error.errors()[0]
            where = ".".join(map(str, ["rows", name, *problem["loc"]]))
            raise SettingError(f"{recipe}: {where} cannot be {problem['input']!r}. {problem['msg']}.") from None
        if not _slug(name) or _slug(name) in map(_slug, rows):
            raise SettingError(f"{recipe}: the row {name!r} would not have a folder of its own. Rename it.")
        if whole := {"output", "seeds", "only_rows", "score_on", "table"} & set(row.changes):
            raise SettingError(f"{recipe}: the row {name} sets {min(whole)}, which is the whole table's. Move it up.")
        if row.start_from is not None and str(row.start_from) not in rows:
            raise SettingError(f"{recipe}: the row {name} starts from {row.start_from}, which is not a row above it.")
        rows[name] = row
    return rows


def _with_origins(names: Sequence[str], rows: Mapping[str, Row]) -> set[str]:
    """Add to some rows those that they start from."""
    for name in names:
        require_choice("A row", name, rows)
    origins = [str(origin) for name in names if (origin := rows[name].start_from) is not None]
    return {*names, *(_with_origins(origins, rows) if origins else ())}


def _slug(name: str) -> str:
    return re.sub(r"[^\w.+]+", "-", name.lower()).strip("-.")


def _seed_folder(folder: Path, seed: int | None) -> Path:
    return folder if seed is None else folder / f"seed-{seed}"


# Tabulating.


def _by_seed(scored: Sequence[tuple[RowRun, Scores]]) -> list[list[str]]:
    names = _shared_names(scored)
    lines = [["Seed", *(LABELS.get(name, name) for name in names)]]
    lines += [[str(run.seed), *(_mean([scores[name]]) for name in names)] for run, scores in scored]
    if len(scored) > 1:
        lines.append(["Mean ± SD", *(_mean([scores[name] for _, scores in scored]) for name in names)])
    return lines


def _by_row(scored: Sequence[tuple[RowRun, Scores]]) -> list[list[str]]:
    rows = {run.name: run.row for run, _ in scored}
    published = list(dict.fromkeys(name for row in rows.values() for name in row.published))
    names = published or _shared_names(scored)
    lines = [["Row", *(LABELS.get(name, name) + (" (published)" if published else "") for name in names)]]
    for title, row in rows.items():
        lines.append([title])
        for name in names:
            cell = _mean([scores[name] for run, scores in scored if run.name == title and name in scores])
            lines[-1].append(f"{cell} ({row.published[name]:.2f})" if name in row.published else cell)
    return lines


def _shared_names(scored: Sequence[tuple[RowRun, Scores]]) -> list[str]:
    return [name for name in scored[0][1] if all(name in scores for _, scores in scored)]


def _mean(values: Sequence[float]) -> str:
    if len(values) > 1:
        return f"{np.mean(values):.2f} ± {np.std(values, ddof=1):.2f}"
    return f"{values[0]:.2f}" if values else "n/a"
