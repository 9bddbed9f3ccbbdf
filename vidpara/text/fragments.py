"""Whole sentences from text as people have it: lists, subtitle cues, speech recognition segments and prose."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from heapq import merge
from itertools import pairwise
from numbers import Real
from pathlib import PurePath
from typing import Any

import regex

from vidpara.errors import DataError
from vidpara.records import CLOSERS, FULL_STOPS, Caption
from vidpara.text.tokens import split_sentences, words

MAX_CAPTIONS = 20_000

Captions = Sequence[str | Caption | Mapping[str, Any]]
Document = Captions | str | Mapping[str, Any]

# A sentence with no full stop ends at a cue boundary after this pause, or once it has this many words.
# The limits are tighter for a track without punctuation, where they are the only evidence.
PUNCTUATED_PAUSE, PUNCTUATED_WORDS = 3.0, 60
UNPUNCTUATED_PAUSE, UNPUNCTUATED_WORDS = 0.7, 15
SURE = 0.3  # The probability, among some 140 languages, at which the likeliest is believed.
USUAL_PLACE = 5.0  # The log-odds that a line of bilingual subtitles is in the language that its place usually has.
NAME = r"\p{Lu}[\p{L}\p{M}.'’-]*(?: (?:\p{Lu}[\p{L}\p{M}.'’-]*|van|von|de|der|da|bin)){0,3}(?:[ _]?\d+)?"

_LABEL = regex.compile(
    rf"\s*(?:>>+|[-–—])?\s*(?|({NAME}(?: \([^()]*\))?):\s|(\p{{Han}}{{2,4}})：|\[(SPEAKER_\d+)\]:?)\s*"
)
_SCREEN_NAME = regex.compile(r"((?:[^\s:.!?\d_]+ ){0,4}[^\s:.!?\d_]+):\s+")  # "ann lee", "Lee, Ann (she/her)".
_SOUND = regex.compile(
    r"\[[^\[\]]*\]|【[^【】]*】|[♪♫♬]+"
    r"|\([\p{Lu}\s]{4,}\)"  # "(APPLAUSE)". In lower case, only a whole cue: an aside may be spoken.
    r"|^\s*(?:\([^()]*\)|（[^（）]*）|\*[^*]*\*)[\s.]*$"
)
_NEW_SPEAKER = regex.compile(rf"(?:^|\s)>>+|^\s*[-–—](?=\s|\p{{L}})|(?<=[{FULL_STOPS}])\s+[-–—]\s")
LIST_MARK = regex.compile(r"(?:[-*•]|#+|\d{1,2}[.)])\s+")
_FILE_NAME = regex.compile(r"(?i)(?:\S+ ){0,4}\S+\.(?:txt|md|srt|vtt|sbv|ass|ssa|json|jsonl|csv|tsv|mp4)")
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}ー。！？，、"
_WORD = regex.compile(rf"(?:[{_UNSPACED}]{{1,2}}\p{{M}}*|[^\s{_UNSPACED}]+)\s*")
_CAPITALIZED = regex.compile(r"(?!I\b)\p{Lu}\p{Ll}*\b")
_UNFINISHED = regex.compile(r"(?i)(?:[,;:–—-]|\b(?:an?|the|my|your|and|or|of|to|at|from|with|for|is))$")


def as_captions(items: Captions) -> list[Caption]:
    """Convert strings, `Caption` objects or dicts to captions, one for one, with their text exactly as given.

    A dict has ``text`` (or ``sentence``). It may have ``start`` and ``end`` or a ``timestamp`` pair, ``heard``
    and ``speaker``.
    """
    if isinstance(items, str | Mapping) or not isinstance(items, Iterable):  # Characters and keys are no captions.
        raise _not_captions(items)
    return _within_limit(list(map(_as_caption, items)))


def as_sentences(document: Document) -> list[Caption]:
    """Convert a document to its sentences.

    A string is split. A speech recognizer's whole result, which is a dict with ``segments`` (Whisper) or ``chunks``
    (transformers), is regrouped as whole sentences. A list is converted by `as_captions`, and so is left as it is.
    """
    match document:
        case str() | PurePath() if _FILE_NAME.fullmatch(str(document)):
            raise DataError(f"{document}: a file's name, not a text. Give the text, or run: vidpara summarize FILE")
        case str():
            return _within_limit(split_prose(document))
        case {"segments": segments} | {"chunks": segments}:
            return join_fragments(as_captions(segments))
    return as_captions(document)  # type: ignore[arg-type]  # It refuses any other dict.


def is_batch(items: object) -> bool:
    """Tell a list of lists from one document."""
    return isinstance(items, list | tuple) and bool(items) and all(type(item) in (list, tuple) for item in items)


def join_fragments(cues: Iterable[Caption], language: str | None = None) -> list[Caption]:
    """Regroup subtitle cues or speech segments as whole sentences, without sound labels such as "[Music]".

    No sentence joins two speakers, speech and description, or the two languages of bilingual subtitles.

    Args:
        cues: The fragments in reading order, with or without times.
        language: The ISO 639-1 code of the language whose abbreviations end no sentence. By default it is detected.

    Returns:
        One caption a sentence, with the other fields (such as ``heard``) of its first cue. Where a sentence
        begins or ends inside a cue, that time is interpolated by the number of characters.

    Examples:
        >>> cues = [Caption("Jack up the", start=0, end=2), Caption("car. [Music]", start=2, end=3)]
        >>> [(caption.text, caption.start, caption.end) for caption in join_fragments(cues)]
        [('Jack up the car.', 0, 3)]
    """
    tracks = _by_language(name_speakers(list(cues)))
    joined = [_join_track(track, language if len(tracks) == 1 else None) for track in tracks]
    return list(merge(*joined, key=lambda sentence: sentence.start or 0.0))


def split_prose(text: str, language: str | None = None) -> list[Caption]:
    """Split written text, wrapped or not, into sentences. A long run without punctuation is cut into even pieces.

    Examples:
        >>> [(c.speaker, c.text) for c in split_prose("Ann: Ask Dr. Lee. He knows.\\nBo: I will.")]
        [('Ann', 'Ask Dr. Lee.'), ('Ann', 'He knows.'), ('Bo', 'I will.')]
    """  # noqa: D301
    language = language or detect_language(text) or "en"
    return [
        replace(paragraph, text=sentence)
        for paragraph in paragraphs_of(text)
        for sentence in _sentences(paragraph.text, language)
    ]


def paragraphs_of(text: str) -> list[Caption]:
    """Unwrap the lines of prose. A paragraph ends at a blank line, a heading, a list item or a speaker's name."""
    lines = name_speakers([Caption(" ".join(line.split())) for line in text.splitlines()])
    width = max((len(line.text) for line in lines), default=0)
    paragraphs: list[Caption] = []
    for above, line in pairwise([Caption(""), *lines]):
        mark = LIST_MARK.match(line.text)
        # A line was wrapped only if the next word might not have fitted on it. Otherwise it is a heading, or the last.
        wrapped = line.text[:1].islower() or len(above.text) + len(line.text.partition(" ")[0]) > 0.7 * width
        if line.text and above.text and wrapped and not (mark or line.speaker):
            paragraphs[-1] = replace(paragraphs[-1], text=_concatenated(paragraphs[-1].text, line.text))
        elif line.text:
            paragraphs.append(replace(line, text=line.text[mark.end() if mark else 0 :]))
    return paragraphs


def name_speakers(lines: Sequence[Caption]) -> list[Caption]:
    """Move each "Name:" that opens a line to its ``speaker``. A label such as "Note:" or "Step 2:" stays."""
    labels = [None if line.speaker else _LABEL.match(line.text) or _SCREEN_NAME.match(line.text) for line in lines]
    counts, filled = Counter(label[1] for label in labels if label), sum(bool(line.text) for line in lines)
    if counts.total() < 0.8 * filled or counts.total() == len(counts):  # Unlike a meeting, where any name opens a line.
        counts = Counter(label[1] for label in labels if label and label.re is _LABEL)
    is_dialogue = counts.total() >= max(2, filled / 2)
    names = {name for name, count in counts.items() if count > 1 or name.lower().startswith("speaker")}
    # Where people take turns, someone who speaks once is a person too. Subtitlers write names in capitals.
    names |= {name for name in counts if (is_dialogue or len(names) > 1 or name.isupper()) and not name[-1].isdigit()}
    return [
        replace(line, text=line.text[label.end() :], speaker=label[1]) if label and label[1] in names else line
        for line, label in zip(lines, labels, strict=True)
    ]


def detect_language(text: str) -> str | None:
    """Return the ISO 639 code of a text's language, or None if there is too little to tell."""
    language, probability = _language_identifier().classify(text[:5000])
    return language if probability > SURE else None


def differ_in_language(first: Iterable[str], second: Iterable[str]) -> bool:
    """Whether two runs of text are clearly in different languages."""
    ranks = [_language_identifier().rank(" ".join(texts)[:5000]) for texts in (first, second)]
    # Close relatives, such as Serbian and Croatian, are each other's runners-up, and are often mistaken.
    return all(own[0][1] > SURE and own[0][0] not in dict(other[:3]) for own, other in (ranks, ranks[::-1]))


@cache
def _language_identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


def _by_language(cues: list[Caption]) -> list[list[Caption]]:
    """Part the two tracks of bilingual subtitles, whose cues are shown at the same time."""
    uppers = {n for n, pair in enumerate(pairwise(cues)) if _simultaneous(*pair)}
    pairs = [(cues[n].text, cues[n + 1].text) for n in sorted(uppers)]
    if len(pairs) < max(1, len(cues) / 4) or not differ_in_language(*zip(*pairs, strict=True)):
        return [cues]
    languages = [detect_language(" ".join(texts)) for texts in zip(*pairs, strict=True)]
    tracks: list[list[Caption]] = [[], []]
    for n, cue in enumerate(cues):  # Two words may be in either language, and then their place decides.
        ranks = dict(_language_identifier().rank(cue.text))
        first, second = (math.log(ranks.get(language) or 1e-45) for language in languages)
        tracks[second - first + USUAL_PLACE * ((n - 1 in uppers) - (n in uppers)) > 0].append(cue)
    return tracks


def _simultaneous(first: Caption, second: Caption) -> bool:
    if not (first.span and second.span):
        return False
    starts, ends = (first.span.start, second.span.start), (first.span.end, second.span.end)
    return min(ends) - max(starts) > (max(ends) - min(starts)) / 2


def _join_track(cues: list[Caption], language: str | None) -> list[Caption]:
    if not cues:
        return []
    language = language or detect_language(" ".join(cue.text for cue in cues)) or "en"
    split = [list(_split_cue(cue, language)) for cue in cues]
    pieces = [piece for cue in split for piece in cue]
    # If no cue starts in lower case, cues start where sentences do, and a capital is seldom just a name.
    # In German it may be any noun.
    aligned = language != "de" and not any(cue[0][0].text[0].islower() for cue in split if cue)
    punctuated = 10 * sum(_has_full_stop(piece.text) for piece, _ in pieces) >= len(pieces)
    sentences: list[Caption] = []
    for piece, new_speaker in pieces:
        if new_speaker or not sentences or not _continues(sentences[-1], piece, language, punctuated, aligned):
            sentences.append(piece)
        else:
            last = sentences[-1]
            end = max((time for time in (last.end, piece.end) if time is not None), default=None)
            sentences[-1] = replace(last, text=_concatenated(last.text, piece.text), end=end)
    return sentences


def _sentences(text: str, language: str) -> Iterator[str]:
    for sentence in split_sentences(" ".join(text.split()), language):
        found = _WORD.findall(sentence)
        is_run_on = len(found) > (2 * PUNCTUATED_WORDS if _has_full_stop(sentence) else 2 * UNPUNCTUATED_WORDS)
        count = len(found) // UNPUNCTUATED_WORDS if is_run_on else 1
        for first, last in pairwise(len(found) * part // count for part in range(count + 1)):
            if words(piece := "".join(found[first:last]).strip()):
                yield piece


def _split_cue(cue: Caption, language: str) -> Iterator[tuple[Caption, bool]]:
    """Cut a cue at its sentence breaks. Yield each piece, and whether a new speaker begins with it."""
    turns = _NEW_SPEAKER.split(_SOUND.sub(" ", " ".join(cue.text.split())))
    pieces = [
        (text, turn > 0 and position == 0)
        for turn, said in enumerate(turns)
        for position, text in enumerate(_sentences(said, language))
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


def _has_full_stop(text: str) -> bool:
    return text.rstrip(CLOSERS).endswith(tuple(FULL_STOPS))


def _concatenated(first: str, second: str) -> str:
    return first + ("" if regex.fullmatch(rf"[{_UNSPACED}]{{2}}", first[-1] + second[0]) else " ") + second


def _continues(sentence: Caption, piece: Caption, language: str, punctuated: bool, aligned: bool) -> bool:
    """Decide whether `piece` belongs to the sentence before it."""
    if piece.heard != sentence.heard or piece.speaker not in (None, sentence.speaker):
        return False
    if _has_full_stop(sentence.text):  # It may be an abbreviation's, or trail off.
        if len(split_sentences(f"{sentence.text} {piece.text.lstrip('.… ')}", language)) > 1:
            return False
    elif (aligned or not punctuated) and _CAPITALIZED.match(piece.text) and not _UNFINISHED.search(sentence.text):
        return False
    pause = piece.start - sentence.end if piece.start is not None and sentence.end is not None else 0.0
    length = len(words(sentence.text))
    if punctuated:
        return pause < PUNCTUATED_PAUSE and length < PUNCTUATED_WORDS
    return pause < UNPUNCTUATED_PAUSE and length < UNPUNCTUATED_WORDS


def _within_limit(captions: list[Caption]) -> list[Caption]:
    if len(captions) > MAX_CAPTIONS:
        raise DataError(f"{len(captions):,} sentences are over the limit of {MAX_CAPTIONS:,}. Summarize them in parts.")
    return captions


def _as_caption(item: object) -> Caption:
    match item:
        case Caption():
            return item
        case str():
            return Caption(item)
        case {"text": str(text), **fields} | {"sentence": str(text), **fields}:
            heard, speaker = fields.get("heard") in (True,), fields.get("speaker")  # A DataFrame's blank is NaN.
            name = str(speaker) if isinstance(speaker, str | int) else None
            return Caption(text, **_times(text, fields), heard=heard, speaker=name)
    raise _not_captions(item)


def _times(text: str, fields: dict[Any, Any]) -> dict[str, Any]:
    times = fields.get("timestamp")
    times = (fields.get("start"), fields.get("end")) if times is None else times
    if isinstance(times, Iterable) and len(pair := list(times)) == 2:
        known = [time for time in pair if time is not None]
        if all(isinstance(time, Real) and math.isfinite(time) for time in known) and known == sorted(known):
            start, end = (None if time is None else float(time) for time in pair)
            return {"start": start, "end": end}
    raise DataError(f"The caption {text[:40]!r} has the times {times!r}. Give a start and a later end, in seconds.")


def _not_captions(item: object) -> DataError:
    return DataError(
        f"Expected captions, but found {str(item)[:40]!r}. Give a list of strings, Captions, or dicts with a 'text'."
    )
