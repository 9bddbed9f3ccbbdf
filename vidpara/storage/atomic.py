"""Writing files and folders so that an interruption, or a second process, cannot leave them half written."""

import errno
import json
import os
import re
import shutil
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Set
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from vidpara.errors import StorageError, first_few, reason
from vidpara.paths import PathLike

_COMMITTED = ".committed"  # A finished save whose files are still being moved into place.
_PARTIAL = re.compile(r"\.[0-9a-f]{32}\.partial")
_ABANDONED_AFTER_SECONDS = 3600


@contextmanager
def writing(path: PathLike) -> Iterator[None]:
    """Turn an `OSError` raised in the block into a `StorageError` that names `path`."""
    try:
        yield
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = "Free some space or choose another place" if is_full else "Check the path and its permissions"
        raise StorageError(f"{path}: cannot be written ({reason(error)}). {remedy}.") from None


@contextmanager
def locked(folder: PathLike, purpose: str = "run", *, wait: bool = False) -> Iterator[None]:
    """Hold a lock on a folder, creating the folder if needed.

    The operating system releases the lock when its process dies, so a killed job never blocks the next one.

    Args:
        folder: The folder to lock.
        purpose: What the holder is doing, as a noun for the error message. Each purpose has its own lock.
        wait: Wait for the current holder to finish, instead of raising.

    Raises:
        StorageError: If the lock is held elsewhere, even by this process, and `wait` is false.
    """
    from filelock import FileLock, Timeout

    path = Path(folder, f".{purpose}.lock")
    lock = FileLock(path, timeout=-1 if wait else 0)
    with writing(folder):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except Timeout:
            raise StorageError(
                f"{folder}: another {purpose} is using this folder. Wait for it to end, or choose another folder."
            ) from None
    try:
        yield
    finally:
        with suppress(OSError):  # Before the release: filelock retries if the file that it locked has been removed.
            path.unlink()
        lock.release()


def partial_path(folder: Path) -> Path:
    """Return a new hidden name in `folder`, for a file or folder that is still being written."""
    return folder / f".{uuid.uuid4().hex}.partial"


def remove_leftovers(folder: Path) -> None:
    """Delete the partial files that killed processes left. Recent ones may belong to a live process, and stay."""
    for path in folder.glob(".*.partial"):
        with suppress(OSError):
            if _PARTIAL.fullmatch(path.name) and time.time() - path.stat().st_mtime > _ABANDONED_AFTER_SECONDS:
                path.unlink()


@contextmanager
def atomic_file(path: PathLike) -> Iterator[IO[bytes]]:
    """Open a binary file that appears at `path` complete or not at all."""
    with writing(path):
        if Path(path).exists() and not Path(path).is_file():  # A pipe or device must not be replaced.
            with Path(path).open("wb") as device:
                yield device
            return
        target = Path(path).resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = partial_path(target.parent)
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)


def check_writable(path: Path) -> None:
    """Raise now, before any long work, if a file cannot be created at `path`."""
    if path.exists() and not path.is_file():
        return
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()


def write_text(path: PathLike, text: str) -> None:
    """Write text as UTF-8, atomically."""
    with atomic_file(path) as file:
        file.write(text.encode(errors="backslashreplace"))  # File names need not be valid Unicode.


def write_json(path: PathLike, value: Any) -> None:
    """Write a value as UTF-8 JSON, atomically."""
    write_text(path, json.dumps(value, indent=1, ensure_ascii=False) + "\n")


@contextmanager
def atomic_folder(path: PathLike, earlier_files: Callable[[Path], Set[Path]] = lambda _: set()) -> Iterator[Path]:
    """Yield an empty staging folder. When the block ends, all of its files appear in `path`, or none do.

    One rename commits the files. If the process dies while they are being moved into place, the next
    reader or writer finishes the move. Concurrent saves into one folder take turns.

    Args:
        path: The destination folder.
        earlier_files: Given the destination, returns the relative paths of the files that an earlier save
            wrote. These are replaced or deleted, and every other file is left as it is.

    Raises:
        StorageError: If a new file would replace one that is not among the earlier files.
    """
    folder = Path(path)
    with locked(folder, "save", wait=True), writing(folder):
        _move_into_place(folder)
        for abandoned in folder.glob(".*.partial"):  # We hold the lock, so no other save is in progress.
            if _PARTIAL.fullmatch(abandoned.name) and abandoned.is_dir():
                shutil.rmtree(abandoned, ignore_errors=True)
        staging = partial_path(folder)
        staging.mkdir()
        try:
            yield staging
            earlier, new = earlier_files(folder), relative_files(staging)
            _check_replaceable(folder, new, earlier)
            staging.rename(folder / _COMMITTED)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
        _move_into_place(folder)
        _delete(folder, earlier - set(new))


def finish_commit(folder: Path) -> None:
    """Complete a save that was killed after its commit, if there is one. Call it before reading the folder."""
    if (folder / _COMMITTED).is_dir():
        with locked(folder, "save", wait=True), writing(folder):
            _move_into_place(folder)


def relative_files(folder: Path) -> list[Path]:
    """List the files in a folder at any depth, as sorted relative paths."""
    return sorted(path.relative_to(folder) for path in folder.rglob("*") if path.is_file())


def _is_inside(folder: Path, file: Path) -> bool:
    """Tell whether a relative path names a file in the folder itself, with no ``..`` or linked folder on the way."""
    root = folder.resolve()
    return not file.is_absolute() and (root / file.parent).resolve() == root / file.parent


def _check_replaceable(folder: Path, new: list[Path], earlier: Set[Path]) -> None:
    in_the_way: dict[Path, None] = {}
    for file in new:
        if (folder / file).is_dir() or (os.path.lexists(folder / file) and file not in earlier):
            in_the_way[file] = None
        for parent in file.parents[:-1]:
            if (folder / parent).is_symlink() or (folder / parent).is_file():
                in_the_way[parent] = None
    if in_the_way:
        raise StorageError(
            f"{folder}: saving would replace {first_few(in_the_way)}, which no earlier save wrote here. "
            "Save into an empty folder, or move what is in the way."
        )


def _move_into_place(folder: Path) -> None:
    committed = folder / _COMMITTED
    if not committed.is_dir() or committed.is_symlink():
        return
    for file in relative_files(committed):
        if not _is_inside(folder, file):
            raise StorageError(f"{committed}: an interrupted save cannot be finished through a link. Delete it.")
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        (committed / file).replace(folder / file)
    shutil.rmtree(committed)


def _delete(folder: Path, files: Set[Path]) -> None:
    """Delete files, and the sub-folders that this leaves empty."""
    for file in files:
        if _is_inside(folder, file) and (folder / file).is_file():
            (folder / file).unlink()
            with suppress(OSError):
                for parent in file.parents[:-1]:
                    (folder / parent).rmdir()
