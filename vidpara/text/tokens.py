"""Splitting text into sentences, words and n-grams, in any script."""

import unicodedata
from collections.abc import Hashable, Sequence
from typing import TypeVar

import regex
import sentencex

from vidpara.records import FULL_STOPS

T = TypeVar("T", bound=Hashable)

COMMAS = ",，、،"
PUNCTUATION = frozenset(FULL_STOPS + COMMAS)
QUOTATION = regex.compile(r""""[^"]+"|“[^”]+”|(?<= )'\w.*?'(?!\w)""")

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー"  # A token a character.
_LETTER = rf"[[\p{{L}}\p{{M}}\p{{N}}]--[{_UNSPACED}]]"
_LETTER_OR_SYMBOL = rf"[{_LETTER}[[\p{{S}}%‰&#@]--[<>|^`~]]]"
_SIGN = rf"(?<!{_LETTER})[-–<>~](?=\p{{Sc}}?\d)|(?<!\S)\.(?=\d)"
_MEASURE = r"\b(?:[Tt]bsp?|tsp|oz|lbs?|pkg|mins?|hrs?|ft|[ck]m|kg|deg|temp|approx|max|incl|vol)\.(?=\s+[\p{Ll}\d])"
_ABBREVIATION = rf"\b(?:(?:\p{{L}}\.){{2,}}|(?:[DMJS]r|Mr?s|Prof|[SM]t|vs)\.|No\.(?= \d))|{_MEASURE}"
_CLITIC = r"(?i:n't|'(?:s|re|m|ve|ll|d))\b"  # The Penn Treebank's.
_CHARACTER = rf"[{_UNSPACED}]\p{{M}}*"

_PLAIN_TOKEN = regex.compile(
    rf"(?V1){_LETTER}+(?:(?:['-]|(?<=\d)[.,/:](?=\d)){_LETTER}+)*|{_CHARACTER}|[{FULL_STOPS}{COMMAS}]"
)
_TOKEN = regex.compile(
    rf"(?V1){_ABBREVIATION}"
    rf"|(?:{_SIGN})?{_LETTER_OR_SYMBOL}+(?:(?:['/-]|(?<=\d)[.,:–](?=\d)){_LETTER_OR_SYMBOL}+)*"
    rf"|(?<= ){_CLITIC}|(?<= )[<>](?= \d)|{_CHARACTER}|[{FULL_STOPS}{COMMAS}]"
)
_TREEBANK_TOKEN = regex.compile(
    rf"(?V1)\.?{_LETTER}+(?:(?:['/.-]|(?<=\d)[,:](?=\d)){_LETTER}+)*|(?<= ){_CLITIC}|{_CHARACTER}|\.\.\.|\S"
)
_FALSE_BREAK = regex.compile(rf"{_MEASURE}|\A\s*\p{{Lu}}\.(?= \p{{Lu}}\p{{Ll}})")  # "2 tbsp. of oil", "J. Smith".
_WITH_CLITIC = regex.compile(rf"(.+?)({_CLITIC})")
_NEEDLESS_SPACE = regex.compile(
    rf" (?=[{FULL_STOPS}{COMMAS}]+(?!\S)|{_CLITIC})|(?<=[{_UNSPACED}。！？，、]\p{{M}}*) (?=[{_UNSPACED}])"
)


def tokenize(text: str, symbols: bool = True) -> list[str]:
    """Split into words, full stops and commas, keeping the case. With `symbols`, "$5", "-18" and "Dr." are words."""
    return (_TOKEN if symbols else _PLAIN_TOKEN).findall(_normalized(text))


def words(text: str) -> list[str]:
    """Split into lower-case words, without punctuation or symbols."""
    return [token for token in tokenize(text.lower(), symbols=False) if token not in PUNCTUATION]


def treebank_tokens(text: str) -> list[str]:
    """Split as the Penn Treebank does, but in any script: every mark is a token, and so are "'s" and "n't"."""
    tokens = _TREEBANK_TOKEN.findall(regex.sub(r"(?i)\b(can)(not)\b", r"\1 \2", _normalized(text)))
    return [piece for token in tokens for piece in split_clitic(token)]


def split_clitic(word: str) -> Sequence[str]:
    """Split "man's" into "man" and "'s", and "don't" into "do" and "n't". Leave any other word whole."""
    return match.groups() if "'" in word and (match := _WITH_CLITIC.fullmatch(word)) else [word]


def detokenize(tokens: Sequence[str]) -> str:
    """Join one sentence's tokens, with a capital at the start and no space before punctuation."""
    text = _NEEDLESS_SPACE.sub("", " ".join(tokens))
    return text[:1].upper() + text[1:]


def split_sentences(paragraph: str, language: str = "en") -> list[str]:
    """Split into sentences, but not at the abbreviations of a `language`, which is given by its ISO 639-1 code."""
    sentences = [""]
    for piece in sentencex.segment(language, paragraph):  # It knows titles and dates, but few measures.
        last = sentences[-1]
        if any(found.end() == len(last.rstrip()) for found in _FALSE_BREAK.finditer(last + piece)):
            sentences[-1] += piece
        else:
            sentences.append(piece)
    return [sentence.strip() for sentence in sentences if sentence.strip()]


def ngrams(tokens: Sequence[T], n: int) -> list[tuple[T, ...]]:
    """List every run of `n` consecutive tokens."""
    return list(zip(*(tokens[offset:] for offset in range(n)), strict=False))


def _normalized(text: str) -> str:
    return unicodedata.normalize("NFC", text).replace("’", "'")
