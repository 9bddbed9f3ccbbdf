"""What players read: SRT and WebVTT subtitles, and the ``0:00 Title`` chapter lists of video sites.

Subtitles are marked as vidpara's, so that their descriptions are never taken for speech.
"""

import html
import re
from collections.abc import Iterator

from vidpara.errors import DataError
from vidpara.readers.subtitles import DESCRIPTIONS_NOTE, SPEECH_LABEL, WORD_JOINER
from vidpara.records import Caption, Paragraph, Section, Segment
from vidpara.text.english import title_of

# SRT has no escapes. An invisible word joiner keeps a player from reading a tag, an entity or a cue's arrow.
_SRT_MARKUP = re.compile(r"(?<=[<{\\])|(?<=--)(?=>)|(?<=&)(?=#?\w+;)")

# YouTube ignores a list that breaks either rule, or that does not start at 0:00.
FEWEST_CHAPTERS = 3
SHORTEST_CHAPTER = 10  # Seconds.


def to_srt(paragraph: Paragraph) -> str:
    """Return an SRT file with one cue for each sentence of `paragraph`."""
    blocks = []
    for number, (times, text) in enumerate(_cues(paragraph, ","), 1):
        mark = WORD_JOINER if number == 1 else ""  # SRT has no notes either, so this stands for DESCRIPTIONS_NOTE.
        blocks.append(f"{number}\n{times}\n{_SRT_MARKUP.sub(WORD_JOINER, text)}{mark}\n\n")
    return "".join(blocks)


def to_vtt(paragraph: Paragraph) -> str:
    """Return a WebVTT file with one cue for each sentence of `paragraph`."""
    cues = "".join(f"{times}\n{html.escape(text, quote=False)}\n\n" for times, text in _cues(paragraph, "."))
    return f"WEBVTT\n\n{DESCRIPTIONS_NOTE}\n\n" + cues.replace("\\", "\\" + WORD_JOINER)


def to_chapters(paragraph: Paragraph) -> str:
    """Return a line for each section or, if there are too few of those, for each sentence.

    One that would make a chapter too short, or that has the last one's title, belongs to the chapter before it.

    Raises:
        DataError: If the video has too few chapters for YouTube.
    """
    sections = paragraph.sections if len(paragraph.sections) >= FEWEST_CHAPTERS else _sentences_as_sections(paragraph)
    end = max([paragraph.duration or 0.0, *(section.end for section in sections)])
    chapters = [(0, section.title) for section in sections[:1]]
    for title, start, _ in sections[1:]:
        last_start, last_title = chapters[-1]
        if last_start + SHORTEST_CHAPTER <= int(start) <= end - SHORTEST_CHAPTER and title != last_title:
            chapters.append((int(start), title))
    if len(chapters) < FEWEST_CHAPTERS:
        cause = "is too short" if end < FEWEST_CHAPTERS * SHORTEST_CHAPTER else "has too few parts"
        raise DataError(
            f"{paragraph.video_id or 'The video'}: it {cause} for chapters, of which YouTube needs at least "
            f"{FEWEST_CHAPTERS}, each of {SHORTEST_CHAPTER} s or more. Choose another format, such as vtt."
        )
    return "".join(f"{clock(start)} {' '.join(title.split())}\n" for start, title in chapters)


def clock(seconds: float) -> str:
    """Write a time as ``m:ss``, or as ``h:mm:ss`` from one hour on. It rounds down, as players do."""
    minutes, rest = divmod(max(int(seconds), 0), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes}:{rest:02}"


def _timed_sentences(paragraph: Paragraph, purpose: str) -> list[tuple[Segment, Caption]]:
    """Return the non-empty captions of `paragraph` with their spans, in time order.

    Raises:
        DataError: If a caption has no times. The message says that `purpose`, such as "subtitles", needs them.
    """
    timed = [(caption.span, caption) for caption in paragraph.captions if caption.span]
    if len(timed) < len(paragraph.captions):
        raise DataError(
            f"{paragraph.video_id or 'The paragraph'}: {purpose} need times, and these captions have none. "
            "Choose the format text, json, csv or html."
        )
    return sorted((pair for pair in timed if pair[1].sentence), key=lambda pair: pair[0].start)


def _cues(paragraph: Paragraph, decimal: str) -> Iterator[tuple[str, str]]:
    for span, caption in _timed_sentences(paragraph, "subtitles"):
        start, end = (max(round(time * 1000), 0) for time in (span.start, span.end))
        times = f"{_timestamp(start, decimal)} --> {_timestamp(max(end, start + 1), decimal)}"
        yield times, (SPEECH_LABEL if caption.heard else "") + caption.sentence


def _timestamp(milliseconds: int, decimal: str) -> str:
    minutes, rest = divmod(milliseconds, 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{rest // 1000:02}{decimal}{rest % 1000:03}"


def _sentences_as_sections(paragraph: Paragraph) -> list[Section]:
    """Take the sentences about the picture, or the spoken ones if there are no others."""
    timed = _timed_sentences(paragraph, "chapters")
    seen = [(span, caption) for span, caption in timed if not caption.heard]
    return [Section(title_of(caption.sentence), span.start, span.end) for span, caption in seen or timed]
