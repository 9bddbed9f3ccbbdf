"""Reading subtitles: the spoken text of each cue, with its times and without markup.

pysubs2 reads SubStation, TTML, SAMI, MicroDVD and MPL2. SRT and WebVTT are parsed here, as pysubs2 takes WebVTT's
notes and cue names for speech and drops a last line that is a number. It does not read SBV.
"""

import html
import re
from collections.abc import Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from vidpara.errors import DataError, reason
from vidpara.readers.times import seconds
from vidpara.records import Caption

SUBTITLE_SUFFIXES = {".srt", ".vtt", ".sbv", ".ass", ".ssa", ".ttml", ".dfxp", ".smi", ".sami", ".sub"}
SHORTEST_CUE = 0.1  # Seconds. Rolling captions hold the finished line in cues shorter than this.

_ARROW = re.compile(r"(\d[\d:.,]*)\s*-->\s*(\d[\d:.,]*)(?:\s.*)?")
_SBV_TIMING = re.compile(r"(\d+:\d\d:\d\d\.\d+),(\d+:\d\d:\d\d\.\d+)")
_ONE_LINE_CUE = re.compile(  # What Whisper prints, and Audacity's labels.
    r"^(?:\[(\d[\d:.]*) *-+> *(\d[\d:.]*)\]|(\d+\.\d{6})\t(\d+\.\d{6})\t)(.*)", re.MULTILINE
)
_PYSUBS2_FORMATS = {
    "ssa": r"(?i)\[Script Info\](?s:.*)\[V4 Styles\]",
    "ass": r"(?i)\[(Script Info|Events)\]",
    "ttml": r"<(?s:.{0,2000})http://www.w3.org/ns/ttml",
    "sami": r"(?i)<SAMI",
    "microdvd": r"\{\d+\}\{\d+\}",
    "mpl2": r"\[\d+\]\[\d+\]",
}
_MARKUP = re.compile(
    r"<rt>.*?</rt>|</?(?:[bciusv]|em|strong|font|span|lang|ruby|rt)(?:\.[^<>\s]*)?>"
    r"|<(?:v|font|span|lang)(?:\.[^<>\s]*)? [^<>]*>|<\d[\d:.]*>|\{\\\w[^{}]*\}",
    re.IGNORECASE,
)
_LINE_BREAK = re.compile(r"\\[Nh]|(?i:<br */?>|\[br\])")
_ENTITY = re.compile(r"&#?\w+;")


class _Cue(NamedTuple):
    start: float
    end: float
    lines: list[str]


def looks_like_subtitles(text: str) -> bool:
    """Whether a text begins as subtitles of some known format do."""
    text = text.lstrip()
    first_lines = [line.strip() for line in text[:2000].split("\n") if line.strip()][:4]
    timed = any(pattern.fullmatch(line) for line in first_lines for pattern in (_ARROW, _SBV_TIMING, _ONE_LINE_CUE))
    return timed or text.startswith(("WEBVTT", "[INFORMATION]")) or _pysubs2_format(text) is not None


def parse_subtitles(text: str, where: str) -> list[Caption]:
    """Return a caption for each cue that has text. A line that rolling captions repeat is returned once.

    Args:
        text: Subtitles in any known format, which is recognised from the text itself.
        where: The file, for messages.
    """
    if format_ := _pysubs2_format(text.lstrip()):
        cues = _read_with_pysubs2(text.lstrip(), format_, where)
    else:
        cues = _read_blocks(text, where) or _read_one_line_cues(text, where)
    if not cues and not _is_empty_vtt(text):
        raise DataError(f"{where}: there are no subtitle cues in it. Give an SRT, WebVTT, SBV or ASS file.")
    cues = _without_rolling([cue for cue in cues if cue.lines])
    return [Caption(" ".join(cue.lines), start=cue.start, end=cue.end) for cue in cues]


def _is_empty_vtt(text: str) -> bool:
    """Whether a text is a WebVTT header and perhaps notes, which is valid and describes a video with no captions."""
    return all(block.lstrip().startswith(("WEBVTT", "NOTE")) for block in text.strip().split("\n\n") if block.strip())


def _pysubs2_format(text: str) -> str | None:
    return next((format_ for format_, opening in _PYSUBS2_FORMATS.items() if re.match(opening, text)), None)


def _read_with_pysubs2(text: str, format_: str, where: str) -> list[_Cue]:
    import pysubs2

    fields = re.search(r"\[Events\]\s+Format:(.*)", text)
    if fields and not re.fullmatch(r"\w+,Start,End(,\w+){6},Text", fields[1].replace(" ", "")):
        raise DataError(f"{where}: its Dialogue lines do not have the ten standard fields. Convert it to SRT.")
    try:
        events = pysubs2.SSAFile.from_string(text, format_).get_text_events()
    except pysubs2.UnknownFPSError:
        raise DataError(f"{where}: its times are in frames, and no frame rate is given. Convert it to SRT.") from None
    except KeyError as error:
        raise DataError(f"{where}: a cue has no {error} time. Convert the file to SRT.") from None
    except (pysubs2.Pysubs2Error, ValueError, SyntaxError, NotImplementedError) as error:
        raise DataError(f"{where}: not readable as {format_.upper()} ({reason(error)}). Convert it to SRT.") from None
    # A line that is drawn in several layers is said once, and the lines of a script may come in any order.
    distinct = dict.fromkeys((event.start, event.end, event.plaintext) for event in events)
    return [
        _Cue(start / 1000, end / 1000, _tidy(said.split("\n")))
        for start, end, said in sorted(distinct, key=lambda event: event[0])
    ]


def _read_blocks(text: str, where: str) -> list[_Cue]:
    """Read SRT, WebVTT and SBV, in which a line of times is followed by lines of text."""
    is_vtt = text.lstrip().startswith("WEBVTT")
    lines = [line.strip() for line in text.split("\n")]
    timings = {n: found for n, line in enumerate(lines) if (found := _ARROW.fullmatch(line))}
    timings = timings or {n: found for n, line in enumerate(lines) if (found := _SBV_TIMING.fullmatch(line))}
    if broken := [n for n, line in enumerate(lines) if n not in timings and re.match(r"\d+:\d+\S* *(-+>|[–—]>)", line)]:
        raise DataError(f"{where}, line {broken[0] + 1}: a cue's times are malformed. Write them as 'start --> end'.")
    numbered = bool(timings) and any(line.isdigit() for line in lines[: min(timings)])
    cues = []
    for first, following in pairwise([*timings, len(lines)]):
        body = lines[first + 1 : following]
        if following < len(lines):
            body = _without_next_label(body, is_vtt, numbered)
        blocks = [list(block) for filled, block in groupby(body, bool) if filled]
        if is_vtt:
            attached = 1 if body and body[0] else 0
            blocks[attached:] = [b for b in blocks[attached:] if not re.match(r"(NOTE|STYLE|REGION)(\s|$)", b[0])]
        start, end = (
            seconds(time, f"{where}, line {first + 1}", marks=".,") or 0.0 for time in timings[first].groups()
        )
        cues.append(_Cue(start, end, _tidy([_without_markup(line) for block in blocks for line in block])))
    return cues


def _without_next_label(body: list[str], is_vtt: bool, numbered: bool) -> list[str]:
    """Drop the next cue's number or name from the lines between two timings."""
    if body and (body[-1].isdigit() or (is_vtt and body[-1] and body[-2:-1] == [""])):
        return body[:-1]
    filled = [index for index, line in enumerate(body) if line]
    if numbered and len(filled) > 1 and body[filled[-1]].isdigit() and not body[filled[-1] - 1]:  # Double-spaced.
        return body[: filled[-1]]
    return body


def _read_one_line_cues(text: str, where: str) -> list[_Cue]:
    cues = []
    for *times, said in _ONE_LINE_CUE.findall(text):
        start, end = (seconds(time, where) or 0.0 for time in times if time)
        cues.append(_Cue(start, end, _tidy([said])))
    return cues


def _without_markup(line: str) -> str:
    line = _LINE_BREAK.sub(" ", _MARKUP.sub("", line))
    return _ENTITY.sub(lambda entity: html.unescape(entity[0]), line)


def _tidy(lines: Sequence[str]) -> list[str]:
    """Drop blank lines, extra spaces, and the invisible characters that guard markup or set the writing direction."""
    return [tidy for line in lines if (tidy := " ".join(re.sub("[\u2060\u200e\u200f]", "", line).split()))]


def _without_rolling(cues: Sequence[_Cue]) -> list[_Cue]:
    """Undo rolling captions, in which each cue shows the last lines of the one before above its own."""
    repeats = [0, *(_repeated_lines(earlier, later) for earlier, later in pairwise(cues))][: len(cues)]
    scrolls = any(0 < count < len(cue.lines) for cue, count in zip(cues, repeats, strict=True))
    flashes = any(count and cue.end - cue.start < SHORTEST_CUE for cue, count in zip(cues, repeats, strict=True))
    if not (scrolls or flashes) or sum(map(bool, repeats)) < len(cues) / 3:  # People do repeat themselves.
        return list(cues)
    kept: list[_Cue] = []
    for cue, count in zip(cues, repeats, strict=True):
        if count < len(cue.lines):
            kept.append(cue._replace(lines=cue.lines[count:]))
        elif cue.end - cue.start >= SHORTEST_CUE:
            kept[-1] = kept[-1]._replace(end=cue.end)
    return kept


def _repeated_lines(earlier: _Cue, later: _Cue) -> int:
    if later.start > earlier.end + 1:
        return 0
    counts = range(min(len(earlier.lines), len(later.lines), 4), 0, -1)
    return next((count for count in counts if earlier.lines[-count:] == later.lines[:count]), 0)
