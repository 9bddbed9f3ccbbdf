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
_LETTERS = rf"[[\p{{L}}\p{{M}}\p{{N}}]--[{_UNSPACED}]]+"
_TOKEN = regex.compile(
    rf"(?V1){_LETTERS}(?:(?:['-]|(?<=\d)[.,/:](?=\d)){_LETTERS})*|[{_UNSPACED}]\p{{M}}*|[{FULL_STOPS}{COMMAS}]"
)
_NEEDLESS_SPACE = regex.compile(rf" (?=[{FULL_STOPS}{COMMAS}])|(?<=[{_UNSPACED}。！？，、]\p{{M}}*) (?=[{_UNSPACED}])")


def tokenize(text: str) -> list[str]:
    """Split into words, full stops and commas, keeping the case."""
    return _TOKEN.findall(unicodedata.normalize("NFC", text).replace("’", "'"))


def words(text: str) -> list[str]:
    """Split into lower-case words, without punctuation."""
    return [token for token in tokenize(text.lower()) if token not in PUNCTUATION]


def detokenize(tokens: Sequence[str]) -> str:
    """Join one sentence's tokens, with a capital at the start and no space before punctuation."""
    text = _NEEDLESS_SPACE.sub("", " ".join(tokens))
    return text[:1].upper() + text[1:]


def split_sentences(paragraph: str, language: str = "en") -> list[str]:
    """Split into sentences, but not at the abbreviations of a `language`, which is given by its ISO 639-1 code."""
    return [sentence.strip() for sentence in sentencex.segment(language, paragraph) if sentence.strip()]


def ngrams(tokens: Sequence[T], n: int) -> list[tuple[T, ...]]:
    """List every run of `n` consecutive tokens."""
    return list(zip(*(tokens[offset:] for offset in range(n)), strict=False))
