"""Listing a job's input files, naming their results, and keeping the results from overwriting them."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from vidpara.errors import DataError, SettingError
from vidpara.paths import PathLike, no_videos_message
from vidpara.storage.caching import digest


def files_under(folder: Path, suffixes: Collection[str]) -> list[Path]:
    """List a folder's files at any depth, sorted, that have one of these suffixes. Hidden ones are skipped."""
    found, visited = [], set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        visited.add(Path(parent).resolve())
        folders[:] = sorted(name for name in folders if name[0] != "." and Path(parent, name).resolve() not in visited)
        found += [Path(parent, name) for name in files if name[0] != "."]
    return sorted(path for path in found if path.suffix.lower() in suffixes)


def list_inputs(paths: Iterable[PathLike], *kinds: Collection[str]) -> list[Path]:
    """Expand folders into their files, and drop duplicates.

    Args:
        paths: Files and folders.
        *kinds: Sets of suffixes, in order of preference. A folder yields its files of the first kind that it has.
    """
    found: dict[Path, Path] = {}
    for path in map(Path, paths):
        files = next(filter(None, (files_under(path, kind) for kind in kinds)), []) if path.is_dir() else [path]
        if not files:
            raise DataError(no_videos_message(path))
        for file in files:
            found.setdefault(file.parent.resolve() / file.name, file)
    return list(found.values())


def name_inputs(paths: Sequence[Path]) -> dict[str, Path]:
    """Name each file by its stem. Files that share a stem get the part of their paths that differs."""
    by_stem = defaultdict(list)
    for path in paths:
        by_stem[path.stem.casefold()].append(path)
    names = {}
    for same_stem in by_stem.values():
        if len(same_stem) == 1:
            names[same_stem[0]] = same_stem[0].stem
            continue
        root = os.path.commonpath([path.absolute().parent for path in same_stem])
        names |= {path: "__".join(path.absolute().relative_to(root).parts) for path in same_stem}
    named: dict[str, Path] = {}
    taken = set()
    for path in paths:
        name = names[path]
        while name.casefold() in taken:  # Such as A.mp4 and a.mp4, which are one file on some systems.
            name = f"{names[path]}-{digest(name)[:8]}"
        taken.add(name.casefold())
        named[name] = path
    return named


def check_not_input(output: PathLike | list[Path] | None, inputs: Iterable[PathLike | None]) -> None:
    """Refuse to write to a file that the same command reads.

    Args:
        output: The file or files that are about to be written, if any.
        inputs: The files and folders that the command reads. None is ignored. Every existing file in an input
            folder counts as an input, and so does another path to the same file, such as a link.

    Raises:
        SettingError: If an output is one of the inputs.
    """
    outputs = output if isinstance(output, list) else [Path(output)] if output else []
    if not (existing := [path for path in outputs if path.is_file()]):
        return
    read = {_identity(Path(source)) for source in inputs if source and Path(source).exists()}
    for path in existing:
        locations = [path, *path.resolve().parents, *(path.parent.resolve() / path.name).parents]
        if not read.isdisjoint(map(_identity, locations)):
            raise SettingError(f"{path}: this is an input, and would be overwritten. Choose another output.")


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino
