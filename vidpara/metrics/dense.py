"""Scores of timed captions, as PDVC and Vid2Seq report them.

METEOR, CIDEr, precision and recall follow the 2018 ActivityNet challenge's evaluator (Krishna et al. 2017), and SODA_c
follows Fujita et al. (2020). As with the paragraph metrics, each is a row of statistics for every video and a formula
over their sum, so that one computation gives per-video scores, totals and bootstrap samples.
"""

import math
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from importlib import resources
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch

from vidpara.errors import DataError
from vidpara.metrics import meteor
from vidpara.metrics.paragraph import Array, PerVideoMetric, erased_by_letters, joined
from vidpara.records import Caption, Paragraph
from vidpara.text.cider import CiderScorer
from vidpara.text.tokens import words

THRESHOLDS = np.array([0.3, 0.5, 0.7, 0.9])
MAX_PREDICTIONS = 1000  # The challenge evaluator ignores a video's further ones. SODA_c reads them all.
NO_MATCH = "abc123!@#"  # The reference that the challenge evaluator gives a prediction that overlaps no event.

TimedCaptions = Paragraph | Iterable[Caption | Sequence[Any]]  # Captions with times, or (text, start, end) tuples.
Pair = tuple[str, str]  # A hypothesis and its reference.


class TimedSentence(NamedTuple):
    """A sentence, and its start and end in seconds."""

    text: str
    start: float
    end: float


class DenseVideo(NamedTuple):
    """One video's predictions, or None if it has none, and its events in each reference file, which may be empty."""

    predictions: Sequence[TimedSentence] | None
    references: Sequence[Sequence[TimedSentence]]


def as_timed(captions: TimedCaptions, video: str) -> list[TimedSentence]:
    """Convert the captions of `video`, refusing any that lack a start or an end."""
    timed = []
    for caption in captions.captions if isinstance(captions, Paragraph) else captions:
        match (caption.text, caption.start, caption.end) if isinstance(caption, Caption) else caption:
            case [str(text), start, end] if start is not None and end is not None and math.isfinite(end - start):
                timed.append(TimedSentence(text, float(start), float(end)))
            case _:
                raise DataError(
                    f"A sentence of {video} has no times, which dense-captioning scores need. "
                    "Give each a start and an end, or score the text as paragraphs."
                )
    return timed


def localization_statistics(videos: Sequence[DenseVideo]) -> dict[str, Array]:
    """Return each video's precision and recall, at the best of its reference files."""
    rows = np.zeros((len(videos), 3))
    for row, (predictions, references) in zip(rows, videos, strict=True):
        row[2] = 1
        if predictions:
            hits = [
                _tiou(predictions[:MAX_PREDICTIONS], events)[..., None] > THRESHOLDS for events in references if events
            ]
            row[:2] = [np.max([hit.any(axis).mean(0) for hit in hits], 0).mean() for axis in (1, 0)]
    return {"precision": rows[:, [0, 2]], "recall": rows[:, 1:], "f1": rows}


def text_statistics(videos: Sequence[DenseVideo], names: Collection[str]) -> dict[str, Array]:
    """Return the statistics of those among SODA_c, METEOR and CIDEr that `names` has.

    However many videos there are, Java runs once to tokenise and once for METEOR.
    """
    if not {"soda_c", "dense_meteor", "dense_cider"} & set(names):
        return {}
    texts = [
        item.text for predictions, references in videos for some in (predictions or (), *references) for item in some
    ]
    if erased_by_letters(event.text for video in videos for events in video.references for event in events):
        tokens = {text: " ".join(words(joined(text))) for text in [NO_MATCH, *texts]}
    else:
        tokens = coco_tokenize([NO_MATCH, *texts])
    matched = [_match_by_overlap(video, tokens) for video in videos]
    overlapping = [_overlapping(video, tokens) for video in videos] if "soda_c" in names else []
    pairs = {pair for files in overlapping for cells in files for pair, _ in cells.values()}
    if "dense_meteor" in names:
        pairs.update(pair for corpora in matched for corpus in corpora for pair in corpus)
    ordered = sorted(pairs)
    alignments = dict(zip(ordered, meteor.statistics([(text, [truth]) for text, truth in ordered]), strict=True))

    def corpus_meteor(corpus: list[Pair]) -> float:
        return float(meteor.score(np.sum([alignments[pair] for pair in corpus], 0)))

    scorers = {"dense_meteor": corpus_meteor, "dense_cider": _corpus_cider}
    statistics = {
        name: np.array([[sum(map(score, corpora)) / len(THRESHOLDS), 1] for corpora in matched])
        for name, score in scorers.items()
        if name in names
    }
    if "soda_c" in names:  # A sum and a count for each reference file, since each is scored alone.
        sentence_meteor = (
            dict(zip(ordered, meteor.score(np.array(list(alignments.values()))), strict=True)) if ordered else {}
        )
        rows = np.zeros((len(videos), max(len(video.references) for video in videos), 2))
        for row, (predictions, references), files in zip(rows, videos, overlapping, strict=True):
            for file, (events, cells) in enumerate(zip(references, files, strict=True)):
                if events and predictions is not None:
                    values = np.zeros((len(events), len(predictions)))
                    for cell, (pair, overlap) in cells.items():
                        values[cell] = overlap * sentence_meteor[pair]
                    # The harmonic mean of sum / predictions and sum / events.
                    row[file] = 2 * best_ordered_matching(values) / sum(values.shape), 1
        statistics["soda_c"] = rows.reshape(len(videos), -1)
    return statistics


def best_ordered_matching(values: Array) -> float:
    """Return the largest sum of a one-to-one matching of rows to columns that keeps both in order."""
    best = np.zeros(values.shape[1] + 1)  # Using the rows so far, and each number of columns.
    for row in values:
        best[1:] = np.maximum.accumulate(np.maximum(best[1:], best[:-1] + row))
    return float(best[-1])


def coco_tokenize(texts: Iterable[str]) -> dict[str, str]:
    """Map each text to its lower-case Penn Treebank tokens, without punctuation or non-ASCII characters.

    This runs pycocoevalcap's jar directly, because its wrapper writes into the installed package and ignores errors.
    """
    from pycocoevalcap.tokenizer.ptbtokenizer import PUNCTUATIONS, STANFORD_CORENLP_3_4_1_JAR

    distinct, jar = list(dict.fromkeys(texts)), resources.files("pycocoevalcap.tokenizer") / STANFORD_CORENLP_3_4_1_JAR
    arguments = ["-cp", str(jar), "edu.stanford.nlp.process.PTBTokenizer", "-preserveLines", "-lowerCase"]
    lines = meteor.run_java(
        "The Penn Treebank tokeniser", arguments, [re.sub("[^ -~]", " ", joined(text)) for text in distinct]
    )
    kept = (" ".join(token for token in line.split() if token not in PUNCTUATIONS) for line in lines)
    return dict(zip(distinct, kept, strict=True))


def _tiou(first: Sequence[TimedSentence], second: Sequence[TimedSentence]) -> Array:
    """Return the ``(first, second)`` overlaps. The evaluators' 1e-8 decides ties with a threshold, so it is kept."""
    (starts, ends), (other_starts, other_ends) = (
        np.array([x[1:] for x in side]).reshape(-1, 2).T for side in (first, second)
    )
    starts, ends = starts[:, None], ends[:, None]
    shared = np.maximum(np.minimum(ends, other_ends) - np.maximum(starts, other_starts), 0)
    union = np.maximum(ends, other_ends) - np.minimum(starts, other_starts)
    return np.divide(shared, union + 1e-8, out=np.zeros_like(shared), where=shared > 0)


def _match_by_overlap(video: DenseVideo, tokens: dict[str, str]) -> list[list[Pair]]:
    """For each threshold, pair every prediction with all the events that it overlaps that much."""
    if not video.predictions:
        return []
    predictions, events = video.predictions[:MAX_PREDICTIONS], [event for file in video.references for event in file]
    overlaps = _tiou(predictions, events)
    return [
        [
            (tokens[prediction.text], tokens[reference])
            for prediction, hits in zip(predictions, overlaps >= threshold, strict=True)
            for reference in [events[index].text for index in np.flatnonzero(hits)] or [NO_MATCH]
        ]
        for threshold in THRESHOLDS
    ]


def _overlapping(video: DenseVideo, tokens: dict[str, str]) -> list[dict[tuple[int, int], tuple[Pair, float]]]:
    """For each reference file, map each overlapping (event, prediction), in time order, to its texts and tIoU."""
    predictions, *references = (
        sorted(side, key=lambda x: x.start) for side in (video.predictions or (), *video.references)
    )
    files = []
    for events in references:
        overlaps = _tiou(events, predictions)
        # The authors' code gives METEOR the reference as its hypothesis, and published scores depend on that.
        files.append(
            {
                (i, j): ((tokens[events[i].text], tokens[predictions[j].text]), overlaps[i, j])
                for i, j in np.argwhere(overlaps).tolist()
            }
        )
    return files


def _corpus_cider(corpus: list[Pair]) -> float:
    scorer = CiderScorer([truth.split()] for _, truth in corpus)
    return sum(scorer(text.split(), [truth.split()]) for text, truth in corpus) / len(corpus)


def _pool_mean(totals: Array) -> Array:
    return 100 * totals[..., 0] / totals[..., 1].clip(1)


def _pool_files(totals: Array) -> Array:
    sums, counts = totals[..., 0::2], totals[..., 1::2]
    return 100 * (sums / counts.clip(1)).sum(-1) / (counts > 0).sum(-1).clip(1)


def _pool_f1(totals: Array) -> Array:
    precision, recall = _pool_mean(totals[..., [0, 2]]), _pool_mean(totals[..., 1:])
    return 2 * precision * recall / (precision + recall).clip(1e-12)


POOLS: dict[str, Callable[[Array], Array]] = {  # From summed statistics to a score.
    "soda_c": _pool_files,
    "dense_meteor": _pool_mean,
    "dense_cider": _pool_mean,
    "precision": _pool_mean,
    "recall": _pool_mean,
    "f1": _pool_f1,
}


class _DenseMetric(PerVideoMetric):
    higher_is_better = True
    _names: ClassVar[tuple[str, ...]]

    def update(
        self,
        predictions: Sequence[TimedCaptions | None],
        references: Sequence[Sequence[TimedCaptions]],
        ids: Sequence[str],
    ) -> None:
        """Add some videos.

        Args:
            predictions: For each video a `Paragraph`, captions with times or ``(text, start, end)`` tuples.
                None means that it has no prediction.
            references: For each video, its events in each reference file, in those same forms. Keep the files
                in one order, with an empty list where a file lacks the video.
            ids: The videos' ids. A video that is added twice counts once.
        """
        for video, predicted, files in zip(ids, predictions, references, strict=True):
            events = [as_timed(file, video) for file in files]
            if not any(events):
                raise DataError(f"No reference events are given for {video}. Add some, or leave that video out.")
            self.record(video, DenseVideo(None if predicted is None else as_timed(predicted, video), events))

    def compute(self) -> Any:
        """Return the score of all the videos added, ×100."""
        videos = [
            DenseVideo(predicted and as_timed(predicted, video), [as_timed(file, video) for file in files])
            for video, (predicted, files) in self.records().items()
        ]
        if not videos:
            raise DataError(f"{type(self).__name__} has no videos to score. Call update first.")
        statistics = localization_statistics(videos) | text_statistics(videos, self._names)
        scores = {x: torch.tensor(float(POOLS[x](statistics[x].sum(0))), device=self.device) for x in self._names}
        return scores if len(scores) > 1 else scores[self._names[0]]


class SodaC(_DenseMetric):
    """SODA_c: the F1 of the best matching in time order, where a pair is worth its tIoU times its METEOR.

    It is averaged over the predicted videos, and then over the reference files. It needs Java.
    """

    _names = ("soda_c",)


class DenseMeteor(_DenseMetric):
    """METEOR between predictions and the events that they overlap, averaged over four tIoUs. It needs Java."""

    _names = ("dense_meteor",)


class DenseCider(_DenseMetric):
    """CIDEr between predictions and the events that they overlap, averaged over four tIoUs. It needs Java."""

    _names = ("dense_cider",)


class Localization(_DenseMetric):
    """The ``precision``, ``recall`` and ``f1`` of the predicted times, as a dict, averaged over four tIoUs.

    Examples:
        >>> events = [("A dog runs.", 0, 10), ("It sits.", 10, 20)]
        >>> scores = Localization()([[("A dog.", 0, 10)]], [[events]], ids=["a"])
        >>> float(scores["precision"]), float(scores["recall"])
        (100.0, 50.0)
    """

    _names = ("precision", "recall", "f1")
