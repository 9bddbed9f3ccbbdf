"""Reading a text file: one caption a line, prose, or a transcript with a time above each turn."""

from dataclasses import replace
from itertools import pairwise

import regex

from vidpara.errors import DataError
from vidpara.readers.entries import SPEECH_RUN, VideoCaptions, split_speech, with_ends
from vidpara.readers.times import seconds
from vidpara.records import CLOSERS, FULL_STOPS, Caption
from vidpara.text.fragments import LIST_MARK, NAME, UNPUNCTUATED_WORDS, name_speakers, paragraphs_of
from vidpara.text.tokens import split_sentences, words

_TIME = r"[\[(]?(?P<time>\d+:\d\d(?::\d\d)?(?:[.,]\d+)?)[\])]?"
_TURN = regex.compile(  # "Ann  0:07", "Ann (00:07):", "0:07" or "0:07 Ann" alone on a line, or "[0:07] Ann: Hello."
    rf"(?:\[?(?P<name>{NAME})[]:]?\s+)?{_TIME}:?"
    rf"|(?:(?P<name>{NAME})\s+{_TIME}|{_TIME}[\s-]+(?P<name>{NAME})):\s*(?P<said>.*)"
    rf"|{_TIME}\s+(?P<name>Speaker \d+)"
)
_NOTICE = regex.compile(  # The lines that Otter, Meet and Teams add to a transcript.
    rf"(?i:transcribed (by|with) \S+)|\w+ ended after \d+:\d\d.*|This editable transcript .*|{NAME} st\w+ transcription"
)
_SECTION_TITLE = regex.compile(r"## \d+(:\d\d){1,2}( |$)")  # As vidpara writes above each part of a long video.
_MARKUP = regex.compile(r"(?i)<\?xml|<!doctype|<(\w+)[\s>](?s:.*)</\1>\s*\Z|\{\\rtf|%PDF")
_NOT_PROSE = {  # A file is refused if at least half of its lines match one of these.
    r"[\[(]?\d+:\d\d|\d+(\.\d+)?[\s,;-]+\d+(\.\d+)?[\s,;]|\S+ [\d.]+ [\d.]+##": (
        "its lines hold times, in no subtitle format that vidpara reads. "
        "Convert it to SRT, or to a table with the header video,start,end,text"
    ),
    r"[^\t]*\S\t+\S|[\w.#/-]+[,;|]\p{Latin}|\p{Ll}[\w-]*: "  # A separator, or a word that only an id would be.
    r"|(?=\S*([\d_]|\p{Ll}\p{Lu}\w*\p{Lu})|\S+\.(?i:mov|avi|mkv|webm))(?!\d+([.)]|[a-z]{1,4})\s)[\w.#/-]+[,;:| ]": (
        "its lines begin with ids, as the rows of a table do, and there is no header. "
        "Put a tab after each id, and add the first line video<tab>sentence. "
        "If they are one video's sentences, begin each line with '- '"
    ),
}


def parse_plain_text(text: str, where: str) -> VideoCaptions:
    """Read a text that is in no stricter format. Refuse one that is really markup, or a table with no header."""
    text = "\n".join(line for line in text.split("\n") if not _NOTICE.fullmatch(line.strip()))
    lines = [line.strip() for line in text.split("\n") if line.strip()]
    if _MARKUP.match(text.lstrip()):
        raise DataError(f"{where}: it is XML, HTML, RTF or PDF, not plain text. Save it as plain text, CSV or SRT.")
    if turns := _timed_turns(lines, where):
        return VideoCaptions(turns, sentences=True, spoken=True)
    paragraphs = paragraphs_of(text)
    is_dialogue = 2 * sum(paragraph.speaker is not None for paragraph in paragraphs) >= len(paragraphs)
    for pattern, problem in _NOT_PROSE.items():
        if not is_dialogue and sum(regex.match(pattern, line) is not None for line in lines) >= max(len(lines) / 2, 2):
            raise DataError(f"{where}: {problem}.")
    if SPEECH_RUN.search(text) or any(map(_SECTION_TITLE.match, lines)):
        runs = [run for line in lines if not _SECTION_TITLE.match(line) for run in split_speech(Caption(line))]
        return VideoCaptions([replace(run, text=one) for run in runs for one in split_sentences(run.text)], True)
    if all(map(LIST_MARK.match, lines)):
        lines = [paragraph.text for paragraph in paragraphs]
    if is_dialogue or _is_prose(lines):
        return VideoCaptions(paragraphs, sentences=True, spoken=True)
    return VideoCaptions([Caption(line) for line in lines], sentences=True)


def _timed_turns(lines: list[str], where: str) -> list[Caption]:
    """Read what Otter, Teams, Rev and YouTube's transcript panel give. A title above the first turn is no speech."""
    headers = {number: found for number, line in enumerate(lines) if (found := _TURN.fullmatch(line))}
    if not headers or min(headers) > (10 if len(headers) > 1 or "00:00:00" in lines else 0):
        return []
    turns = []
    for first, following in pairwise([*headers, len(lines)]):
        said = "\n".join([headers[first]["said"] or "", *lines[first + 1 : following]]).strip()
        turns.append(Caption(said, start=seconds(headers[first]["time"], where), speaker=headers[first]["name"]))
    turns = with_ends([turn for turn in turns if turn.text])
    named = name_speakers([replace(turn, text=line) for turn in turns for line in turn.text.split("\n")])
    if any(line.speaker for line in named) and not any(turn.speaker for turn in turns):  # Several speak under one time.
        return named
    return [replace(turn, text=turn.text.replace("\n", " ")) for turn in turns]


def _is_prose(lines: list[str]) -> bool:
    """Whether the lines are paragraphs, or were wrapped in the middle of sentences, and so are not a caption each."""
    sentences = sum(len(split_sentences(line)) for line in lines)
    are_long = sum(len(words(line)) for line in lines) > 2 * UNPUNCTUATED_WORDS * len(lines)
    if are_long or sentences >= 1.5 * len(lines) or regex.match("#+ ", lines[0]):  # Markdown opens with a heading.
        return True
    broken = sum(
        not above.rstrip(CLOSERS).endswith(tuple(FULL_STOPS)) and not line[0].isupper()
        for above, line in pairwise(lines)
    )
    return broken >= len(lines) / 4 and (sentences > len(lines) or lines[0][0].isupper())
