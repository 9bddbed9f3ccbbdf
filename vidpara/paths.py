"""File paths: a project's folders, the extensions of videos and features, and messages for a folder with neither."""

import os
from collections import Counter
from itertools import islice
from pathlib import Path

from vidpara.errors import first_few

PathLike = str | os.PathLike[str]

VIDEO_SUFFIXES = frozenset(
    ".3gp .avi .flv .gif .h264 .m2ts .m4v .mkv .mov .mp4 .mpeg .mpg .mts .mxf .ogv .ts .vob .webm .wmv".split()
)

FEATURE_SUFFIXES = frozenset({".npy", ".npz"})
IMAGE_SUFFIXES = {".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}
_FILES_LOOKED_AT = 1000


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


def _some_files(folder: Path) -> list[Path]:
    """List only the first files, since a folder of frames can hold millions."""
    visible = (file for file in folder.rglob("[!.]*") if file.is_file())
    return sorted(islice(visible, _FILES_LOOKED_AT))
