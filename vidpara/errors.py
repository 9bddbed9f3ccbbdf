"""What vidpara raises and warns about. A message is one line: the file, the cause, the remedy."""

import functools
import inspect
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")

INTERRUPTED, TERMINATED = 130, 143  # The statuses that a shell gives after Ctrl-C and SIGTERM.


class VidparaError(Exception):
    """A problem that the user can put right."""


class VideoError(VidparaError):
    """A video cannot be read."""


class DataError(VidparaError):
    """Annotations, captions or features are missing, malformed or of the wrong kind."""


class UnclearError(DataError):
    """A file leaves open what only its user can say. The arguments are the problem, and the mapping that settles it."""

    def __str__(self) -> str:
        return " ".join(self.args)


class ModelError(VidparaError):
    """A model cannot be found, loaded or used as asked."""


class SettingError(VidparaError, ValueError):
    """An argument has a value that makes no sense."""


class StorageError(VidparaError):
    """A result cannot be written."""


class VidparaWarning(UserWarning):
    """Work went on, but something was repaired, cut or left out."""


def warn(message: str) -> None:
    """Issue a `VidparaWarning`."""
    warnings.warn(message, VidparaWarning, stacklevel=3)


def first_few(items: Collection[object], count: int = 3) -> str:
    """Name some of a collection for a message: ``a, b, c and 12 more``."""
    shown = ", ".join(str(item) for item in islice(items, count))
    return f"{shown} and {len(items) - count:,} more" if len(items) > count else shown


def reason(error: BaseException) -> str:
    """Give another library's error as a short phrase."""
    text = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return text.strip().splitlines()[0].rstrip(".")[:200]


def require_choice(name: str, value: object, choices: Collection[object]) -> None:
    """Refuse a setting whose value is not among the `choices`."""
    if value not in choices:
        raise SettingError(f"{name} cannot be {value!r}. Choose from: {', '.join(map(str, choices))}.")


def require_positive(**values: float | None) -> None:
    """Refuse any of these settings that is given and not above zero."""
    for name, value in values.items():
        if value is not None and not (isinstance(value, int | float) and 0 < value < float("inf")):
            raise SettingError(f"{name} cannot be {value!r}. Give a number above zero.")


def require_heads_divide(width: int, heads: int) -> None:
    """Refuse a width that attention cannot share equally among its heads."""
    if width % heads:
        raise SettingError(f"heads ({heads}) must divide width ({width}). Change one of them.")


def require_known(owner: str, given: Iterable[str], known: Collection[str]) -> None:
    """Refuse any `given` option that `owner`, such as a method, does not know."""
    if unknown := [name for name in given if name not in known]:
        real = f"It has: {', '.join(known)}" if known else "It takes none"
        raise SettingError(f"{owner} has no option {first_few(unknown)}. {real}.")


def known_options(function: Callable[P, R]) -> Callable[P, R]:
    """Make an unknown keyword a `SettingError` that lists the real ones. `function` must not take ``**kwargs``."""
    names = [name for name in inspect.signature(function).parameters if name not in ("self", "cls")]

    @functools.wraps(function)
    def checked(*args: P.args, **kwargs: P.kwargs) -> R:
        require_known(function.__qualname__.removesuffix(".__init__"), kwargs, names)
        return function(*args, **kwargs)

    return checked


@contextmanager
def exiting_on_sigterm() -> Iterator[None]:
    """Make SIGTERM raise ``SystemExit``, so that the block cleans up. By default Python would stop on the spot."""
    if threading.current_thread() is not threading.main_thread():  # No other thread may handle signals.
        yield
        return
    previous = signal.signal(signal.SIGTERM, lambda *_: sys.exit(TERMINATED))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
