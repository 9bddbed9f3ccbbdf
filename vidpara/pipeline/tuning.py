"""Choosing λ and the number of sentences on validation data."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vidpara.metrics import evaluate
from vidpara.records import Caption
from vidpara.selection.selection import Selection, weighted
from vidpara.text.tokens import words

VISUAL_WEIGHTS = (0.0, 0.25, 0.5, 1.0, 2.0)


class Ranked(NamedTuple):
    """A video's candidates with their text and visual scores, and the embeddings that its selection is given."""

    captions: Sequence[Caption]
    embeddings: NDArray[np.float32] | None = None


def tune(
    scored: Mapping[str, Ranked],
    references: Mapping[str, Sequence[str]],
    selection: Selection,
    visual_weights: Sequence[float] = VISUAL_WEIGHTS,
) -> tuple[float, Selection]:
    """Search for the visual weight and the selection settings with the best CIDEr.

    Args:
        scored: Each video's candidates.
        references: Each video's reference paragraphs.
        selection: The settings to start from. Its ``max_sentences``, if set, is an upper bound.
        visual_weights: The values of λ to try.

    Returns:
        The best weight and selection.
    """
    texts = [text for some in references.values() for text in some]
    reference_words = statistics.mean(len(words(text)) for text in texts)
    caption_words = statistics.mean([len(words(c.text)) for captions, _ in scored.values() for c in captions] or [1])
    # Count in words: the captions may be much shorter than the references' sentences.
    counts = range(1, (selection.max_sentences or math.ceil(2 * reference_words / max(caption_words, 1))) + 1)

    def cider(choice: tuple[float, Selection]) -> float:
        weight, select = choice
        chosen = {
            video: select([weighted(caption, weight) for caption in captions], embeddings)
            for video, (captions, embeddings) in scored.items()
        }
        predictions = {video: [caption.sentence for caption in captions] for video, captions in chosen.items()}
        return evaluate(predictions, references, metrics=["cider"]).scores["cider"]

    one_by_one = [replace(selection, max_sentences=n, sentence_words=None) for n in counts]
    weight, best = max(product(visual_weights, one_by_one), key=cider)
    if selection.sentence_words is None:
        return weight, best
    # Choosing whole sets is slower, so they are tried at that weight alone. Each aims at the references' length.
    return max(
        ((weight, replace(selection, max_sentences=n, sentence_words=reference_words / n)) for n in counts), key=cider
    )
