"""Choosing λ and the number of sentences on validation data."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product

from vidpara.metrics import evaluate
from vidpara.metrics.protocols import protocol_for
from vidpara.records import Caption
from vidpara.text.selection import Selection, weighted
from vidpara.text.tokens import split_sentences

VISUAL_WEIGHTS = (0.0, 0.25, 0.5, 1.0, 2.0)


def tune(
    scored: Mapping[str, Sequence[Caption]],
    references: Mapping[str, Sequence[str]],
    selection: Selection,
    visual_weights: Sequence[float] = VISUAL_WEIGHTS,
) -> tuple[float, Selection]:
    """Return the weight and selection with the best CIDEr. A limit that `selection` already has is an upper bound."""
    texts = [text for some in references.values() for text in some]
    most = selection.max_sentences or 2 * statistics.median_high(len(split_sentences(text)) for text in texts) + 1

    def cider(choice: tuple[float, Selection]) -> float:
        weight, select = choice
        chosen = {
            video: select([weighted(caption, weight) for caption in captions]) for video, captions in scored.items()
        }
        predictions = {video: [caption.sentence for caption in captions] for video, captions in chosen.items()}
        return evaluate(predictions, references, protocol=protocol_for(texts), metrics=["cider"]).scores["cider"]

    return max(product(visual_weights, [replace(selection, max_sentences=n) for n in range(1, most + 1)]), key=cider)
