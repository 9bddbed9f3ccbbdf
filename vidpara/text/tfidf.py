"""Sentences as weighted bags of words."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray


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
