"""Choosing an output format, and writing the two simplest: text and JSON."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path

from vidpara.errors import SettingError, require_choice
from vidpara.export import subtitles
from vidpara.paths import PathLike
from vidpara.records import Paragraph
from vidpara.storage.atomic import write_text
from vidpara.storage.submission import entries, submission

SUFFIXES = {"text": ".txt", "json": ".json", "srt": ".srt", "vtt": ".vtt", "html": ".html", "chapters": ".chapters.txt"}
ONE_VIDEO_FORMATS = {"srt": "A subtitle file", "vtt": "A subtitle file", "chapters": "A chapter list"}


def render(paragraphs: Paragraph | Iterable[Paragraph], format: str = "text") -> str:
    """Return one or more paragraphs as the contents of a file.

    Args:
        paragraphs: The paragraphs. Subtitles and chapters take only one.
        format: ``text``, ``json``, ``srt``, ``vtt``, ``chapters`` or ``html``. The HTML page looks for each video
            as if the page were saved in the working directory; `save` gets this right for any folder.

    Returns:
        The text of the file.

    Example:
        >>> from vidpara import Caption, Paragraph
        >>> captions = [Caption("A person is boiling water.", start=2, end=70), Caption("Tea.", start=75, end=80)]
        >>> print(render(Paragraph(captions), "chapters"), end="")
        0:00 Boiling water
        1:15 Tea
    """
    return _render(paragraphs, format, Path())


def save(paragraphs: Paragraph | Iterable[Paragraph], path: PathLike, format: str | None = None) -> None:
    """Write one or more paragraphs to a file, atomically.

    Args:
        paragraphs: The paragraphs. Subtitles and chapters take only one.
        path: The file. An HTML page refers to each video by its path relative to this.
        format: One of those of `render`. By default it follows the file's extension, and is otherwise text.
    """
    write_text(path, _render(paragraphs, format or format_of(path), Path(path).parent))


def format_of(path: PathLike | None) -> str:
    """Return the format whose extension `path` has, or ``"text"``."""
    name = Path(path or "").name.lower()
    matching = [format for format, suffix in SUFFIXES.items() if name.endswith(suffix)]
    return max(matching, key=lambda format: len(SUFFIXES[format]), default="text")


def text_line(paragraph: Paragraph, label: str | None) -> str:
    """Return `paragraph` as one line of text, after its `label` if it has one."""
    return f"{label}: {paragraph.text}\n" if label else f"{paragraph.text}\n"


def _render(paragraphs: Paragraph | Iterable[Paragraph], format: str, folder: Path) -> str:
    require_choice("format", format, SUFFIXES)
    named = _by_id([paragraphs] if isinstance(paragraphs, Paragraph) else paragraphs)
    if format == "text":
        return "".join(text_line(paragraph, video if len(named) > 1 else None) for video, paragraph in named.items())
    if format == "json":
        return _to_json(named)
    if format == "html":
        from vidpara.export.html import to_page  # Imported late, like the chapters, so that --help is instant.

        return to_page(named, folder)
    if len(named) != 1:
        raise SettingError(f"{ONE_VIDEO_FORMATS[format]} holds one video, not {len(named)}. Write one file for each.")
    (paragraph,) = named.values()
    if format == "chapters":
        from vidpara.export.chapters import to_chapters

        return to_chapters(paragraph)
    return subtitles.to_srt(paragraph) if format == "srt" else subtitles.to_vtt(paragraph)


def _to_json(paragraphs: Mapping[str, Paragraph]) -> str:
    """Write the submission format, with two additions that scorers ignore: ``heard`` marks, and the transcripts."""
    results = {
        video: [
            entry | {"heard": True} if caption.heard else entry
            for caption, entry in zip(paragraph.captions, entries(paragraph.captions), strict=True)
        ]
        for video, paragraph in paragraphs.items()
    }
    speech = {video: entries(paragraph.speech) for video, paragraph in paragraphs.items() if paragraph.speech}
    return json.dumps(submission(results) | ({"speech": speech} if speech else {}), indent=1, ensure_ascii=False) + "\n"


def _by_id(paragraphs: Iterable[Paragraph]) -> dict[str, Paragraph]:
    """Key paragraphs by video id. A repeated or missing id gets a number, so that none is lost."""
    named: dict[str, Paragraph] = {}
    for number, paragraph in enumerate(paragraphs, 1):
        name = paragraph.video_id or "video"
        while name in named:
            name += f"-{number}"
        named[name] = paragraph
    return named
