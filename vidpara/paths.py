"""Finding a job's input files, saying why a folder has none, and keeping results from overwriting them."""

import os
from collections import Counter
from collections.abc import Collection, Iterable
from itertools import islice
from pathlib import Path

from vidpara.errors import DataError, SettingError, first_few

PathLike = str | os.PathLike[str]

VIDEO_SUFFIXES = frozenset(
    ".3gp .avi .flv .gif .h264 .m2ts .m4v .mkv .mov .mp4 .mpeg .mpg .mts .mxf .ogv .ts .vob .webm .wmv".split()
)

FEATURE_SUFFIXES = frozenset({".npy", ".npz"})
IMAGE_SUFFIXES = {".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}
_FILES_LOOKED_AT = 1000


def files_under(folder: Path, *kinds: Collection[str]) -> list[Path]:
    """List a folder's files at any depth, sorted, except hidden ones.

    Args:
        folder: The folder.
        *kinds: Sets of suffixes, in order of preference. Only the first kind that the folder has is listed.
    """
    found, visited = [], set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        visited.add(Path(parent).resolve())
        folders[:] = sorted(name for name in folders if name[0] != "." and Path(parent, name).resolve() not in visited)
        found += [Path(parent, name) for name in files if name[0] != "."]
    for suffixes in kinds:
        if matching := [path for path in found if path.suffix.lower() in suffixes]:
            return sorted(matching)
    return []


def list_inputs(paths: Iterable[PathLike], *kinds: Collection[str]) -> list[Path]:
    """Expand the folders among `paths` as `files_under` does, and drop duplicates."""
    found: dict[Path, Path] = {}
    for path in map(Path, paths):
        files = files_under(path, *kinds) if path.is_dir() else [path]
        if not files:
            raise DataError(no_videos_message(path))
        for file in files:
            found.setdefault(file.parent.resolve() / file.name, file)
    return list(found.values())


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


def project_folders(saved: Path | None) -> list[Path]:
    """List the folders that may be the project of the file `saved`, nearest first, and then the working folder."""
    return [*(saved.resolve().parents[:-1][:5] if saved else []), Path.cwd()]


def no_videos_message(folder: Path) -> str:
    """Say that a folder has no videos, and what it has instead."""
    if not folder.is_dir():
        return f"{folder}: no such folder. Check the path."
    return frames_instead_of_videos(folder) or (
        f"{folder}: there are no videos in this folder{found_instead(folder)}. Check the path, or name the files."
    )


def frames_instead_of_videos(folder: Path) -> str | None:
    """Return a message for a folder that holds mostly images, at any depth, and None for any other."""
    files = _some_files(folder)
    images = [file for file in files if file.suffix.lower() in IMAGE_SUFFIXES]
    if len(images) <= len(files) / 2:
        return None
    return (
        f"{folder}: a folder of frames ({first_few([image.relative_to(folder) for image in images[:2]])}), not videos. "
        f"Join each video's frames first (ffmpeg -framerate FPS -pattern_type glob -i '*{images[0].suffix}' out.mp4)."
    )


def found_instead(folder: Path) -> str:
    """Return a clause such as ``, only .pt files (a.pt)``, or nothing for an empty folder."""
    if not (files := _some_files(folder)):
        return ""
    kinds = [suffix or "extensionless" for suffix, _ in Counter(file.suffix.lower() for file in files).most_common(3)]
    return f", only {', '.join(kinds)} files such as {files[0].relative_to(folder)}"


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


def _some_files(folder: Path) -> list[Path]:
    """List only the first files, since a folder of frames can hold millions."""
    visible = (file for file in folder.rglob("[!.]*") if file.is_file())
    return sorted(islice(visible, _FILES_LOOKED_AT))
