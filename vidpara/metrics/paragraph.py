"""Accuracy and diversity of paragraphs, the tokenising that they rest on, and the base of every metric.

Each metric is a row of statistics for every video, and a formula over their sum. The score of one
video, of a corpus and of a bootstrap sample are then the same formula over different sums.
"""

import json
import re
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from vidpara.errors import DataError, require_choice
from vidpara.metrics import meteor
from vidpara.records import CLOSERS, FULL_STOPS, Text
from vidpara.text.cider import CiderScorer
from vidpara.text.tokens import ngrams, treebank_tokens, words

Array = NDArray[np.float64]

PROTOCOLS = ("letters", "tokens")
_MARKER = re.compile(  # What decoders put around a text. An unknown word is not one: it counts as a wrong word.
    r"<(?!unk)(?:\|\w+\||/?\w+)>|\[(?:[BES]OS|CLS|SEP|PAD|START|END)\]|\b(?:(?-i:[BE]OS)|startseq|endseq)\b",
    re.IGNORECASE,
)
_FINAL_STOP = re.compile(r"[.。।]\s*$")
_SENTENCE_END = re.compile("[{}]".format(re.sub("[!?…]", "", FULL_STOPS)))  # In English, the papers split only at ".".


class PerVideoMetric(Metric):
    """Keeps one JSON record for each video id.

    A distributed sampler repeats some videos to even out the ranks. The records travel between
    ranks as bytes, and duplicates are dropped when they are read back.
    """

    full_state_update = False
    is_differentiable = False
    lines: list[Tensor]

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.add_state("lines", default=[], dist_reduce_fx="cat")

    def record(self, video_id: str, value: Any) -> None:
        """Keep `value`, which must be JSON-serialisable, as the record of `video_id`."""
        line = bytearray(json.dumps([video_id, value]) + "\n", "ascii")
        self.lines.append(torch.frombuffer(line, dtype=torch.uint8).to(self.device))

    def records(self) -> dict[str, Any]:
        """Return the records in the order of their ids."""
        text = dim_zero_cat(self.lines).to("cpu", torch.uint8).numpy().tobytes() if len(self.lines) else b""
        return dict(sorted(dict(map(json.loads, text.splitlines())).items()))


class Scored(NamedTuple):
    """One video's prediction, which is None if there was none, and its references."""

    prediction: Text | None
    references: Sequence[Text]


class ParagraphMetric(PerVideoMetric):
    """The base class of the paragraph metrics. A subclass implements `statistics`, and may override `pool`.

    Args:
        protocol: ``"letters"`` keeps only a-z (Lei et al.). ``"tokens"`` keeps every script and all
            punctuation (Song et al.). By default ``"letters"``, unless that would erase part of the references.
        **options: Passed to ``torchmetrics.Metric``.
    """

    higher_is_better = True

    def __init__(self, protocol: str | None = None, **options: Any) -> None:
        super().__init__(**options)
        require_choice("protocol", protocol or PROTOCOLS[0], PROTOCOLS)
        self.protocol = protocol

    def update(self, predictions: Sequence[Text], references: Sequence[Sequence[Text]], ids: Sequence[str]) -> None:
        """Add some videos.

        Args:
            predictions: Each video's paragraph, or its sentences.
            references: Each video's reference paragraphs.
            ids: The videos' ids. A video that is added twice counts once.
        """
        for video_id, prediction, texts in zip(ids, predictions, references, strict=True):
            self.record(video_id, Scored(prediction, [texts] if isinstance(texts, str) else texts))

    def compute(self) -> Tensor:
        """Return the score of all the videos added, ×100."""
        videos = [Scored(*record) for record in self.records().values()]
        if not videos:
            raise DataError(f"{type(self).__name__} has no videos to score. Call update first.")
        return torch.tensor(float(self.pool(self.statistics(videos).sum(0))), device=self.device)

    @abstractmethod
    def statistics(self, videos: Sequence[Scored]) -> Array:
        """Return a row of statistics for each of `videos`, such that rows can be summed."""

    def pool(self, totals: Array) -> Array:
        """Return the score of ``(..., statistics)`` `totals`. By default they are a sum and a count, for a mean."""
        return 100 * totals[..., 0] / totals[..., 1].clip(1)

    def _tokens(self, videos: Sequence[Scored]) -> list[tuple[list[str], list[list[str]]]]:
        texts = [joined(text) for video in videos for text in video.references]
        split = tokenizer(self.protocol or protocol_for(texts), texts)
        return [(split(joined(text or "")), [split(joined(r)) for r in references]) for text, references in videos]

    def _strings(self, videos: Sequence[Scored]) -> list[tuple[str, list[str]]]:
        return [(" ".join(text), [" ".join(r) for r in references]) for text, references in self._tokens(videos)]


class Bleu(ParagraphMetric):
    """Corpus BLEU@4, from pycocoevalcap's counts."""

    def statistics(self, videos: Sequence[Scored]) -> Array:
        """Return, for each of `videos`, the two lengths and the matched and total n-gram counts."""
        from pycocoevalcap.bleu.bleu_scorer import cook_refs, cook_test

        counts = [cook_test(text, cook_refs(references), eff="closest") for text, references in self._strings(videos)]
        return np.array([[c["testlen"], c["reflen"], *c["correct"], *c["guess"]] for c in counts], float)

    def pool(self, totals: Array) -> Array:
        """Return the BLEU@4 of summed statistics, `totals`."""
        tiny, small = 1e-15, 1e-9  # pycocoevalcap's guards against zero.
        precisions = (totals[..., 2:6] + tiny) / (totals[..., 6:] + small)
        brevity = np.exp(np.minimum(1 - (totals[..., 1] + small) / (totals[..., 0] + tiny), 0))
        return 100 * brevity * precisions.prod(-1) ** 0.25


class Meteor(ParagraphMetric):
    """METEOR 1.5, from the jar in pycocoevalcap. It needs Java."""

    def statistics(self, videos: Sequence[Scored]) -> Array:
        """Return METEOR's alignment counts for each of `videos`."""
        return meteor.statistics(self._strings(videos))

    def pool(self, totals: Array) -> Array:
        """Return the METEOR of summed statistics, `totals`."""
        return 100 * meteor.score(totals)


class RougeL(ParagraphMetric):
    """pycocoevalcap's ROUGE-L."""

    def statistics(self, videos: Sequence[Scored]) -> Array:
        """Return the score of each of `videos`, and a count of 1."""
        from pycocoevalcap.rouge.rouge import Rouge

        score = Rouge().calc_score  # It would count two empty texts as a perfect match.
        return np.array([[score([text], refs) if text else 0, 1] for text, refs in self._strings(videos)], float)


class Cider(ParagraphMetric):
    """CIDEr-D, with document frequencies from the videos scored. It needs neither Java nor pycocoevalcap.

    Examples:
        >>> texts = ["A man rides a horse.", "Two dogs run in the snow."]
        >>> round(float(Cider()(texts, [[text] for text in texts], ids=["a", "b"])))
        1000
    """

    def statistics(self, videos: Sequence[Scored]) -> Array:
        """Return the score of each of `videos`, and a count of 1."""
        tokens = self._tokens(videos)
        scorer = CiderScorer(references for _, references in tokens)
        return np.array([[scorer(text, references), 1] for text, references in tokens], float)


class _NgramMetric(ParagraphMetric):
    """A mean, over predicted videos, of a ratio of n-gram counts. References play no part."""

    def __init__(self, n: int, **options: Any) -> None:
        super().__init__(**options)
        self.n = n

    def statistics(self, videos: Sequence[Scored]) -> Array:
        """Return the ratio for each of `videos`, and a count of 1 if it has a prediction."""
        rows = []
        for text, _ in videos:
            sentences = sentence_words(text or "")
            grams = [gram for sentence in sentences for gram in ngrams(sentence, self.n)]
            rows.append([self._ratio(len(set(grams)), len(grams), sum(map(len, sentences))), text is not None])
        return np.array(rows, float)

    @abstractmethod
    def _ratio(self, distinct: int, occurrences: int, words: int) -> float: ...


class Diversity(_NgramMetric):
    """Div@n: the number of distinct n-grams divided by the number of words, averaged over the predicted videos.

    Args:
        n: The length of an n-gram.
        **options: Passed to `ParagraphMetric`.
    """

    def __init__(self, n: int = 1, **options: Any) -> None:
        super().__init__(n, **options)

    def _ratio(self, distinct: int, occurrences: int, words: int) -> float:
        return distinct / max(words, 1)


class Repetition(_NgramMetric):
    """Rep@n: the fraction of n-gram occurrences that are repeats, averaged over the predicted videos.

    Args:
        n: The length of an n-gram.
        **options: Passed to `ParagraphMetric`.
    """

    higher_is_better = False

    def __init__(self, n: int = 4, **options: Any) -> None:
        super().__init__(n, **options)

    def _ratio(self, distinct: int, occurrences: int, words: int) -> float:
        return (occurrences - distinct) / max(occurrences, 1)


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


def erased_by_letters(texts: Iterable[str]) -> bool:
    """Return whether the ``letters`` protocol would drop over 1% of the letters: a language other than English."""
    letters = [character for text in texts for character in text if character.isalpha()]
    return sum(not letter.isascii() for letter in letters) > 0.01 * len(letters)
