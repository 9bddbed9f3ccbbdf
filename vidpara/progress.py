"""Progress bars on stderr. They show in a terminal or a notebook, and leave logs clean."""

import sys
from collections.abc import Iterable, Iterator, Sized
from functools import cache
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

T = TypeVar("T")


@cache
def _console() -> Console:
    """All bars share one console, so that they nest."""
    return Console(stderr=True)


def track(items: Iterable[T], description: str, total: float | None = None) -> Iterator[T]:
    """Yield `items` under a bar that goes away at the end."""
    console = _console()
    if not (console.is_terminal or (console.is_jupyter and "ipywidgets" in sys.modules)):
        yield from items
        return
    if total is None and isinstance(items, Sized):
        total = len(items)
    label = TextColumn("{task.description}", markup=False)
    columns = label, BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    with Progress(*columns, console=console, transient=True, redirect_stdout=sys.stdout.isatty()) as bar:
        task = bar.add_task(description, total=total)
        for item in items:
            yield item
            bar.advance(task)
