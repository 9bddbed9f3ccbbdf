"""``save_pretrained`` and ``from_pretrained``, for everything that has a saved folder."""

import dataclasses
from importlib import import_module
from pathlib import Path
from typing import Any, Self

from vidpara import hub, zoo
from vidpara.errors import ModelError, reason
from vidpara.runtime import is_main_process
from vidpara.storage import atomic_folder, read_config, write_config
from vidpara.textfiles import PathLike


def locate(source: PathLike) -> Path:
    """Find the folder that a path, a zoo name or a Hugging Face repo id stands for."""
    name = str(source)
    if (Path(name) / "config.json").is_file():
        return Path(name)
    if name in zoo.list_pretrained():
        return zoo.folder(name)
    if not Path(name).exists() and (isinstance(source, Path) or "/" not in name):
        raise ModelError(
            f"{name}: neither a folder nor a model in the zoo ({', '.join(zoo.list_pretrained())}). Check the name."
        )
    return hub.locate(name, subfolders=True)


def class_name(cls: type) -> str:
    """Name a class as ``config.json`` does: ours by their bare names, which outlive any move."""
    ours = cls.__module__.startswith("vidpara.")
    return cls.__name__ if ours else f"{cls.__module__}.{cls.__qualname__}"


def own_class(name: str) -> Any:
    """Import one of vidpara's classes, or return None. A file can make us import nothing else."""
    return getattr(import_module(zoo.CLASSES[name]), name) if name in zoo.CLASSES else None


class Pretrained:
    """Saves as a folder headed by ``config.json``. A dataclass needs nothing more than to inherit this."""

    def save_pretrained(self, folder: PathLike) -> None:
        """Write everything that `from_pretrained` needs. An interruption leaves the earlier save intact.

        In a distributed run the first rank writes, and the others do nothing.
        """
        if not is_main_process():
            return
        with atomic_folder(folder) as staging:
            write_config(staging, class_name(type(self)), self._save(staging))

    @classmethod
    def from_pretrained(cls, source: PathLike, **overrides: Any) -> Self:
        """Load from a folder, a zoo name or a Hugging Face repo id. Keywords replace saved settings."""
        folder = locate(source)
        saved_as, settings = read_config(folder)
        if saved_as.rpartition(".")[2] not in {base.__name__ for base in cls.__mro__}:
            raise ModelError(f"{source}: holds a {saved_as}, not a {cls.__name__}. Load it with its own class.")
        try:
            return cls._load(folder, settings, overrides)
        except (TypeError, KeyError) as error:
            raise ModelError(
                f"{source}: these settings do not make a {cls.__name__} ({reason(error)}). "
                "Check the keywords given, and config.json."
            ) from error

    def _save(self, folder: Path) -> dict[str, Any]:
        """Write any further files, and return the settings for ``config.json``."""
        assert dataclasses.is_dataclass(self)
        return dataclasses.asdict(self)

    @classmethod
    def _load(cls, folder: Path, settings: dict[str, Any], overrides: dict[str, Any]) -> Self:
        return cls(**settings | overrides)
