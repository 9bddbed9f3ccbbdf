"""Reading saved or corrected results back as paragraphs."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from vidpara.errors import DataError, first_few, known_options, warn
from vidpara.export.html import results_in
from vidpara.export.results import from_result, split_results
from vidpara.paths import VIDEO_SUFFIXES, PathLike, no_videos_message
from vidpara.records import Paragraph
from vidpara.storage.inputs import files_under
from vidpara.storage.submission import is_own_submission
from vidpara.storage.text_files import parse_json, read_bytes, read_text
from vidpara.text.ids import IdIndex


@known_options
def load(path: PathLike, *, videos: PathLike | None = None, encoding: str | None = None) -> Paragraph:
    """Read the result for one video. The arguments are those of `load_all`.

    Examples:
        >>> from vidpara import Caption, Paragraph, export
        >>> paragraph = Paragraph([Caption("A dog barks.", start=0, end=2, confidence=0.9)], video_id="dog")
        >>> export.save(paragraph, "dog.json")
        >>> export.load("dog.json") == paragraph
        True
    """
    paragraphs = load_all(path, videos=videos, encoding=encoding)
    if len(paragraphs) != 1:
        raise DataError(f"{path}: it holds {len(paragraphs):,} videos, not one. Read it with export.load_all.")
    return paragraphs[0]


@known_options
def load_all(path: PathLike, *, videos: PathLike | None = None, encoding: str | None = None) -> list[Paragraph]:
    """Read a paragraph for each video in a file, or in a folder of files.

    vidpara's JSON and pages give each paragraph back whole, but for its `attention`. A table, subtitles, text or
    another program's JSON gives the sentences, with what it says of them.

    Args:
        path: The file or folder.
        videos: A folder in which to find each paragraph's video by its id, or the one video itself. A page then
            plays the video and shows its frames.
        encoding: The text encoding, if it is not UTF-8.

    Returns:
        The paragraphs, in the file's order.
    """
    path = Path(path).expanduser()
    paragraphs: dict[str, Paragraph] = {}
    for file in result_files(path):
        found = _read(file, encoding)
        if repeated := [video for video in found if video in paragraphs]:
            raise DataError(f"{file}: another file there describes {first_few(repeated)} too. Keep one of them.")
        paragraphs |= found
    if not paragraphs:
        raise DataError(f"{path}: there are no results in it. Give a file that vidpara wrote, or a table of captions.")
    if videos is not None:
        attach_videos(paragraphs, Path(videos).expanduser())
    return list(paragraphs.values())


def result_files(path: Path) -> list[Path]:
    """List what is read for `path`. Of a folder, that is its files in the format that holds the most."""
    kinds = (".json", ".html", ".csv", ".vtt", ".srt", ".txt") if path.is_dir() else ()
    return next(filter(None, (files_under(path, {suffix}) for suffix in kinds)), [path])


def attach_videos(paragraphs: Mapping[str, Paragraph], videos: Path) -> None:
    """Set each paragraph's `source` to its video in the folder `videos`, or to that file if it is one."""
    if videos.is_file() and len(paragraphs) == 1:
        next(iter(paragraphs.values())).source = videos
        return
    found = [videos] if videos.is_file() else files_under(videos, VIDEO_SUFFIXES)
    if not found:
        raise DataError(no_videos_message(videos))
    files = {file.name if file == videos else file.relative_to(videos).as_posix(): file for file in found}
    index = IdIndex(files)
    for video, paragraph in paragraphs.items():
        paragraph.source = files.get(index.find(video) or "")
    missing = [video for video, paragraph in paragraphs.items() if paragraph.source is None]
    if len(missing) == len(paragraphs):
        raise DataError(f"{videos}: no video there is named {first_few(missing)}. Check the path.")
    if missing:
        warn(f"{videos}: no video there is named {first_few(missing)}, so a page shows only the sentences.")


def _read(file: Path, encoding: str | None) -> dict[str, Paragraph]:
    from vidpara.readers.captions import read_entries  # Imported late, so that --help is instant.

    results, suffix = None, file.suffix.lower()
    if suffix == ".html":
        results = results_in(read_text(file))
    elif suffix == ".json":
        text = read_text(file, encoding)
        with suppress(ValueError, RecursionError):  # It may be JSON Lines. If it is broken, the readers say where.
            if is_own_submission(json.loads(text)):
                results = split_results(parse_json(text, str(file)))
    elif suffix in (".srt", ".txt") and not read_bytes(file).strip():  # A blank video's.
        results = {file.stem: {}}
    if results is not None:
        return {video: from_result(result, video, file) for video, result in results.items()}
    return {
        video: Paragraph(entry.captions, video_id=video, duration=entry.duration)
        for video, entry in read_entries(file, encoding=encoding).items()
    }
