"""A web page for paragraphs: a player that follows the sentences, thumbnails, the transcript and the candidates.

Everything but the video itself is embedded in the page.
"""

import base64
import io
import os
from collections.abc import Mapping, Sequence
from itertools import count, groupby
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined

from vidpara.errors import VideoError, warn
from vidpara.export.chapters import clock
from vidpara.records import Caption, Paragraph

THUMBNAIL_SIDE = 360
COLOURS = ["#2f7ed8", "#d9700b", "#1f9d6b", "#a457d6", "#d64560", "#0e96a8"]


class Sentence(NamedTuple):
    """A sentence as the page shows it. Speech has no colour and no thumbnail."""

    caption: Caption
    colour: str | None
    thumbnail: str | None


def to_page(paragraphs: Mapping[str, Paragraph], folder: Path = Path()) -> str:
    """Return a whole page for `paragraphs`, keyed by name, that finds their videos when it is saved in `folder`."""
    views = [
        _view(name, paragraph) | {"addresses": _addresses(paragraph.source, folder)}
        for name, paragraph in paragraphs.items()
    ]
    return _render("page.html", views)


def to_fragment(paragraph: Paragraph) -> str:
    """Return `paragraph` as HTML for a notebook cell: with no player or script, and styles that stay inside it."""
    return _render("videos.html", [_view(paragraph.video_id or "", paragraph) | {"addresses": []}])


def _render(template: str, views: list[dict[str, Any]]) -> str:
    loader = PackageLoader("vidpara.export")
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["clock"] = lambda seconds: clock(int(max(seconds, 0)))  # Players round down too.
    return environment.get_template(template).render(videos=views)


def _view(name: str, paragraph: Paragraph) -> dict[str, Any]:
    seen = [caption for caption in paragraph.captions if not caption.heard]
    thumbnails, positions = _thumbnails(paragraph.source, seen), count()
    sentences = []
    for caption in paragraph.captions:
        if caption.heard:
            sentences.append(Sentence(caption, None, None))
        else:
            position = next(positions)
            sentences.append(Sentence(caption, COLOURS[position % len(COLOURS)], thumbnails[position]))
    colours = {_identity(sentence.caption): sentence.colour for sentence in sentences if sentence.colour}
    candidates = sorted(paragraph.candidates or seen, key=lambda caption: (caption.start or 0.0, caption.end or 0.0))
    ends = [caption.end or 0.0 for caption in [*paragraph.captions, *candidates, *paragraph.speech]]
    return {
        "name": name,
        "duration": max([paragraph.duration or 0.0, *ends]),
        "sentences": sentences,
        "runs": [(heard, list(run)) for heard, run in groupby(sentences, lambda sentence: sentence.caption.heard)],
        "speech": paragraph.speech or [caption for caption in paragraph.captions if caption.heard],
        "candidates": [(caption, colours.get(_identity(caption))) for caption in candidates],
    }


def _identity(caption: Caption) -> object:
    """Identify a chosen caption among the candidates, even if its span was widened or its text rewritten."""
    return (caption.text, caption.span) if caption.index is None else caption.index


def _addresses(video: Path | None, folder: Path) -> list[str]:
    """List the URLs at which a page in `folder` looks for its video: where it is now, and then beside the page."""
    if video is None:
        return []
    try:
        relative = quote(os.fsencode(Path(os.path.relpath(video, folder)).as_posix()))
    except ValueError:  # On Windows, no relative path leads to another drive.
        relative = Path(video).absolute().as_uri()
    return list(dict.fromkeys([relative, quote(os.fsencode(Path(video).name))]))


def _thumbnails(video: Path | None, captions: Sequence[Caption]) -> list[str | None]:
    """Return the middle frame of each caption as a data URL, or None for all if there are no frames to take."""
    middles = [(span.start + span.end) / 2 for caption in captions if (span := caption.span)]
    if video is None or not middles or len(middles) < len(captions):
        return [None] * len(captions)
    from PIL import Image

    from vidpara.video.reader import VideoReader

    try:
        frames = VideoReader(video, THUMBNAIL_SIDE).frames_at(middles)
    except VideoError as error:
        warn(f"{error} The page has no thumbnails.")
        return [None] * len(middles)
    urls: list[str | None] = []
    for frame in frames:
        Image.fromarray(frame).save(jpeg := io.BytesIO(), "JPEG", quality=82)
        urls.append("data:image/jpeg;base64," + base64.b64encode(jpeg.getvalue()).decode())
    return urls
