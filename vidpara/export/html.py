"""The web page, on which a person watches a video and corrects its paragraph, and the index of a folder of pages.

Everything but the video itself is embedded in the page. Each video has one ``<article>``, which carries its whole
result as JSON. The templates draw it for reading, and ``editor.js`` makes it editable.
"""

import base64
import io
import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from vidpara.errors import VideoError, warn
from vidpara.export.results import Result, from_result, submission, to_result
from vidpara.export.subtitles import clock
from vidpara.records import Caption, Paragraph, Section
from vidpara.storage.caching import digest

if TYPE_CHECKING:
    from jinja2 import Environment

DOUBTFUL = 0.6  # A sentence whose confidence is lower is marked for checking.
THUMBNAIL_SIDE = 360

# Users' text is escaped, so it can hold none of this markup.
_ARTICLE = re.compile(r"<article data-video='([^']*)'.*?</article>\n", re.DOTALL)
_RESULT = re.compile(r"data-result='([^']*)'")
_THUMBNAIL = re.compile(r'<img src="(data:image/jpeg;base64,[\w+/=]*)"')
_GENERATOR = '<meta name="generator" content="vidpara">'


def to_article(video_id: str, paragraph: Paragraph, folder: Path) -> str:
    """Return one video's part of a page that will be saved in `folder`."""
    result = to_result(paragraph)
    editing = {"result": result, "draft": digest(video_id, result), "addresses": _addresses(paragraph.source, folder)}
    return _render("article.html", **_view(video_id, paragraph), **editing)


def join_articles(articles: Mapping[str, str]) -> str:
    """Return the page of some articles, keyed by video id."""
    return _render("page.html", articles=articles, empty_file=submission({}))


def split_articles(page: str) -> dict[str, str] | None:
    """Return a page's articles by video id, or None if vidpara did not write it."""
    return {json.loads(found[1]): found[0] for found in _ARTICLE.finditer(page)} if _GENERATOR in page else None


def results_in(page: str) -> dict[str, Result] | None:
    """Return the results that a page was made from, by video id, or None if vidpara did not write it."""
    if (articles := split_articles(page)) is None:
        return None
    return {video: _result_of(article) for video, article in articles.items()}


def to_index(pages: Iterable[Path]) -> str:
    """Return a page that stands beside `pages`, links to their videos, and searches all their sentences."""
    videos = []
    for page in pages:
        for video, article in (split_articles(page.read_text(encoding="utf-8", errors="replace")) or {}).items():
            result: Result = _result_of(article) | {"candidates": []}
            thumbnails = _THUMBNAIL.findall(article)
            videos.append(
                {
                    "paragraph": from_result(result, video, page),
                    "address": quote(os.fsencode(page.name)),
                    "thumbnail": thumbnails[len(thumbnails) // 2] if thumbnails else None,
                }
            )
    return _render("index.html", videos=videos)


def to_fragment(paragraph: Paragraph) -> str:
    """Return `paragraph` as HTML for a notebook cell: with no player or script, and styles that stay inside it."""
    article = _render("article.html", **_view(paragraph.video_id or "", paragraph), result=None, addresses=[])
    return f"<style>{_render('style.css')}</style>{article}"


def _result_of(article: str) -> Result:
    return json.loads(_RESULT.findall(article)[0])


def _render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


@cache
def _environment() -> "Environment":
    from jinja2 import Environment, PackageLoader, StrictUndefined  # Imported late, so that --help is instant.

    environment = Environment(
        loader=PackageLoader("vidpara.export"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.policies["json.dumps_kwargs"] = {"sort_keys": False}
    environment.globals["DOUBTFUL"] = DOUBTFUL
    environment.filters["clock"] = clock
    environment.tests["doubtful"] = lambda caption: caption.confidence is not None and caption.confidence < DOUBTFUL
    return environment


def _view(video_id: str, paragraph: Paragraph) -> dict[str, Any]:
    captions = paragraph.captions
    thumbnails = _thumbnails(paragraph.source, captions)
    cards = {id(caption): (number, thumbnails.get(number)) for number, caption in enumerate(captions)}
    parts: Sequence[tuple[Section | None, Paragraph]] = paragraph.by_section() or [(None, paragraph)]
    chosen = {_identity(caption) for caption in captions if not caption.heard}
    candidates = sorted(enumerate(paragraph.candidates), key=lambda pair: (pair[1].start or 0.0, pair[1].end or 0.0))
    ends = [caption.end or 0.0 for caption in [*captions, *paragraph.candidates, *paragraph.speech]]
    return {
        "video_id": video_id,
        "duration": max([paragraph.duration or 0.0, *ends]),
        "parts": [(section, [(c, *cards[id(c)]) for c in part.captions]) for section, part in parts],
        "seen": [caption for caption in captions if caption.span and not caption.heard],
        "speech": paragraph.speech or [caption for caption in captions if caption.heard],
        "candidates": [(caption, number, _identity(caption) in chosen) for number, caption in candidates],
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


def _thumbnails(video: Path | None, captions: Sequence[Caption]) -> dict[int, str]:
    """Return the middle frame of each timed caption about the picture as a data URL, by the caption's position."""
    middles = {n: (span.start + span.end) / 2 for n, c in enumerate(captions) if (span := c.span) and not c.heard}
    if video is None or not middles:
        return {}
    from PIL import Image

    from vidpara.video.reader import VideoReader

    try:
        frames = VideoReader(video, THUMBNAIL_SIDE).frames_at(list(middles.values()))
    except VideoError as error:
        warn(f"{error} The page has no thumbnails.")
        return {}
    urls = {}
    for number, frame in zip(middles, frames, strict=True):
        Image.fromarray(frame).save(jpeg := io.BytesIO(), "JPEG", quality=82)
        urls[number] = "data:image/jpeg;base64," + base64.b64encode(jpeg.getvalue()).decode()
    return urls
