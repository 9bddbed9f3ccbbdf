"""CIDEr-D (Vedantam et al. 2015), for validation and rewards. It equals pycocoevalcap's ``Cider``."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from vidpara.text.tokens import ngrams

Tokens = Sequence[Hashable]

ORDERS = (1, 2, 3, 4)
LENGTH_SIGMA = 6.0


class _Vector(NamedTuple):
    weights: list[dict[tuple[Hashable, ...], float]]
    norms: list[float]
    length: int


class CiderScorer:
    """Scores one text at a time against document frequencies that are counted once.

    Args:
        corpus: Each video's tokenised references.
    """

    def __init__(self, corpus: Iterable[Sequence[Tokens]]) -> None:
        self._frequency: Counter[tuple[Hashable, ...]] = Counter()
        videos = 0
        for references in corpus:
            self._frequency.update({gram for text in references for n in ORDERS for gram in ngrams(text, n)})
            videos += 1
        self._log_videos = math.log(max(videos, 1))

    def __call__(self, prediction: Tokens, references: Sequence[Tokens]) -> float:
        """Score from 0 to 10. Papers print this times 100."""
        predicted = self._vector(prediction)
        return 10 * sum(_similarity(predicted, self._vector(text)) for text in references) / len(references)

    def _vector(self, tokens: Tokens) -> _Vector:
        weights = [
            {
                gram: count * (self._log_videos - math.log(self._frequency.get(gram, 1)))
                for gram, count in Counter(ngrams(tokens, n)).items()
            }
            for n in ORDERS
        ]
        # pycocoevalcap measures length in bigrams.
        return _Vector(weights, [math.hypot(*order.values()) for order in weights], max(len(tokens) - 1, 0))


def _similarity(predicted: _Vector, reference: _Vector) -> float:
    total = 0.0
    for ours, theirs, our_norm, their_norm in zip(
        predicted.weights, reference.weights, predicted.norms, reference.norms, strict=True
    ):
        if our_norm and their_norm:
            clipped = sum(min(weight, theirs[gram]) * theirs[gram] for gram, weight in ours.items() if gram in theirs)
            total += clipped / (our_norm * their_norm)
    return total / len(ORDERS) * math.exp(-((predicted.length - reference.length) ** 2) / (2 * LENGTH_SIGMA**2))
