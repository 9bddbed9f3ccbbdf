"""Reading subtitles: the spoken text of each cue, with its times and without markup.

pysubs2 reads SubStation, TTML, SAMI, MicroDVD and MPL2. SRT and WebVTT are parsed here, as pysubs2 takes WebVTT's
notes and cue names for speech and drops a last line that is a number. It does not read SBV.
"""

import html
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby, islice, pairwise
from typing import NamedTuple

import regex

from vidpara.errors import DataError, reason
from vidpara.readers.entries import VideoCaptions, with_speech_mark
from vidpara.readers.times import seconds
from vidpara.records import Caption
from vidpara.text.fragments import NAME, differ_in_language, name_speakers

SUBTITLE_SUFFIXES = {".srt", ".vtt", ".sbv", ".ass", ".ssa", ".ttml", ".dfxp", ".smi", ".sami", ".sub"}
SHORTEST_CUE = 0.1  # Seconds. Rolling captions hold the finished line in cues shorter than this.

# How vidpara marks the subtitles that it writes. SRT has no notes, so its first cue ends in an invisible character.
DESCRIPTIONS_NOTE = "NOTE Descriptions written by vidpara"
WORD_JOINER = "\u2060"
SPEECH_LABEL = "[Speech] "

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
_VOICE = re.compile(r"<v(?:\.[^<>\s]*)? ([^<>]*)>")
_LINE_BREAK = re.compile(r"\\[Nh]|(?i:<br */?>|\[br\])")
_ENTITY = re.compile(r"&#?\w+;")


class _Cue(NamedTuple):
    start: float
    end: float
    lines: list[str]
    styled: str = ""  # The text with its markup.
    speaker: str | None = None


def looks_like_subtitles(text: str) -> bool:
    """Whether a text begins as subtitles of some known format do."""
    text = text.lstrip()
    first_lines = [line.strip() for line in text[:2000].split("\n") if line.strip()][:4]
    timed = any(pattern.fullmatch(line) for line in first_lines for pattern in (_ARROW, _SBV_TIMING, _ONE_LINE_CUE))
    return timed or text.startswith(("WEBVTT", "[INFORMATION]")) or _pysubs2_format(text) is not None


def written_by_vidpara(text: str) -> bool:
    """Whether the text of a subtitle file, or of a track's cues, is vidpara's description of a video."""
    return re.search(rf"^{DESCRIPTIONS_NOTE}|{WORD_JOINER}\s*$", text[:5000], re.MULTILINE) is not None


def parse_subtitles(text: str, where: str) -> VideoCaptions:
    """Return a caption for each cue that has text. What rolling or highlighted captions repeat is returned once."""
    if format_ := _pysubs2_format(text.lstrip()):
        cues = _read_with_pysubs2(text.lstrip(), format_, where)
    else:
        as_blocks = (cue.expand(r"\1\3 --> \2\4\n\5\n\n") for cue in _ONE_LINE_CUE.finditer(text))
        cues = _read_blocks(text, where) or _read_blocks("".join(as_blocks), where)
    # A WebVTT header, perhaps with notes, is valid, and describes a video with no captions.
    if not cues and not all(block.startswith(("WEBVTT", "NOTE")) for block in re.split(r"\n\n+", text.strip())):
        raise DataError(f"{where}: there are no subtitle cues in it. Give an SRT, WebVTT, SBV or ASS file.")
    cues = [cue for cue in cues if cue.lines]
    captions = list(map(with_speech_mark, map(_as_caption, cues)))
    if written_by_vidpara(text) or any(caption.heard for caption in captions):
        return VideoCaptions(captions, sentences=True)
    cues = _without_highlighting(_without_rolling(cues))
    return VideoCaptions(_by_line(cues), sentences=True, spoken=True)


def _as_caption(cue: _Cue) -> Caption:
    return Caption(" ".join(cue.lines), start=cue.start, end=cue.end, speaker=cue.speaker)


def _by_line(cues: Sequence[_Cue]) -> list[Caption]:
    """Join each cue's lines, unless they are by different speakers or in two languages."""
    tops = [cue.lines[0] for cue in cues if len(cue.lines) > 1 and regex.fullmatch(NAME, cue.lines[0])]
    if len(cues) == len(tops) > len(set(tops)):  # Teams writes the speaker's name on a line above the words.
        cues = [cue._replace(speaker=cue.lines[0], lines=cue.lines[1:]) for cue in cues]
    pairs = [cue.lines for cue in cues if len(cue.lines) == 2]
    bilingual = len(pairs) > len(cues) / 2 and differ_in_language(*zip(*pairs, strict=True))
    lines = iter(name_speakers([replace(_as_caption(cue), text=line) for cue in cues for line in cue.lines]))
    captions = []
    for cue in cues:
        captions.append(next(lines))
        for line in islice(lines, len(cue.lines) - 1):
            if bilingual or line.speaker not in (None, captions[-1].speaker):
                captions.append(replace(line, speaker=line.speaker or captions[-1].speaker))
            else:
                captions[-1] = replace(captions[-1], text=f"{captions[-1].text} {line.text}")
    return captions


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
    distinct = {(event.start, event.end, event.plaintext): event for event in events}
    return [
        _Cue(event.start / 1000, event.end / 1000, _tidy(event.plaintext.split("\n")), event.text, event.name or None)
        for event in sorted(distinct.values(), key=lambda event: event.start)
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
    cues: list[_Cue] = []
    for first, following in pairwise([*timings, len(lines)]):
        body = lines[first + 1 : following]
        if following < len(lines):
            body = _without_next_label(body, is_vtt, numbered)
        blocks = [list(block) for filled, block in groupby(body, bool) if filled]
        if is_vtt:
            attached = 1 if body and body[0] else 0
            blocks[attached:] = [b for b in blocks[attached:] if not re.match(r"(NOTE|STYLE|REGION)(\s|$)", b[0])]
        start, end = (seconds(t, f"{where}, line {first + 1}", marks=".,") or 0.0 for t in timings[first].groups())
        parts = ["", *_VOICE.split("\n".join(line for block in blocks for line in block))]
        for voice, said in zip(parts[::2], parts[1::2], strict=True):  # Each of WebVTT's <v Name> spans is a cue.
            plain = _tidy([_without_markup(line) for line in said.split("\n")])
            cues.append(_Cue(start, end, plain, said, html.unescape(voice).strip() or None))
    return cues


def _without_next_label(body: list[str], is_vtt: bool, numbered: bool) -> list[str]:
    """Drop the next cue's number or name from the lines between two timings."""
    if body and (body[-1].isdigit() or (is_vtt and body[-1] and body[-2:-1] == [""])):
        return body[:-1]
    filled = [index for index, line in enumerate(body) if line]
    if numbered and len(filled) > 1 and body[filled[-1]].isdigit() and not body[filled[-1] - 1]:  # Double-spaced.
        return body[: filled[-1]]
    return body


def _without_markup(line: str) -> str:
    line = _LINE_BREAK.sub(" ", _MARKUP.sub("", line))
    return _ENTITY.sub(lambda entity: html.unescape(entity[0]), line)


def _tidy(lines: Sequence[str]) -> list[str]:
    """Drop blank lines, extra spaces, and the invisible characters that guard markup or set the writing direction."""
    return [tidy for line in lines if (tidy := " ".join(re.sub("[\u2060\u200e\u200f]", "", line).split()))]


def _without_highlighting(cues: Sequence[_Cue]) -> list[_Cue]:
    """Merge the cues that show one line again and again, each time with the next word marked or added."""
    texts = [" ".join(cue.lines) for cue in cues]
    grows = sum(later.startswith(f"{earlier} ") for earlier, later in pairwise(texts)) >= max(2, len(cues) / 2)
    kept = list(cues[:1])
    for (earlier, before), (cue, text) in pairwise(zip(cues, texts, strict=True)):
        restyled = text == before and cue.styled not in (earlier.styled, kept[-1].styled)
        if cue.start < earlier.end + 1 and (restyled or (grows and text.startswith(f"{before} "))):
            kept[-1] = kept[-1]._replace(end=cue.end, lines=cue.lines)
        else:
            kept.append(cue)
    return kept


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
            kept.append(cue._replace(lines=cue.lines[count:], styled=""))
        elif cue.end - cue.start >= SHORTEST_CUE:
            kept[-1] = kept[-1]._replace(end=cue.end)
    return kept


def _repeated_lines(earlier: _Cue, later: _Cue) -> int:
    if later.start > earlier.end + 1:
        return 0
    counts = range(min(len(earlier.lines), len(later.lines), 4), 0, -1)
    return next((count for count in counts if earlier.lines[-count:] == later.lines[:count]), 0)
