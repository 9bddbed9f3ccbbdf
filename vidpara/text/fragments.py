"""Joining subtitle cues and speech recognition segments into whole sentences."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import regex

from vidpara.records import CLOSERS, FULL_STOPS, Caption
from vidpara.text.tokens import words

# A sentence with no full stop ends at a cue boundary after this pause, or once it has this many words.
# The limits are tighter for a track without punctuation, where they are the only evidence.
PUNCTUATED_PAUSE, PUNCTUATED_WORDS = 3.0, 60
UNPUNCTUATED_PAUSE, UNPUNCTUATED_WORDS = 0.7, 15

_SOUND = regex.compile(
    r"\[[^\[\]]*\]|【[^【】]*】|[♪♫♬]+"
    r"|\([\p{Lu}\s]{4,}\)"  # "(APPLAUSE)". In lower case, only a whole cue: an aside may be spoken.
    r"|^\s*(?:\([^()]*\)|（[^（）]*）|\*[^*]*\*)[\s.]*$"
)
_NEW_SPEAKER = regex.compile(r"(?:^|\s)>>+|^\s*[-–—](?=\s|\p{L})")
_BREAK = regex.compile(
    rf"(?<=[{FULL_STOPS}][{regex.escape(CLOSERS)}]?)\s+(?:[-–—]\s+)?|(?<=[。！？][」』”]?)(?![」』”。！？])"
)
_ABBREVIATION = regex.compile(r"(?:\b(?i:mrs?|ms|dr|prof|st|vs|approx|e\.g|i\.e)|\b(?:\p{Lu}\.)+\p{Lu})\.$")
_UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}ー。！？，、]{2}")
_CAPITALIZED = regex.compile(r"(?!I\b)\p{Lu}\p{Ll}*\b")
_UNFINISHED = regex.compile(r"(?i)(?:[,;:–—-]|\b(?:an?|the|my|your|and|or|of|to|at|from|with|for|is|mrs?\.|dr\.))$")


def join_fragments(cues: Iterable[Caption]) -> list[Caption]:
    """Regroup subtitle cues or speech segments as whole sentences, without sound labels such as "[Music]".

    Args:
        cues: The fragments in reading order, with or without times.

    Returns:
        One caption a sentence, with the other fields (such as ``heard``) of its first cue. Where a sentence
        begins or ends inside a cue, that time is interpolated by the number of characters.

    Example:
        >>> cues = [Caption("Jack up the", start=0, end=2), Caption("car. [Music]", start=2, end=3)]
        >>> [(caption.text, caption.start, caption.end) for caption in join_fragments(cues)]
        [('Jack up the car.', 0, 3)]
    """
    split = [list(_split_cue(cue)) for cue in cues]
    pieces = [piece for cue in split for piece in cue]
    # If no cue starts in lower case, cues start where sentences do, and a capital is seldom just a name.
    aligned = not any(cue[0][0].text[0].islower() for cue in split if cue)
    punctuated = 10 * sum(_ends_sentence(piece.text) for piece, _ in pieces) >= len(pieces)
    sentences: list[Caption] = []
    for piece, new_speaker in pieces:
        if new_speaker or not sentences or not _continues(sentences[-1], piece, punctuated, aligned):
            sentences.append(piece)
        else:
            last = sentences[-1]
            space = "" if _UNSPACED.fullmatch(last.text[-1] + piece.text[0]) else " "
            end = max((time for time in (last.end, piece.end) if time is not None), default=None)
            sentences[-1] = replace(last, text=last.text + space + piece.text, end=end)
    return sentences


def _split_cue(cue: Caption) -> Iterator[tuple[Caption, bool]]:
    """Cut a cue at its sentence breaks. Yield each piece, and whether a new speaker begins with it."""
    turns = _NEW_SPEAKER.split(_SOUND.sub(" ", " ".join(cue.text.split())))
    pieces = [
        (" ".join(text.split()), turn > 0 and position == 0)
        for turn, said in enumerate(turns)
        for position, text in enumerate(_BREAK.split(said))
        if words(text)
    ]
    total, done = sum(len(text) for text, _ in pieces), 0
    for text, new_speaker in pieces:
        start, end = _time_at(cue, done / total), _time_at(cue, (done + len(text)) / total)
        done += len(text)
        yield replace(cue, text=text, start=start, end=end), new_speaker


def _time_at(cue: Caption, share: float) -> float | None:
    if share == 1:
        return cue.end
    if share == 0 or cue.start is None or cue.end is None:
        return cue.start
    return round(cue.start + share * (cue.end - cue.start), 3)


def _ends_sentence(text: str) -> bool:
    return text.rstrip(CLOSERS).endswith(tuple(FULL_STOPS)) and not _ABBREVIATION.search(text)


def _continues(sentence: Caption, piece: Caption, punctuated: bool, aligned: bool) -> bool:
    """Decide whether `piece` belongs to the sentence before it."""
    trails_off = sentence.text.endswith(("...", "…")) and piece.text.lstrip(".… ")[0].islower()
    if _ends_sentence(sentence.text) and not trails_off:
        return False
    if (aligned or not punctuated) and _CAPITALIZED.match(piece.text) and not _UNFINISHED.search(sentence.text):
        return False
    pause = piece.start - sentence.end if piece.start is not None and sentence.end is not None else 0.0
    length = len(words(sentence.text))
    if punctuated:
        return pause < PUNCTUATED_PAUSE and length < PUNCTUATED_WORDS
    return pause < UNPUNCTUATED_PAUSE and length < UNPUNCTUATED_WORDS
