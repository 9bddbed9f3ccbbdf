"""A sentence's content words, and sentences as weighted bags of them.

The stop words are English. In another language every word counts as content, so fewer sentences count as repeats.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np
import snowballstemmer
from numpy.typing import NDArray

from vidpara.text.tokens import words

_FUNCTION_WORDS = """
    a an the this that these those some any each other another several both all more one
    i you he she it we they him her them his its their my your our himself herself itself themselves
    am is are was were be been being has have had do does did can could will would may might
    and or but so as if than while when where who which what how there here then next also again very
    of in on at to from by for with into onto about around through over along
"""
# Captioners put these in sentence after sentence, whatever is happening.
_FRAMING_WORDS = """
    person people man men woman women boy girl lady guy someone somebody individual
    video clip image scene frame camera see seen shown shows show appears
    begins starts continues front
"""
STOP_WORDS = frozenset((_FUNCTION_WORDS + _FRAMING_WORDS).split())


@lru_cache(maxsize=2**16)
def stem(word: str) -> str:
    """Return the English stem of a lower-case word."""
    return snowballstemmer.stemmer("english").stemWord(word)


def content_stems(text: str) -> list[str]:
    """Return the stems of the words that carry a sentence's content, in order."""
    return [stem(word) for word in words(text) if word not in STOP_WORDS]


def bag_of_words(sentences: Sequence[Iterable[str]], *, idf: bool) -> NDArray[np.float32]:
    """Return unit-length ``(sentences, terms)`` counts, with `idf` weighing rare terms more."""
    bags = [Counter(sentence) for sentence in sentences]
    column = {term: index for index, term in enumerate(sorted(set().union(*bags)))}
    counts = np.zeros((len(bags), len(column)), np.float32)
    for row, bag in zip(counts, bags, strict=True):
        row[[column[term] for term in bag]] = list(bag.values())
    if idf:
        counts *= 1 + np.log((1 + len(bags)) / (1 + np.count_nonzero(counts, axis=0)))
    return counts / np.linalg.norm(counts, axis=1, keepdims=True).clip(1e-12)
