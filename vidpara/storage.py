"""Atomic writes, and the ``config.json`` that heads every saved folder."""

import hashlib
import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from vidpara.errors import ModelError, StorageError, reason
from vidpara.textfiles import PathLike, read_json

FORMAT_VERSION = 1
CONFIG = "config.json"
_COMMITTED = ".committed"


@contextmanager
def writing(path: PathLike) -> Iterator[None]:
    """Report the system's refusal to write as a `StorageError`."""
    try:
        yield
    except OSError as error:
        raise StorageError(
            f"{path}: cannot be written ({reason(error)}). Free some space or choose another place."
        ) from None


@contextmanager
def atomic_file(path: PathLike) -> Iterator[IO[bytes]]:
    """Open a file that appears at `path` whole or not at all."""
    with writing(path):
        if Path(path).exists() and not Path(path).is_file():  # A pipe or device must not be replaced.
            with Path(path).open("wb") as device:
                yield device
            return
        target = Path(path).resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f".{uuid.uuid4().hex}.partial")
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)


def check_writable(path: Path) -> None:
    """Fail before long work, not after it, if a file cannot be made at `path`."""
    if path.exists() and not path.is_file():
        return
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()


def write_text(path: PathLike, text: str) -> None:
    with atomic_file(path) as file:
        file.write(text.encode(errors="backslashreplace"))  # File names need not be valid Unicode.


def write_json(path: PathLike, value: Any) -> None:
    write_text(path, json.dumps(value, indent=1, ensure_ascii=False) + "\n")


@contextmanager
def atomic_folder(path: PathLike) -> Iterator[Path]:
    """Yield a folder whose entries replace their namesakes in `path`: all of them, or none.

    Other files in `path` stay. One rename commits the entries; if the process dies while they
    are being moved into place, the next reader or writer finishes the move.
    """
    folder = Path(path)
    staging = folder / f".{uuid.uuid4().hex}.partial"
    with writing(folder):
        staging.mkdir(parents=True)
        try:
            _finish_commit(folder)
            yield staging
            staging.rename(folder / _COMMITTED)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
        _finish_commit(folder)


def _finish_commit(folder: Path) -> None:
    committed = folder / _COMMITTED
    if not committed.is_dir():
        return
    for entry in list(committed.iterdir()):
        if (folder / entry.name).is_dir():
            shutil.rmtree(folder / entry.name)
        entry.replace(folder / entry.name)
    with suppress(FileNotFoundError):
        committed.rmdir()


def write_config(folder: Path, class_name: str, settings: dict[str, Any]) -> None:
    config = {"format_version": FORMAT_VERSION, "class": class_name, "hyper_parameters": settings}
    write_json(folder / CONFIG, config)


def read_config(folder: Path) -> tuple[str, dict[str, Any]]:
    """Return a saved folder's class name and hyper-parameters."""
    with writing(folder):
        _finish_commit(folder)
    path = folder / CONFIG
    if not path.is_file():
        raise ModelError(f"{folder}: there is no {CONFIG} in it. Give a folder that save_pretrained wrote.")
    match config := read_json(path):
        case {"format_version": int(version)}:
            check_version(version, path)
    match config:
        case {"format_version": int(), "class": str(name), "hyper_parameters": dict(settings)}:
            return name, settings
    raise ModelError(f"{path}: not a vidpara configuration. Give a folder that save_pretrained wrote.")


def check_version(version: int, path: PathLike) -> None:
    if version > FORMAT_VERSION:
        raise ModelError(
            f"{path}: saved with format_version {version}, and this vidpara reads up to "
            f"{FORMAT_VERSION}. Upgrade vidpara."
        )


def digest(*values: Any) -> str:
    """Name some JSON values briefly, for a cache key."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:16]


def file_stamp(path: Path) -> str:
    """Tell a file from its earlier versions and from other files, without reading it all."""
    with path.open("rb") as file:
        status = os.fstat(file.fileno())
        return digest(status.st_size, status.st_mtime_ns, hashlib.sha256(file.read(2**16)).hexdigest())


def cache_folder(*parts: str) -> Path:
    """Locate vidpara's cache: ``$VIDPARA_CACHE``, or ``vidpara`` in the user's cache folder."""
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("VIDPARA_CACHE") or user_cache / "vidpara", *parts)
