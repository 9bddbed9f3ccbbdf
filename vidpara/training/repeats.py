"""Repeating a run with several seeds: each seed's folder, and a table of the scores."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from vidpara.errors import SettingError
from vidpara.metrics.evaluation import LABELS
from vidpara.paths import PathLike

_LATEX = str.maketrans(
    {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
    | {character: "\\" + character for character in "&%$#_{}"}
)


def check_seeds(seeds: Sequence[int]) -> None:
    """Raise a `SettingError` unless `seeds` are distinct, and in the range that Lightning takes."""
    if len(set(seeds)) < len(seeds) or not all(0 <= seed < 2**32 for seed in seeds):
        raise SettingError(f"The seeds cannot be {' '.join(map(str, seeds))}. Give distinct ones, from 0 to 2**32 - 1.")


def seed_folder(output: PathLike, seed: int) -> Path:
    """Return the folder of one seed's run."""
    return Path(output, f"seed-{seed}")


def for_seed(source: str | None, seed: int) -> str | None:
    """Turn ``RUN/model`` into ``RUN/seed-N/model`` if that exists, so that a seed follows a chain of recipes."""
    if source is None:
        return None
    path = Path(source)
    for run in list(path.parents)[:2]:  # A stage of a pipeline is one level deeper: RUN/pipeline/captioner.
        if (own := seed_folder(run, seed) / path.relative_to(run)).exists():
            return str(own)
    return source


def seed_table(scores: Mapping[int, Mapping[str, float]], style: str = "markdown") -> str:
    """Tabulate scores: a row for each seed, then the mean and the sample standard deviation.

    Args:
        scores: Each seed's scores, by name. Those that some seed lacks are left out.
        style: ``"markdown"``, or ``"latex"`` for a table that needs the booktabs package.
    """
    names = [name for name in next(iter(scores.values())) if all(name in own for own in scores.values())]
    rows = [["Seed", *(LABELS.get(name, name) for name in names)]]
    rows += [[str(seed), *(f"{own[name]:.2f}" for name in names)] for seed, own in scores.items()]
    if len(scores) > 1:
        rows.append(["Mean ± SD", *(_spread([own[name] for own in scores.values()]) for name in names)])
    if style == "markdown":
        lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in rows]
        return "\n".join([lines[0], "|---|" + "---:|" * len(names), *lines[1:]])
    header, *lines = [" & ".join(cell.translate(_LATEX) for cell in row) + r" \\" for row in rows]
    if len(scores) > 1:
        lines.insert(-1, r"\midrule")
    opening = rf"\begin{{tabular}}{{l{'r' * len(names)}}}"
    return "\n".join([opening, r"\toprule", header, r"\midrule", *lines, r"\bottomrule", r"\end{tabular}"])


def _spread(values: list[float]) -> str:
    return f"{np.mean(values):.2f} ± {np.std(values, ddof=1):.2f}"
