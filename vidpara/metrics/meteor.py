"""METEOR 1.5 (Denkowski and Lavie 2014), and running the Java tools that ship with pycocoevalcap.

A tool gets all its input at once, and has a time limit. There is no dialogue with it that could hang.
"""

import shutil
import subprocess
from collections.abc import Sequence
from importlib.resources import files

import numpy as np
from numpy.typing import NDArray

from vidpara.errors import VidparaError, reason

STARTUP_SECONDS, SECONDS_PER_LINE = 120.0, 0.5
_OPTIONS = ["-Xmx2G", "-Duser.language=en", "-Duser.country=US", "-Dfile.encoding=UTF-8"]
# The English ranking task's parameters, and the weights of exact, stem, synonym and paraphrase matches.
ALPHA, BETA, GAMMA, DELTA = 0.85, 0.2, 0.6, 0.75
MATCH_WEIGHTS = np.array([1.0, 0.6, 0.8, 0.6])

_COLUMNS = 23  # Two lengths, two function-word counts, 4 × 4 matches, chunks, two matched-word counts.


class JavaError(VidparaError):
    """A score that needs Java cannot be computed on this machine."""


def run_java(tool: str, arguments: Sequence[str], lines: Sequence[str]) -> list[str]:
    """Run ``java`` with `arguments`, and return one line of output for each of `lines`. Messages call it `tool`."""
    if not lines:
        return []
    if (java := shutil.which("java")) is None:
        raise JavaError(f"{tool} needs Java, and there is none on the PATH. Install it (default-jre-headless).")
    limit, text = STARTUP_SECONDS + SECONDS_PER_LINE * len(lines), "".join(f"{line}\n" for line in lines)
    try:
        command = [java, *_OPTIONS, *arguments]
        run = subprocess.run(command, input=text.encode(), capture_output=True, timeout=limit, check=False)
    except subprocess.TimeoutExpired:
        raise JavaError(f"{tool}: Java gave no answer in {limit:.0f} s. Check that java runs.") from None
    except OSError as error:
        raise JavaError(f"{java}: cannot be started for {tool} ({reason(error)}). Install Java again.") from None
    answers = [line.decode(errors="replace") for line in run.stdout.splitlines()]
    if run.returncode or len(answers) != len(lines):
        said = (run.stderr or run.stdout).decode(errors="replace").strip().partition("\n")[0][:200]
        raise JavaError(
            f"{tool}: Java stopped early ({said or f'exit status {run.returncode}'}). "
            "Check that java runs and has 2 GB of memory."
        )
    return answers


def statistics(videos: Sequence[tuple[str, Sequence[str]]]) -> NDArray[np.float64]:
    """Align each prediction with its best reference, in one Java process. Return ``(videos, statistics)``."""
    jar = files("pycocoevalcap.meteor") / "meteor-1.5.jar"
    lines = [" ||| ".join(["SCORE", *map(_one_field, [*references, text])]) for text, references in videos]
    answers = run_java("METEOR", ["-jar", str(jar), "-", "-", "-stdio", "-l", "en", "-norm"], lines)
    try:
        rows = np.array([np.array(answer.split(), float) for answer in answers]).reshape(len(videos), _COLUMNS)
    except ValueError:
        raise JavaError(f"METEOR gave no statistics ({answers[0][:200]}). Check that java runs.") from None
    whole = (rows[:, 21:] == rows[:, :2]).all(1) & (rows[:, 20] == 1)
    rows[whole, 20] = 0  # A text matched whole, in one piece, is not fragmented.
    return rows


def score(totals: NDArray[np.float64]) -> NDArray[np.float64]:
    """Score ``(..., statistics)`` sums, from 0 to 1."""
    lengths, function_words = totals[..., 0:2], totals[..., 2:4]  # Each: the prediction's, the reference's.
    matches = MATCH_WEIGHTS @ totals[..., 4:20].reshape(*totals.shape[:-1], 4, 4)
    matched = DELTA * matches[..., :2] + (1 - DELTA) * matches[..., 2:]
    weighted_lengths = DELTA * (lengths - function_words) + (1 - DELTA) * function_words
    precision, recall = np.moveaxis(matched / weighted_lengths.clip(1e-12), -1, 0)
    mean = precision * recall / np.maximum(ALPHA * precision + (1 - ALPHA) * recall, 1e-12)
    fragmentation = totals[..., 20] / np.maximum(totals[..., 21:].mean(-1), 1e-12)
    return mean * (1 - GAMMA * fragmentation**BETA)


def _one_field(text: str) -> str:
    """Remove the characters that would end METEOR's line or field."""
    return " ".join(text.replace("|", " ").split())
