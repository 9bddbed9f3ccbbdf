"""Tokenising text before it is scored."""

import re
from collections.abc import Callable, Iterable
from importlib.resources import files

from vidpara.metrics.meteor import run_java
from vidpara.records import FULL_STOPS, Text
from vidpara.text.tokens import tokenize, words

PROTOCOLS: dict[str, Callable[[str], list[str]]] = {
    "letters": lambda text: re.sub("[^a-zA-Z]", " ", text).lower().split(),  # Lei et al. 2020
    "tokens": lambda text: tokenize(text.lower()),  # Song et al. 2021: full stops and commas count.
}
_SENTENCE_END = re.compile("[{}]".format(re.sub("[!?…]", "", FULL_STOPS)))  # In English, the papers split only at ".".


def joined(text: Text) -> str:
    """Return a paragraph as one string."""
    return text if isinstance(text, str) else " ".join(text)


def sentence_words(text: Text) -> list[list[str]]:
    """Split for the diversity metrics, which count n-grams inside each sentence."""
    sentences = _SENTENCE_END.split(text) if isinstance(text, str) else text
    pieces = (sentence.lower().replace(".", " ").replace(",", " ").split() for sentence in sentences)
    # Spaces are enough for English, as in the papers. Other scripts may have none between words.
    return [[word for piece in some for word in ([piece] if _is_english(piece) else words(piece))] for some in pieces]


def _is_english(piece: str) -> bool:
    return piece.isascii() or not any(character.isalpha() and not character.isascii() for character in piece)


def treebank_tokenize(texts: Iterable[str]) -> dict[str, str]:
    """Map each text to its lower-case Penn Treebank tokens, without punctuation or non-ASCII characters.

    This runs pycocoevalcap's jar directly, because its wrapper writes into the installed package and ignores errors.
    """
    from pycocoevalcap.tokenizer.ptbtokenizer import PUNCTUATIONS, STANFORD_CORENLP_3_4_1_JAR

    distinct, jar = list(dict.fromkeys(texts)), files("pycocoevalcap.tokenizer") / STANFORD_CORENLP_3_4_1_JAR
    arguments = ["-cp", str(jar), "edu.stanford.nlp.process.PTBTokenizer", "-preserveLines", "-lowerCase"]
    lines = run_java("The Penn Treebank tokeniser", arguments, [re.sub("[^ -~]", " ", text) for text in distinct])
    kept = (" ".join(token for token in line.split() if token not in PUNCTUATIONS) for line in lines)
    return dict(zip(distinct, kept, strict=True))


def erased_by_letters(texts: Iterable[str]) -> bool:
    """Return whether the ``letters`` protocol would drop over 1% of the letters: a language other than English."""
    letters = [character for text in texts for character in text if character.isalpha()]
    return sum(not letter.isascii() for letter in letters) > 0.01 * len(letters)


def protocol_for(references: Iterable[str]) -> str:
    """Choose the usual protocol, unless it would erase the references."""
    return "tokens" if erased_by_letters(references) else "letters"
