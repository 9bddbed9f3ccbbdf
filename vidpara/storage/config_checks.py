"""Refusing a damaged ``config.json`` quickly, in one way for all classes."""

import dataclasses
import inspect
import math
import typing
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union

import torch
from torch.overrides import TorchFunctionMode

from vidpara.errors import ModelError, SettingError, VidparaError, reason
from vidpara.records import FeatureSpec
from vidpara.storage.saved_format import CONFIG
from vidpara.storage.weights import weights_size

# What a constructor may allocate: a multiple of the saved weights, and an allowance for unsaved buffers.
_MULTIPLE = 8
_EXTRA_BYTES = 2**30
_EXTRA_TENSORS = 2000
_FACTORIES = {torch.empty, torch.zeros, torch.ones, torch.full, torch.rand, torch.randn, torch.eye}
_FACTORIES |= {torch.arange, torch.linspace, torch.triu_indices, torch.tril_indices}

# Counts that size the work of inference and not the weights, so that building the model does not test them.
_COUNT_LIMITS = {"beams": 10**3, "heads": 10**3, "steps": 5 * 10**3, "history": 10**6, "max_words": 10**6}
_COUNT_LIMITS |= dict.fromkeys(["block_ngrams", "max_clips", "max_events", "max_tokens", "proposals", "stride"], 2**63)

_limit: ContextVar["_AllocationLimit | None"] = ContextVar("allocation limit", default=None)


@contextmanager
def checking_config(
    cls: type, folder: Path, settings: Mapping[str, Any], overridden: Collection[str]
) -> Iterator[None]:
    """Guard a block that builds `cls` from a saved folder.

    Each setting must be of the kind that the constructor declares, the constructor may not allocate far
    more than the saved weights need, and whatever it raises becomes a one-line error that names the file.

    Args:
        cls: The class being built. Only vidpara's own are held to their annotations and to the allocation
            limit, since another may build large parts that it does not save.
        folder: The saved folder.
        settings: The settings read from its ``config.json``.
        overridden: The names of the settings that the caller replaced.
    """
    is_ours = cls.__module__.startswith("vidpara.")
    try:
        if is_ours:
            _check_kinds(cls, {name: value for name, value in settings.items() if name not in overridden})
        with _limited(folder) if is_ours and issubclass(cls, torch.nn.Module) else nullcontext():
            yield
    except (ImportError, OSError):
        raise
    except Exception as error:  # A number that is out of range can make a constructor raise anything.
        if isinstance(error, VidparaError) and (overridden or not isinstance(error, SettingError)):
            raise
        remedy = "Check the keywords given, and this file" if overridden else "Restore the file, or save it again"
        raise ModelError(
            f"{folder / CONFIG}: these settings do not make a {cls.__name__} ({reason(error)}). {remedy}."
        ) from error


@contextmanager
def no_allocation_limit() -> Iterator[None]:
    """Lift the limit while a backbone loads. Its size comes from its own files, not from ``config.json``."""
    previous = _limit.set(None)
    try:
        yield
    finally:
        _limit.reset(previous)


def _check_kinds(cls: type, settings: Mapping[str, Any]) -> None:
    try:
        signature = inspect.signature(cls, eval_str=True)
    except NameError:  # An annotation names a class that is imported only for type checking.
        signature = inspect.signature(cls)
    for name, parameter in signature.parameters.items():
        if name not in settings:
            continue
        value, annotation = settings[name], parameter.annotation
        is_count = name in _COUNT_LIMITS and isinstance(value, int | float)
        if not _is_of_kind(value, annotation) or (is_count and (value % 1 or not 0 <= value <= _COUNT_LIMITS[name])):
            raise ValueError(f"{name} cannot be {value!r:.40}")
        for record in [FeatureSpec] if name == "features" else typing.get_args(annotation):
            if isinstance(value, dict) and isinstance(record, type) and dataclasses.is_dataclass(record):
                _check_kinds(record, value)


def _is_of_kind(value: Any, annotation: Any) -> bool:
    """Compare a JSON value with a type annotation, leniently: any number will do for an int, float or bool."""
    kind, arguments = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if kind in (Union, UnionType):
        return any(_is_of_kind(value, option) for option in arguments)
    if kind is Literal:
        return value in arguments
    if kind in (int, float, bool):
        return (isinstance(value, int | float) and not math.isnan(value)) or (kind is bool and value is None)
    if kind in (list, tuple, Sequence):
        return isinstance(value, list | str) and all(_is_of_kind(item, (*arguments, Any)[0]) for item in value)
    if kind in (dict, Mapping) or dataclasses.is_dataclass(kind):
        return isinstance(value, dict)
    return isinstance(value, kind) if kind in (str, NoneType) else True


@contextmanager
def _limited(folder: Path) -> Iterator[None]:
    saved_bytes, saved_tensors = weights_size(folder)
    limit = _AllocationLimit(_MULTIPLE * saved_bytes + _EXTRA_BYTES, _MULTIPLE * saved_tensors + _EXTRA_TENSORS)
    previous = _limit.set(limit)
    try:
        with limit:
            yield
    finally:
        _limit.reset(previous)


class _AllocationLimit(TorchFunctionMode):
    """Counts the tensors that this thread creates, and raises before the one that would exceed a budget."""

    def __init__(self, size: int, tensors: int) -> None:
        super().__init__()
        self.bytes_left, self.tensors_left = size, tensors

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if _limit.get() is self and (func in _FACTORIES or func is torch.Tensor.clone):
            planned = func(*args, **kwargs | {"device": "meta"}) if func in _FACTORIES else args[0]
            self.bytes_left -= planned.nbytes
            self.tensors_left -= 1
            if min(self.bytes_left, self.tensors_left) < 0:
                raise MemoryError("they describe a far larger network than the saved weights")
        return func(*args, **kwargs)
