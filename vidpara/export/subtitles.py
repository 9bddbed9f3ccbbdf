"""Writing SRT and WebVTT. Each file is marked as vidpara's, so that its descriptions are never taken for speech."""

import html
import re
from collections.abc import Iterator

from vidpara.errors import DataError
from vidpara.readers.subtitles import DESCRIPTIONS_NOTE, SPEECH_LABEL, WORD_JOINER
from vidpara.records import Caption, Paragraph, Segment

# SRT has no escapes. An invisible word joiner keeps a player from reading a tag, an entity or a cue's arrow.
_SRT_MARKUP = re.compile(r"(?<=[<{\\])|(?<=--)(?=>)|(?<=&)(?=#?\w+;)")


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


def timed_sentences(paragraph: Paragraph, purpose: str) -> list[tuple[Segment, Caption]]:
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


def clock(seconds: float) -> str:
    """Write a time as ``m:ss``, or as ``h:mm:ss`` from one hour on. It rounds down, as players do."""
    minutes, rest = divmod(max(int(seconds), 0), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes}:{rest:02}"


def _cues(paragraph: Paragraph, decimal: str) -> Iterator[tuple[str, str]]:
    for span, caption in timed_sentences(paragraph, "subtitles"):
        start, end = (max(round(time * 1000), 0) for time in (span.start, span.end))
        times = f"{_timestamp(start, decimal)} --> {_timestamp(max(end, start + 1), decimal)}"
        yield times, (SPEECH_LABEL if caption.heard else "") + caption.sentence


def _timestamp(milliseconds: int, decimal: str) -> str:
    minutes, rest = divmod(milliseconds, 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{rest // 1000:02}{decimal}{rest % 1000:03}"
