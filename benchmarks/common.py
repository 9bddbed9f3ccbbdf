"""What the benchmarks share: their flags, the hardware's name, and tables."""

import argparse
import logging
import platform
import re
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import lightning  # noqa: F401 (it sets its logger's level on import, so it must come before ours)
import torch

from vidpara.metrics import Evaluation
from vidpara.metrics.evaluation import LABELS

TRAINER = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "num_sanity_val_steps": 0}

logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
warnings.filterwarnings("ignore", module="lightning")


def parser(description: str | None, output: bool = False) -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(description=description)
    flags.add_argument("--data", type=Path, required=True, help="the data folder; see docs/results.md")
    if output:
        flags.add_argument("--output", type=Path, required=True, help="where models go; a run resumes from it")
    return flags


def hardware() -> str:
    if torch.cuda.is_available():
        return f"{torch.cuda.get_device_name()}, torch {torch.__version__}"
    info = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return f"{name[1] if name else platform.machine()}, {torch.get_num_threads()} threads, torch {torch.__version__}"


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    print(*("| " + " | ".join(row) + " |" for row in [header, ["---"] * len(header), *rows]), "", sep="\n", flush=True)


def print_scores(systems: Mapping[str, Evaluation], metrics: Sequence[str] = ("bleu4", "meteor", "rep4")) -> None:
    """Print a Markdown table, with CIDEr's 95% bootstrap interval."""
    rows = []
    for name, evaluation in systems.items():
        scores, (low, high) = evaluation.scores, evaluation.intervals()["cider"]
        others = [f"{scores[metric]:.1f}" if metric in scores else "" for metric in metrics]
        rows.append([name, f"{scores['cider']:.1f} ({low:.1f} to {high:.1f})", *others])
    print_table(["", "CIDEr", *(LABELS[metric] for metric in metrics)], rows)


def lead(ours: Evaluation, theirs: Evaluation) -> str:
    return "{difference:+.1f} ({low:+.1f} to {high:+.1f})".format(**ours.compare(theirs)["cider"])
