"""Paragraphs to a file in any format, and back. The two simplest formats, text and CSV, are here too."""

import csv
import io
import json
import re
import textwrap
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from vidpara.errors import DataError, SettingError, first_few, known_options, require_choice, warn
from vidpara.export import html, results, subtitles
from vidpara.paths import VIDEO_SUFFIXES, PathLike, files_under, no_videos_message
from vidpara.readers.captions import read_entries
from vidpara.records import Paragraph
from vidpara.storage.atomic import write_text
from vidpara.storage.text_files import parse_json, read_bytes, read_text
from vidpara.text.ids import IdIndex

SUFFIXES = {
    "text": ".txt",
    "json": ".json",
    "csv": ".csv",
    "srt": ".srt",
    "vtt": ".vtt",
    "html": ".html",
    "chapters": ".chapters.txt",
}
CSV_COLUMNS = ["video", "start", "end", "sentence", "confidence", "heard", "speaker"]

_FORMULA = re.compile(r"'*[=+\-@]")
_LABEL = re.compile(r'(?:("(?:[^"\\\n]|\\.)*")|([^\s"#].*?)):[ \n]')


class SharedFormat(NamedTuple):
    """How a format holds several videos. Each has a *part*, which can be replaced without a change to the others.

    Attributes:
        part: Given a video's id, its paragraph and the file's folder, returns its part.
        join: Returns the file of some parts, keyed by video id.
        split: Undoes `join`. Returns None for a file that holds anything else.
    """

    part: Callable[[str, Paragraph, Path], Any]
    join: Callable[[Mapping[str, Any]], str]
    split: Callable[[str], dict[str, Any] | None]


@known_options
def render(paragraphs: Paragraph | Iterable[Paragraph], format: str = "text") -> str:
    """Return one or more paragraphs as the contents of a file.

    Args:
        paragraphs: The paragraphs. Subtitles and chapters take only one.
        format: ``text``, ``json``, ``csv``, ``srt``, ``vtt``, ``chapters`` or ``html``. The HTML page looks for each
            video as if the page were saved in the working directory; `save` gets this right for any folder.

    Returns:
        The text of the file.

    Examples:
        >>> from vidpara import Caption, Paragraph
        >>> paragraph = Paragraph([Caption("Water boils.", start=2, end=70)], video_id="tea")
        >>> print(render(paragraph, "csv"), end="")
        video,start,end,sentence,confidence,heard,speaker
        tea,2,70,Water boils.,,,
    """
    return _render(paragraphs, format, Path())


@known_options
def save(paragraphs: Paragraph | Iterable[Paragraph], path: PathLike, format: str | None = None) -> None:
    """Write one or more paragraphs to a file, atomically.

    Args:
        paragraphs: The paragraphs. Subtitles and chapters take only one.
        path: The file. An HTML page refers to each video by its path relative to this.
        format: One of those of `render`. By default it follows the file's extension, and is otherwise text.
    """
    write_text(path, _render(paragraphs, format or format_of(path), Path(path).parent))


@known_options
def load(
    path: PathLike,
    *,
    videos: PathLike | None = None,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
) -> Paragraph:
    """Read the result for one video. The arguments are those of `load_all`.

    Examples:
        >>> from vidpara import Caption, Paragraph, export
        >>> paragraph = Paragraph([Caption("A dog barks.", start=0, end=2, confidence=0.9)], video_id="dog")
        >>> export.save(paragraph, "dog.json")
        >>> export.load("dog.json") == paragraph
        True
    """
    paragraphs = load_all(path, videos=videos, columns=columns, encoding=encoding)
    if len(paragraphs) != 1:
        raise DataError(f"{path}: it holds {len(paragraphs):,} videos, not one. Read it with export.load_all.")
    return paragraphs[0]


@known_options
def load_all(
    path: PathLike,
    *,
    videos: PathLike | None = None,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
) -> list[Paragraph]:
    """Read a paragraph for each video in a file, or in a folder of files.

    vidpara's JSON and pages give each paragraph back whole, but for its `attention`. A table, subtitles, text or
    another program's JSON gives the sentences, with what it says of them.

    Args:
        path: The file or folder.
        videos: A folder in which to find each paragraph's video by its id, or the one video itself. A page then
            plays the video and shows its frames.
        columns: A table's own names for its fields, such as ``{"sentence": "What happens"}``.
        encoding: The text encoding, if it is not UTF-8.

    Returns:
        The paragraphs, in the file's order.
    """
    path = Path(path).expanduser()
    paragraphs: dict[str, Paragraph] = {}
    for file in result_files(path):
        found = _read(file, columns, encoding)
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
    return files_under(path, {".json"}, {".html"}, {".csv"}, {".vtt"}, {".srt"}, {".txt"}) or [path]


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


def format_of(path: PathLike | None) -> str:
    """Return the format whose extension `path` has, or ``"text"``."""
    name = Path(path or "").name.lower()
    matching = [format for format, suffix in SUFFIXES.items() if name.endswith(suffix)]
    return max(matching, key=lambda format: len(SUFFIXES[format]), default="text")


def _read(file: Path, columns: Mapping[str, str] | None, encoding: str | None) -> dict[str, Paragraph]:
    saved, suffix = None, file.suffix.lower()
    if suffix == ".html":
        saved = html.results_in(read_text(file))
    elif suffix == ".json":
        with suppress(ValueError, RecursionError):  # It may be JSON Lines. If it is broken, the readers say where.
            text = read_bytes(file).decode("utf-8-sig")  # As vidpara wrote it, whatever the other files' `encoding`.
            if results.is_own_submission(json.loads(text)):
                saved = results.split_results(parse_json(text, str(file)))
    elif suffix in (".srt", ".txt") and not read_bytes(file).strip():  # A blank video's.
        saved = {file.stem: {}}
    if saved is not None:
        return {video: results.from_result(result, video, file) for video, result in saved.items()}
    return {
        video: Paragraph(entry.captions, video_id=video, duration=entry.duration)
        for video, entry in read_entries(file, columns, strict=False, encoding=encoding).items()
    }


def _render(paragraphs: Paragraph | Iterable[Paragraph], format: str, folder: Path) -> str:
    require_choice("format", format, SUFFIXES)
    named = _by_id([paragraphs] if isinstance(paragraphs, Paragraph) else paragraphs)
    if format in SHARED_FORMATS and (format != "text" or len(named) != 1):  # The text of one video has no label.
        shared = SHARED_FORMATS[format]
        return shared.join({video: shared.part(video, paragraph, folder) for video, paragraph in named.items()})
    if len(named) != 1:
        raise SettingError(f"The format {format} holds one video, not {len(named)}. Write one file for each.")
    writers = {"text": _to_text, "srt": subtitles.to_srt, "vtt": subtitles.to_vtt, "chapters": subtitles.to_chapters}
    return writers[format](*named.values())


def _by_id(paragraphs: Iterable[Paragraph]) -> dict[str, Paragraph]:
    """Key paragraphs by video id. A repeated or missing id gets a number, so that none is lost."""
    named: dict[str, Paragraph] = {}
    for number, paragraph in enumerate(paragraphs, 1):
        name = paragraph.video_id or "video"
        while name in named:
            name += f"-{number}"
        named[name] = paragraph
    return named


def _to_text(paragraph: Paragraph) -> str:
    """Return one line or, for a long video, a Markdown heading and a line for each section."""
    sections = [
        f"## {subtitles.clock(section.start)} {' '.join(section.title.split())}\n{part.text}".rstrip() + "\n"
        for section, part in paragraph.by_section()
    ]
    return "\n".join(sections) or f"{paragraph.text}\n"


def _labelled_text(video: str, paragraph: Paragraph, _: Path) -> str:
    """Return ``id: paragraph``, or the id above its indented sections. An id that could be misread is quoted."""
    label = json.dumps(video, ensure_ascii=False) if re.search(r'^[\s"#]|: |[\n\r]', video) else video
    text = _to_text(paragraph)
    return f"{label}:\n{textwrap.indent(text, '  ')}" if paragraph.sections else f"{label}: {text}"


def _split_text(text: str) -> dict[str, str] | None:
    """A line with no label, such as one that a person has wrapped, stays with the video above it."""
    parts: dict[str, str] = {}
    video = None
    for line in text.removesuffix("\n").split("\n"):
        if label := _LABEL.match(line + "\n"):
            video = json.loads(label[1]) if label[1] else label[2]
        if video is None:
            return None
        parts[video] = parts.get(video, "") + line + "\n"
    return parts


def _csv_rows(video: str, paragraph: Paragraph, _: Path) -> list[list[str]]:
    """Return a row for each sentence. A video with none has a row of its id alone, so that it is not forgotten."""
    rows = [
        [video, c.start, c.end, " ".join(c.text.split()), c.confidence, "true" if c.heard else "", c.speaker]
        for c in paragraph.captions
    ]
    return [[_cell(value) for value in row] for row in rows or [[video, *[None] * (len(CSV_COLUMNS) - 1)]]]


def _cell(value: Any) -> str:
    if isinstance(value, str):  # After an apostrophe, a spreadsheet shows a formula and does not run it.
        return f"'{value}" if _FORMULA.match(value) else value
    return "" if value is None else f"{float(value):.3f}".rstrip("0").rstrip(".")


def _join_csv(parts: Mapping[str, list[list[str]]]) -> str:
    table = io.StringIO()
    csv.writer(table, lineterminator="\n").writerows([CSV_COLUMNS, *(row for rows in parts.values() for row in rows)])
    text = table.getvalue()
    return text if text.isascii() else "\ufeff" + text  # Excel needs the byte order mark to read UTF-8.


def _split_csv(text: str) -> dict[str, list[list[str]]] | None:
    header, *rows = filter(None, csv.reader(io.StringIO(text)))
    parts: dict[str, list[list[str]]] = {}
    for row in rows:
        parts.setdefault(row[0].removeprefix("'") if _FORMULA.match(row[0]) else row[0], []).append(row)
    return parts if header == CSV_COLUMNS else None


SHARED_FORMATS = {
    "text": SharedFormat(_labelled_text, lambda parts: "".join(parts.values()), _split_text),
    "json": SharedFormat(
        lambda _video, paragraph, _folder: results.to_result(paragraph),
        results.join_results,
        lambda text: results.split_results(json.loads(text)),
    ),
    "csv": SharedFormat(_csv_rows, _join_csv, _split_csv),
    "html": SharedFormat(html.to_article, html.join_articles, html.split_articles),
}
