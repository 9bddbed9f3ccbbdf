"""Tokenising text before it is scored."""

import re
from collections.abc import Callable, Collection, Iterable
from importlib.resources import files

from vidpara.metrics.meteor import run_java
from vidpara.records import CLOSERS, FULL_STOPS, Text
from vidpara.text.tokens import treebank_tokens, words

PROTOCOLS = ("letters", "tokens")
_MARKER = re.compile(  # What decoders put around a text. An unknown word is not one: it counts as a wrong word.
    r"</?s>|<\|?(?:bos|eos|sos|pad|start|end|im_end|endoftext|end_of_utterance)\|?>|\[(?:BOS|EOS|CLS|SEP|PAD)\]",
    re.IGNORECASE,
)
_FINAL_STOP = re.compile(r"[.。।]\s*$")
_SENTENCE_END = re.compile("[{}]".format(re.sub("[!?…]", "", FULL_STOPS)))  # In English, the papers split only at ".".


def joined(text: Text) -> str:
    """Return a paragraph as one string, without a decoder's start, end and padding markers."""
    return _MARKER.sub(" ", text if isinstance(text, str) else " ".join(text))


def protocol_for(references: Iterable[str]) -> str:
    """Choose the usual protocol, unless it would erase the references."""
    return "tokens" if erased_by_letters(references) else "letters"


def tokenizer(protocol: str, references: Collection[str]) -> Callable[[str], list[str]]:
    """Return the function by which a `protocol` splits these `references`, and the predictions for them."""
    if protocol == "letters":  # Lei et al. 2020
        return lambda text: re.sub("[^a-zA-Z]", " ", text).lower().split()
    # Song et al. 2021 count punctuation. Their Charades references have no final full stop, and vidpara writes one.
    if 2 * sum(text.rstrip().rstrip(CLOSERS).endswith(tuple(FULL_STOPS)) for text in references) < len(references):
        return lambda text: treebank_tokens(_FINAL_STOP.sub("", text.lower()))
    return lambda text: treebank_tokens(text.lower())


def sentence_words(text: Text) -> list[list[str]]:
    """Split for the diversity metrics, which count n-grams inside each sentence."""
    sentences = _SENTENCE_END.split(text) if isinstance(text, str) else text
    pieces = (joined(sentence).lower().replace(".", " ").replace(",", " ").split() for sentence in sentences)
    # Spaces are enough for English, as in the papers. Other scripts may have none between words.
    return [[word for piece in some for word in ([piece] if _is_english(piece) else words(piece))] for some in pieces]


def _is_english(piece: str) -> bool:
    return piece.isascii() or not any(character.isalpha() and not character.isascii() for character in piece)


def coco_tokenize(texts: Iterable[str]) -> dict[str, str]:
    """Map each text to its lower-case Penn Treebank tokens, without punctuation or non-ASCII characters.

    This runs pycocoevalcap's jar directly, because its wrapper writes into the installed package and ignores errors.
    """
    from pycocoevalcap.tokenizer.ptbtokenizer import PUNCTUATIONS, STANFORD_CORENLP_3_4_1_JAR

    distinct, jar = list(dict.fromkeys(texts)), files("pycocoevalcap.tokenizer") / STANFORD_CORENLP_3_4_1_JAR
    arguments = ["-cp", str(jar), "edu.stanford.nlp.process.PTBTokenizer", "-preserveLines", "-lowerCase"]
    lines = run_java(
        "The Penn Treebank tokeniser", arguments, [re.sub("[^ -~]", " ", joined(text)) for text in distinct]
    )
    kept = (" ".join(token for token in line.split() if token not in PUNCTUATIONS) for line in lines)
    return dict(zip(distinct, kept, strict=True))


def erased_by_letters(texts: Iterable[str]) -> bool:
    """Return whether the ``letters`` protocol would drop over 1% of the letters: a language other than English."""
    letters = [character for text in texts for character in text if character.isalpha()]
    return sum(not letter.isascii() for letter in letters) > 0.01 * len(letters)
