"""Recipes: YAML files, or the names of those that ship with vidpara."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from jsonargparse import ArgumentError, ArgumentParser

from vidpara import zoo
from vidpara.errors import SettingError, StorageError, VidparaError, reason
from vidpara.storage.submission import submission
from vidpara.storage.text_files import read_text


class Recipe(NamedTuple):
    """A recipe's name, its text, and the values that the text holds."""

    name: str
    text: str
    values: dict[str, Any]

    @property
    def rows(self) -> Any:
        """The rows of its table, if it has any."""
        return self.values.get("rows")


def split_arguments(arguments: list[str]) -> tuple[list[Recipe], list[str]]:
    """Separate the recipes from the other flags, so that a flag can override them wherever it stands."""
    split = (part for item in arguments for part in (item.split("=", 1) if item.startswith("--config=") else [item]))
    recipes, flags = [], []
    for item in split:
        if item in ("--config", "-c") and (name := next(split, None)) is not None:
            recipes.append(_read(name))
        else:
            flags.append(item)
    return recipes, flags


def overridden(recipes: list[Recipe], changes: dict[str, Any]) -> str:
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


def _read(name: str) -> Recipe:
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


def add_model_arguments(parser: ArgumentParser, name: str, kind: Any) -> None:
    """Add the fields of a `ModelRecipe`, under `name`."""
    parser.add_argument(f"--{name}.class_path", type=kind, required=name == "model", help="Its class.")
    parser.add_argument(f"--{name}.preset", type=str, default="small", help="The named settings to start from.")
    parser.add_argument(f"--{name}.init_from", type=str | None, help="A trained model to start from instead.")
    parser.add_argument(f"--{name}.init_args", type=dict[str, Any], default={}, help="Constructor arguments.")


def check_predictions_path(path: Path) -> None:
    """Refuse to write a run's predictions over any file but an earlier run's predictions."""
    for file in filter(Path.exists, [path, path.with_stem(f"{path.stem}_youtube_ids")]):
        with suppress(OSError, ValueError, TypeError):
            document = json.loads(file.read_bytes())
            if document | {"results": {}} == submission({}):  # What ``vidpara caption`` writes has more keys.
                continue
        raise StorageError(
            f"{file}: not a run's predictions, which would replace it. Move it, or choose another --output."
        )
