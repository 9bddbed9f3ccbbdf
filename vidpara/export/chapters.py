"""Chapter lists of ``0:00 Title`` lines, as video sites read them from a description."""

import regex

from vidpara.export.subtitles import timed_sentences
from vidpara.records import Paragraph
from vidpara.text.tokens import split_sentences

MAX_TITLE_LENGTH = 48  # Characters.

# These rules are for English. In another language, a title is the sentence cut to length.
_OPENING = regex.compile(
    r"^(?:(?:then|next|later|finally|first|now|meanwhile|afterwards|after that|at first|at the end),? )?"
    r"(?:(?:the (?:video|camera|scene) shows|there (?:is|are)|we then see|the scene changes to|this is followed by"
    r"|the next shot shows|the video goes on to show) )?",
    regex.IGNORECASE,
)
_SUBJECT = regex.compile(
    r"^(?:(?:an?|the) person|someone|he|she|they) (?:then )?(?:(?:is|are) (?=\w+ing\b)|(?!is |was |has )(?=\w+s\b))"
    r"|^they (?:then )?(?!are |were |have |then )",
    regex.IGNORECASE,
)
_COPULA = regex.compile(r" (?:is|are) (?=\w+ing\b)")
_SLIDE = regex.compile(
    r"^(?:an?|the) [\w ]{0,24}?(?:slide|title|text|screen|words?)[\w ,:]{0,32}[\"“]([^\"“”]+)[\"”]", regex.IGNORECASE
)
_CLAUSE_BREAK = regex.compile(r"[,;] |[，；、]| (?=(?:and|while|which|who|that|as|but|then|before|after|because) )")
_PHRASE_BREAK = regex.compile(r" (?=(?:with|in|on|at|from|into|near) )")
_DANGLING = regex.compile(r"(?: (?:an?|the|of|to|in|on|at|with|and|or|for|from|his|her|their|its|is|are))+$")


def to_chapters(paragraph: Paragraph) -> str:
    """Return one line for each sentence about the picture, or for each spoken one if there are no others.

    The first chapter starts at 0:00, as players require. A sentence that starts in the same second as the chapter
    before it, or has the same title, belongs to that chapter.
    """
    timed = timed_sentences(paragraph, "chapters")
    chapters: list[tuple[int, str]] = []
    for span, caption in [pair for pair in timed if not pair[1].heard] or timed:
        second, title = max(int(span.start), 0), short_title(caption.sentence)
        if not chapters or (second > chapters[-1][0] and title != chapters[-1][1]):
            chapters.append((second, title))
    return "".join(f"{clock(second if number else 0)} {title}\n" for number, (second, title) in enumerate(chapters))


def short_title(sentence: str) -> str:
    """Shorten a sentence to a title.

    Example:
        >>> short_title("Then a person is pouring milk into a glass while they talk on the phone.")
        'Pouring milk into a glass'
    """
    text = _OPENING.sub("", sentence)
    text = quoted[1] if (quoted := _SLIDE.match(text)) else split_sentences(text or sentence)[0]
    text = _COPULA.sub(" ", _SUBJECT.sub("", text)).rstrip(".。,;: ")
    if len(text) > MAX_TITLE_LENGTH:
        text = _cut(text)
    return text[:1].upper() + text[1:] or sentence


def clock(seconds: float) -> str:
    """Write a time as ``m:ss``, or as ``h:mm:ss`` from one hour on."""
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes}:{rest:02}"


def _cut(text: str) -> str:
    """Cut at the last clause or phrase that fits, or else between words with an ellipsis."""
    for pattern in _CLAUSE_BREAK, _PHRASE_BREAK:
        breaks = [match.start() for match in pattern.finditer(text)]
        if fitting := [position for position in breaks if MAX_TITLE_LENGTH // 3 <= position <= MAX_TITLE_LENGTH]:
            return _DANGLING.sub("", text[: fitting[-1]]).rstrip(",; ")
    head = text[:MAX_TITLE_LENGTH]
    if " " not in head[MAX_TITLE_LENGTH // 2 :]:  # A script without spaces. Keep each letter with its marks.
        return "".join(regex.findall(r"\X", head)[:-1]) + "…"
    return _DANGLING.sub("", head.rpartition(" ")[0]) + "…"
