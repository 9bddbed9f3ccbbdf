"""Writing SRT and WebVTT."""

import html
import re
from collections.abc import Iterator

from vidpara.errors import DataError
from vidpara.records import Caption, Paragraph, Segment

DESCRIPTIONS_NOTE = "NOTE Descriptions written by vidpara"  # Keeps the transcriber from taking the file for speech.
SPEECH_LABEL = "[Speech] "

# SRT has no escapes. An invisible word joiner keeps a player from reading a tag, an entity or a cue's arrow.
_WORD_JOINER = "\u2060"
_SRT_MARKUP = re.compile(r"(?<=[<{\\])|(?<=--)(?=>)|(?<=&)(?=#?\w+;)")


def to_srt(paragraph: Paragraph) -> str:
    """Return an SRT file with one cue for each sentence of `paragraph`."""
    cues = ((times, _SRT_MARKUP.sub(_WORD_JOINER, text)) for times, text in _cues(paragraph, ","))
    return "".join(f"{number}\n{times}\n{text}\n\n" for number, (times, text) in enumerate(cues, 1))


def to_vtt(paragraph: Paragraph) -> str:
    """Return a WebVTT file with one cue for each sentence of `paragraph`."""
    cues = "".join(f"{times}\n{html.escape(text, quote=False)}\n\n" for times, text in _cues(paragraph, "."))
    return f"WEBVTT\n\n{DESCRIPTIONS_NOTE}\n\n" + cues.replace("\\", "\\" + _WORD_JOINER)


def timed_sentences(paragraph: Paragraph, purpose: str) -> list[tuple[Segment, Caption]]:
    """Return the non-empty captions of `paragraph` with their spans, in time order.

    Raises:
        DataError: If a caption has no times. The message says that `purpose`, such as "subtitles", needs them.
    """
    timed = [(caption.span, caption) for caption in paragraph.captions if caption.span]
    if len(timed) < len(paragraph.captions):
        raise DataError(
            f"{paragraph.video_id or 'The paragraph'}: {purpose} need times, and these captions have none. "
            "Choose the format text, json or html."
        )
    return sorted((pair for pair in timed if pair[1].sentence), key=lambda pair: pair[0].start)


def _cues(paragraph: Paragraph, decimal: str) -> Iterator[tuple[str, str]]:
    for span, caption in timed_sentences(paragraph, "subtitles"):
        start, end = (max(round(time * 1000), 0) for time in (span.start, span.end))
        times = f"{_timestamp(start, decimal)} --> {_timestamp(max(end, start + 1), decimal)}"
        yield times, (SPEECH_LABEL if caption.heard else "") + caption.sentence


def _timestamp(milliseconds: int, decimal: str) -> str:
    minutes, rest = divmod(milliseconds, 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{rest // 1000:02}{decimal}{rest % 1000:03}"
