"""Running a recipe once for each of its rows and seeds, and tabulating the scores."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from jsonargparse import ArgumentParser
from pydantic import BaseModel, ConfigDict, ValidationError
from tabulate import tabulate

from vidpara.cli import report
from vidpara.cli.recipes import overridden, parsing, split_arguments
from vidpara.errors import SettingError, require_choice
from vidpara.metrics.evaluation import LABELS
from vidpara.runtime import is_main_process

Scores: TypeAlias = Mapping[str, float]

_FORMATS = {"markdown": "pipe", "latex": "latex_booktabs"}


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


class Run(NamedTuple):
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


def add_table_arguments(parser: ArgumentParser) -> None:
    """Add the flags that repeat a command, and choose what its table shows."""
    parser.add_argument("--seeds", type=int, nargs="+", help="Run once for each seed, in OUTPUT/seed-N, and tabulate.")
    parser.add_argument("--only_rows", type=str, nargs="+", help="Run only these of the recipe's rows.")
    parser.add_argument("--score_on", type=Literal["val", "test"], default="val", help="The split to score after fit.")
    parser.add_argument("--table", type=Literal["markdown", "latex"], default="markdown", help="The table's format.")


def parse_runs(parser: ArgumentParser, command: str, arguments: list[str]) -> list[Run]:
    """Parse a command line once for each row of its recipe, and list the runs: all the seeds of each row in turn."""
    recipes, flags = split_arguments(arguments)
    owner = next((recipe for recipe in reversed(recipes) if recipe.rows is not None), None)
    rows = _read_rows(owner.name, owner.rows) if owner else {"": Row()}
    configs = {}
    for name, row in rows.items():
        recipe = ["--config", overridden(recipes, row.changes)] if recipes else []
        with parsing(command, f"The row {name}: " if name else ""):
            configs[name] = config = parser.parse_args([*recipe, *flags])
    seeds = config.seeds or []
    if len(set(seeds)) < len(seeds) or not all(0 <= seed < 2**32 for seed in seeds):
        raise SettingError(f"The seeds cannot be {' '.join(map(str, seeds))}. Give distinct ones, from 0 to 2**32 - 1.")
    if config.only_rows and not owner:
        raise SettingError("This recipe has no rows. Omit --only_rows.")
    wanted = _with_origins(config.only_rows or list(rows), rows)
    return [Run(name, rows[name], seed, configs[name]) for name in rows if name in wanted for seed in seeds or [None]]


def is_table(runs: Sequence[Run]) -> bool:
    """Tell whether a recipe has rows or seeds."""
    return bool(runs[0].name) or runs[0].seed is not None


def run_table(runs: Sequence[Run], execute: Callable[[Run], Scores]) -> str | None:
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


def _by_seed(scored: Sequence[tuple[Run, Scores]]) -> list[list[str]]:
    names = _shared_names(scored)
    lines = [["Seed", *(LABELS.get(name, name) for name in names)]]
    lines += [[str(run.seed), *(_mean([scores[name]]) for name in names)] for run, scores in scored]
    if len(scored) > 1:
        lines.append(["Mean ± SD", *(_mean([scores[name] for _, scores in scored]) for name in names)])
    return lines


def _by_row(scored: Sequence[tuple[Run, Scores]]) -> list[list[str]]:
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


def _shared_names(scored: Sequence[tuple[Run, Scores]]) -> list[str]:
    return [name for name in scored[0][1] if all(name in scores for _, scores in scored)]


def _mean(values: Sequence[float]) -> str:
    if len(values) > 1:
        return f"{np.mean(values):.2f} ± {np.std(values, ddof=1):.2f}"
    return f"{values[0]:.2f}" if values else "n/a"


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
