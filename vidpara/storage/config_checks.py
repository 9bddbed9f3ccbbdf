"""Refusing a damaged ``config.json`` quickly, in one way for all classes."""

import inspect
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import is_dataclass
from pathlib import Path
from typing import Annotated, Any, get_args

import torch
from pydantic import ConfigDict, Field, TypeAdapter, ValidationError
from safetensors import SafetensorError, safe_open

from vidpara.errors import ModelError, SettingError, VidparaError, reason
from vidpara.records import FeatureSpec
from vidpara.storage.saved_format import CONFIG, VOCABULARY, read_saved_json
from vidpara.storage.weights import WEIGHTS

# Counts that cost time or memory without sizing any weight, so that comparing shapes does not test them.
_COUNT_LIMITS = {"beams": 10**3, "steps": 5 * 10**3, "history": 10**6, "max_words": 10**6}
_COUNT_LIMITS |= dict.fromkeys(["heads", "layers", "encoder_layers", "decoder_layers"], 10**3)
_VALIDATION = ConfigDict(allow_inf_nan=False, arbitrary_types_allowed=True)


@contextmanager
def checking_config(
    cls: type, folder: Path, settings: Mapping[str, Any], overrides: Mapping[str, Any]
) -> Iterator[None]:
    """Guard a block that builds `cls` from a saved folder: whatever it raises becomes a line that names the file.

    For vidpara's own classes, each setting must first be of the type that the constructor declares, and the network
    that they describe must have the shapes of the saved weights.

    Args:
        cls: The class being built.
        folder: The saved folder.
        settings: The settings read from its ``config.json``.
        overrides: The settings that the caller replaced.
    """
    try:
        if cls.__module__.startswith("vidpara."):
            _check_types(cls, {name: value for name, value in settings.items() if name not in overrides})
            if issubclass(cls, torch.nn.Module) and not overrides:
                _check_shapes(cls, folder, settings)
        yield
    except (ImportError, OSError):
        raise
    except Exception as error:  # A number that is out of range can make a constructor raise anything.
        if isinstance(error, VidparaError) and (overrides or not isinstance(error, SettingError)):
            raise
        remedy = "Check the keywords given, and this file" if overrides else "Restore the file, or save it again"
        raise ModelError(
            f"{folder / CONFIG}: these settings do not make a {cls.__name__} ({reason(error)}). {remedy}."
        ) from error


def _check_types(cls: type, settings: Mapping[str, Any]) -> None:
    for name, parameter in inspect.signature(cls, eval_str=True).parameters.items():
        if (value := settings.get(name)) is None or parameter.annotation is parameter.empty:
            continue
        records = [FeatureSpec] if name == "features" else filter(is_dataclass, get_args(parameter.annotation))
        annotation: Any = next(iter(records), parameter.annotation)  # A record is saved as a dict of its fields.
        if name in _COUNT_LIMITS:
            annotation = Annotated[int, Field(ge=0, le=_COUNT_LIMITS[name])]
        elif annotation in (int, bool):  # As in Python, any number will do.
            annotation = float | bool
        try:
            TypeAdapter(list[annotation], config=_VALIDATION).validate_json(json.dumps([value]), strict=True)
        except ValidationError:
            raise ValueError(f"{name} cannot be {value!r:.40}") from None


def _check_shapes(cls: type, folder: Path, settings: Mapping[str, Any]) -> None:
    """Build the network with no memory behind it. One that loads a backbone takes its size from that instead."""
    if not (settings.get("features") or settings.get("encoder_config")):
        return
    try:
        with safe_open(folder / WEIGHTS, "pt") as file:
            saved = {name: file.get_slice(name).get_shape() for name in file.keys()}  # noqa: SIM118 (not a dict)
    except (OSError, SafetensorError):
        return  # Reading the weights will say what is wrong with them.
    vocabulary = folder / VOCABULARY
    with torch.device("meta"):
        network = cls(**settings, **{"vocabulary": read_saved_json(vocabulary)} if vocabulary.exists() else {})
    for name, tensor in network.state_dict().items():
        if saved.get(name, shape := list(tensor.shape)) != shape:
            raise ValueError(f"they give {name} the shape {shape}, and the saved one has {saved[name]}")
