"""Splitting text into sentences, words and n-grams, in any script."""

import unicodedata
from collections.abc import Hashable, Sequence
from typing import TypeVar

import regex

from vidpara.records import CLOSERS, FULL_STOPS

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
_SENTENCE_BREAK = regex.compile(rf"(?<=[{FULL_STOPS}][{regex.escape(CLOSERS)}]?)\s+|(?<=[。！？])")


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


def split_sentences(paragraph: str) -> list[str]:
    """Split after each full stop, question mark or exclamation mark."""
    return [sentence.strip() for sentence in _SENTENCE_BREAK.split(paragraph) if sentence.strip()]


def ngrams(tokens: Sequence[T], n: int) -> list[tuple[T, ...]]:
    """List every run of `n` consecutive tokens."""
    return list(zip(*(tokens[offset:] for offset in range(n)), strict=False))
