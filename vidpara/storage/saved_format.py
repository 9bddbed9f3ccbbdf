"""The ``config.json`` at the top of every saved folder."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from vidpara.errors import ModelError, VidparaError
from vidpara.paths import PathLike
from vidpara.storage.atomic import finish_commit, relative_files, write_json
from vidpara.storage.migrations import upgrade_config
from vidpara.storage.text_files import read_json

FORMAT_VERSION = 1

CONFIG = "config.json"
VOCABULARY = "vocabulary.json"


class SavedConfig(NamedTuple):
    """The contents of a ``config.json``.

    Attributes:
        class_name: The class that was saved.
        settings: Its constructor arguments.
        commits: The commit of each Hugging Face model that the settings name.
        files: The other files of the save, as relative paths.
    """

    class_name: str
    settings: dict[str, Any]
    commits: dict[str, str]
    files: list[str]


def write_config(folder: Path, class_name: str, settings: dict[str, Any], commits: Mapping[str, str]) -> None:
    """Write ``config.json`` into a staging folder that already holds the other files of the save."""
    config: dict[str, Any] = {"format_version": FORMAT_VERSION, "class": class_name, "hyper_parameters": settings}
    if commits:
        config["commits"] = dict(commits)
    config["files"] = [file.as_posix() for file in relative_files(folder)]
    write_json(folder / CONFIG, config)


def read_config(folder: Path) -> SavedConfig:
    """Read a saved folder's ``config.json``, after completing any interrupted save."""
    finish_commit(folder)
    return _parse_config(folder)


def saved_files(folder: Path) -> set[Path]:
    """Return the relative paths of the files that ``save_pretrained`` wrote in a folder, if it wrote any."""
    try:
        config = _parse_config(folder)
    except VidparaError:
        return set()
    files = {Path(CONFIG), *map(Path, config.files)}
    stages = config.settings.get("stages")
    for role in stages if isinstance(stages, dict) else ():  # A stage may have been saved again by itself.
        if role.isidentifier() and not (folder / role).is_symlink():
            files |= {role / file for file in saved_files(folder / role)}
    return files


def check_version(version: int, path: PathLike) -> None:
    """Refuse a file that a newer vidpara wrote in a format that this one does not know."""
    if version > FORMAT_VERSION:
        raise ModelError(
            f"{path}: saved with format_version {version}, and this vidpara reads up to "
            f"{FORMAT_VERSION}. Upgrade vidpara."
        )


def _parse_config(folder: Path) -> SavedConfig:
    path = folder / CONFIG
    if not path.is_file():
        raise ModelError(f"{folder}: there is no {CONFIG} in it. Give a folder that save_pretrained wrote.")
    match config := read_json(path):
        case {"format_version": int(version)}:
            check_version(version, path)
            config = {"commits": {}} | upgrade_config(config)
    match config:
        case {
            "format_version": int(),
            "class": str(name),
            "hyper_parameters": dict(settings),
            "commits": dict(commits),
            "files": list(files),
        } if all(isinstance(text, str) for text in [*commits.values(), *files]):
            return SavedConfig(name, settings, commits, files)
    raise ModelError(f"{path}: not a vidpara configuration. Give a folder that save_pretrained wrote.")
