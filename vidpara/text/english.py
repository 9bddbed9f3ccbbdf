"""Rules for English: telling it from other languages, the words that join captions, and making a title of one."""

import re
from itertools import pairwise

from vidpara.text.tokens import QUOTATION, split_sentences, words

# Common in English captions, and not words of other widely written languages.
_ENGLISH_WORDS = frozenset("the and with of are this that their his while from into then they she".split())

# The words that vidpara's own writers put before a caption.
SHOWS, WE_SEE = "The video shows ", "we see "
CONNECTIVES = ("Then ", "Next, ", "After that, ", "Later, ", "Finally, ")

LONG_TITLE = 60  # Characters. A longer title loses its last phrases.

_LEAD_IN = re.compile(rf"^(?:{'|'.join(CONNECTIVES)})?(?:{SHOWS}|{WE_SEE})?", re.IGNORECASE)
_ANYONE = re.compile(r"^(?:(?:a|the) person|someone|he|she|they) (?:is|are) (?=\w+ing\b)", re.IGNORECASE)
_COPULA = re.compile(r" (?:is|are) (?=\w+ing\b)")
_SLIDE = re.compile(r"\b(?:slide|title|titled|screen|words?)\b")
# A phrase may end before a preposition or a new clause, but not after a verb that the preposition belongs to.
_PHRASE_END = re.compile(r"(?<!ing)(?<!ed),? (?=(?:with|in|on|at|near|while|which|who|and \w+ing) )")


def is_english(language: str) -> bool:
    """Whether a language's name or code, such as ``"English"`` or ``"en-GB"``, stands for English."""
    name = language.strip().lower().replace("_", "-")
    return "english" in name or name.partition("-")[0] in {"en", "eng"}


def looks_english(text: str) -> bool:
    """Whether a sentence is written in English, judging by its function words."""
    tokens = words(text)
    progressive = any(first == "is" and second.endswith("ing") for first, second in pairwise(tokens))
    return progressive or not _ENGLISH_WORDS.isdisjoint(tokens)


def title_of(sentence: str) -> str:
    """Shorten a sentence to a title that is a whole phrase. The title of a slide is its own.

    A sentence in another language is left whole.

    Examples:
        >>> title_of("Then a person is pouring milk into a glass.")
        'Pouring milk into a glass'
    """
    text = (split_sentences(_LEAD_IN.sub("", sentence)) or [sentence])[0]
    if (quoted := QUOTATION.search(text)) and _SLIDE.search(text[: quoted.start()]):
        text = quoted[0][1:-1]
    else:
        text = _COPULA.sub(" ", _ANYONE.sub("", text))
        ends = [found.start() for found in _PHRASE_END.finditer(text, LONG_TITLE // 4)]
        if len(text) > LONG_TITLE and ends:
            text = text[: max((end for end in ends if end <= LONG_TITLE), default=ends[0])]
    if text.endswith((".", "。")) and not re.search(r"\.\w\.$", text):  # "U.S." keeps its full stop.
        text = text[:-1]
    return text[:1].upper() + text[1:]
