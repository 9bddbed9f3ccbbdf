"""Recipes: YAML files, or the names of those that ship with vidpara."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import yaml
from jsonargparse import ArgumentError, ArgumentParser

from vidpara import zoo
from vidpara.errors import SettingError, VidparaError, reason
from vidpara.storage.text_files import read_text


def inline_recipes(arguments: list[str]) -> list[str]:
    """Replace the value of each ``--config`` by that recipe's text, which the parser takes as well as a path.

    The recipes move to the front, so that a flag overrides them wherever it stands.
    """
    split = (part for item in arguments for part in (item.split("=", 1) if item.startswith("--config=") else [item]))
    recipes, flags = [], []
    for item in split:
        if item in ("--config", "-c") and (name := next(split, None)) is not None:
            recipes += ["--config", _text(name)]
        else:
            flags.append(item)
    return recipes + flags


def _text(name: str) -> str:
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
    return text + "\n"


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


@contextmanager
def parsing(command: str) -> Iterator[None]:
    """Turn the parser's errors into one-line messages."""
    try:
        yield
    except ArgumentError as error:
        raise SettingError(f"{' '.join(str(error).split())[:400]}. See vidpara {command} --help.") from None
    except ValueError as error:  # The parser wraps whatever a constructor raises.
        cause: BaseException = error
        while cause.__cause__ and not isinstance(cause, VidparaError):
            cause = cause.__cause__
        if isinstance(cause, VidparaError):
            raise cause from None
        raise SettingError(f"A setting was refused ({reason(cause)}). Correct it in the recipe or the flags.") from None


def add_model_arguments(parser: ArgumentParser, name: str, kind: Any) -> None:
    """Add the fields of a `ModelRecipe`, under `name`."""
    parser.add_argument(f"--{name}.class_path", type=kind, required=name == "model", help="Its class.")
    parser.add_argument(f"--{name}.preset", type=str, default="small", help="The named settings to start from.")
    parser.add_argument(f"--{name}.init_from", type=str | None, help="A trained model to start from instead.")
    parser.add_argument(f"--{name}.init_args", type=dict[str, Any], default={}, help="Constructor arguments.")


def add_seed_arguments(parser: ArgumentParser) -> None:
    """Add the flags that repeat a command with several seeds."""
    parser.add_argument(
        "--seeds",
        type=int,
        nargs="+",
        help="Run once for each seed, in OUTPUT/seed-N, and tabulate the scores.",
    )
    parser.add_argument("--table", type=Literal["markdown", "latex"], default="markdown", help="That table's format.")
