"""Scoring a whole system: every metric, coverage, per-video scores and bootstrap intervals."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from vidpara.errors import DataError, first_few, known_options, require_choice, warn
from vidpara.metrics import dense
from vidpara.metrics.dense import DenseVideo, TimedCaptions, as_timed
from vidpara.metrics.meteor import JavaError
from vidpara.metrics.paragraph import (
    Array,
    Bleu,
    Cider,
    Diversity,
    Meteor,
    ParagraphMetric,
    Repetition,
    RougeL,
    Scored,
    joined,
    protocol_for,
)
from vidpara.records import Text
from vidpara.text.ids import match_ids, near_miss

LABELS = {
    "bleu4": "BLEU@4",
    "meteor": "METEOR",
    "cider": "CIDEr",
    "rouge_l": "ROUGE-L",
    "div1": "Div@1",
    "div2": "Div@2",
    "rep4": "Rep@4",
}
DENSE_LABELS = {
    "soda_c": "SODA_c",
    "dense_meteor": "METEOR",
    "dense_cider": "CIDEr",
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
}
DENSE = "dense"  # The protocol of dense-captioning scores.


def _metrics(protocol: str) -> dict[str, ParagraphMetric]:
    accuracy = [metric(protocol) for metric in (Bleu, Meteor, Cider, RougeL)]
    return dict(zip(LABELS, [*accuracy, Diversity(1), Diversity(2), Repetition(4)], strict=True))


@dataclass(frozen=True)
class Evaluation:
    """One system's result from `evaluate` or `evaluate_dense`. All scores are ×100.

    Attributes:
        ids: The videos that were scored.
        statistics: For each metric that could be computed, a ``(videos, statistics)`` array.
        predicted: How many videos of the references had a prediction.
        total: How many videos the references have.
        protocol: ``"letters"`` or ``"tokens"`` for paragraph scores, or ``"dense"``.
    """

    ids: list[str]
    statistics: dict[str, Array]
    predicted: int
    total: int
    protocol: str

    @property
    def scores(self) -> dict[str, float]:
        """The score of each metric that could be computed."""
        return {name: float(score[0]) for name, score in self._pooled(np.ones((1, len(self.ids)))).items()}

    def summary(self) -> dict[str, Any]:
        """Return the scores, with None for any not computed, and ``predicted``, ``total`` and ``protocol``."""
        coverage = {"predicted": self.predicted, "total": self.total, "protocol": self.protocol}
        return {**dict.fromkeys(self._pools()), **self.scores, **coverage}

    def per_video(self) -> dict[str, dict[str, float]]:
        """Return each video's own scores, by video id and then by metric."""
        pools = self._pools()
        columns = {name: pools[name](rows).tolist() for name, rows in self.statistics.items()}
        return {video: {name: column[i] for name, column in columns.items()} for i, video in enumerate(self.ids)}

    @known_options
    def intervals(self, samples: int = 1000, seed: int = 0) -> dict[str, tuple[float, float]]:
        """Estimate each score's uncertainty by resampling the videos.

        Args:
            samples: The number of bootstrap samples.
            seed: Seeds the resampling.

        Returns:
            The low and high ends of each metric's 95% interval.
        """
        return {name: _interval(scores) for name, scores in self._pooled(self._resample(samples, seed)).items()}

    @known_options
    def compare(self, other: Self, samples: int = 1000, seed: int = 0) -> dict[str, dict[str, float]]:
        """Compare with another system by a paired bootstrap over the videos.

        Args:
            other: Its evaluation on the same videos, by the same protocol.
            samples: The number of bootstrap samples.
            seed: Seeds the resampling.

        Returns:
            For each metric: this score minus the other as ``difference``, the ends ``low`` and ``high``
            of its 95% interval, and a two-sided ``p``.
        """
        if self.ids != other.ids:
            raise DataError("The two systems were scored on different videos. Score both on the same ones.")
        if self.protocol != other.protocol:
            raise DataError(f"The protocols '{self.protocol}' and '{other.protocol}' do not compare. Use one for both.")
        counts = self._resample(samples, seed)
        ours, theirs = self._pooled(counts), other._pooled(counts)
        comparison = {}
        for name in (name for name in ours if name in theirs):
            differences = ours[name] - theirs[name]
            low, high = _interval(differences)
            tail = (1 + min(int((differences <= 0).sum()), int((differences >= 0).sum()))) / (1 + samples)
            difference = self.scores[name] - other.scores[name]
            comparison[name] = {"difference": difference, "low": low, "high": high, "p": min(2 * tail, 1.0)}
        return comparison

    def _resample(self, samples: int, seed: int) -> Array:
        """Return how often each video occurs in each sample."""
        videos = len(self.ids)
        return np.random.default_rng(seed).multinomial(videos, np.full(videos, 1 / videos), samples).astype(float)

    def _pools(self) -> dict[str, Callable[[Array], Array]]:
        if self.protocol == DENSE:
            return dense.POOLS
        return {name: metric.pool for name, metric in _metrics(self.protocol).items()}

    def _pooled(self, counts: Array) -> dict[str, Array]:
        pools = self._pools()
        return {name: pools[name](counts @ rows) for name, rows in self.statistics.items()}


def _interval(values: Array) -> tuple[float, float]:
    low, high = np.percentile(values, [2.5, 97.5])
    return float(low), float(high)


@known_options
def evaluate(
    predictions: Mapping[str, Text],
    references: Mapping[str, Sequence[Text]],
    *,
    only_predicted: bool = False,
    protocol: str | None = None,
    metrics: Collection[str] = tuple(LABELS),
) -> Evaluation:
    """Score paragraphs against each video's references. Ids match with or without ``v_`` or a file extension.

    Args:
        predictions: Each video's paragraph, or its sentences.
        references: Each video's reference paragraphs.
        only_predicted: Leave out the videos that have no prediction. By default they count as empty.
        protocol: How text is tokenised: ``"letters"`` keeps only a-z (Lei et al.), and ``"tokens"`` keeps
            every script and all punctuation (Song et al.). By default ``"letters"``, unless that would
            erase part of the references.
        metrics: Any of ``bleu4``, ``meteor``, ``cider``, ``rouge_l``, ``div1``, ``div2`` and ``rep4``.
            One that this machine cannot compute is left out, with a warning.

    Returns:
        The scores, from which per-video scores and confidence intervals can be had too.

    Examples:
        >>> references = {"a": ["A man rides a horse."], "b": ["Two dogs run."]}
        >>> evaluate({"a": "A man rides a horse.", "b": "Cats sleep."}, references, metrics=["rouge_l"]).scores
        {'rouge_l': 50.0}
    """
    metrics = _known_metrics(metrics, LABELS)
    predictions = match_ids(predictions, references)
    references = {video: [texts] if isinstance(texts, str) else texts for video, texts in references.items()}
    _require_text({video: map(joined, texts) for video, texts in references.items()})
    ids = _videos_to_score(predictions, references, only_predicted)
    videos = [Scored(predictions.get(video), references[video]) for video in ids]
    if len(ids) == 1 and "cider" in metrics:
        warn("CIDEr of a single video is always 0, since it weighs words by their rarity. Score more videos.")
    suitable = protocol_for(joined(text) for texts in references.values() for text in texts)
    protocol = protocol or suitable
    if (protocol, suitable) == ("letters", "tokens"):
        warn("The 'letters' protocol erases all but a-z, and so part of this text. Use the protocol 'tokens'.")
    statistics = {}
    for name, metric in _metrics(protocol).items():
        if name in metrics:
            with _skipped_if_unavailable(LABELS[name]):
                statistics[name] = metric.statistics(videos)
    return Evaluation(ids, statistics, sum(video in predictions for video in ids), len(references), protocol)


@known_options
def evaluate_dense(
    predictions: Mapping[str, TimedCaptions],
    references: Mapping[str, TimedCaptions] | Sequence[Mapping[str, TimedCaptions]],
    *,
    only_predicted: bool = False,
    metrics: Collection[str] = tuple(DENSE_LABELS),
) -> Evaluation:
    """Score timed captions as dense video captioning. Ids match with or without ``v_`` or a file extension.

    Args:
        predictions: For each video a `Paragraph`, captions with times, or ``(text, start, end)`` tuples.
        references: Each video's events, in the same forms. For several reference files, a list of such mappings.
        only_predicted: Leave out the videos that have no prediction. By default they score 0, except that
            SODA_c always leaves them out, as its authors do.
        metrics: Any of ``soda_c``, ``dense_meteor``, ``dense_cider``, ``precision``, ``recall`` and ``f1``.
            The first three need Java. Without it they are left out, with a warning.

    Returns:
        The scores, from which per-video scores and confidence intervals can be had too.

    Raises:
        DataError: If a sentence has no times.

    Examples:
        >>> events = {"a": [("A dog runs.", 0, 10), ("It sits.", 10, 20)]}
        >>> evaluate_dense({"a": [("A dog.", 0, 10)]}, events, metrics=["precision", "recall"]).scores
        {'precision': 100.0, 'recall': 50.0}
    """
    files = [references] if isinstance(references, Mapping) else references
    return evaluate_dense_systems([predictions], files, only_predicted, metrics)[0]


def evaluate_dense_systems(
    systems: Sequence[Mapping[str, TimedCaptions]],
    reference_files: Sequence[Mapping[str, TimedCaptions]],
    only_predicted: bool,
    metrics: Collection[str] = tuple(DENSE_LABELS),
) -> list[Evaluation]:
    """Do as `evaluate_dense` does for each of several systems, with one start of METEOR for them all."""
    metrics = _known_metrics(metrics, DENSE_LABELS)
    references: dict[str, list[list[dense.TimedSentence]]] = {}
    for number, file in enumerate(reference_files):
        for video, events in match_ids(file, references).items():
            references.setdefault(video, [[] for _ in reference_files])[number] = as_timed(events, video)
    events = {video: [event for file in files for event in file] for video, files in references.items()}
    if not {"precision", "recall", "f1"}.issuperset(metrics):
        _require_text({video: [event.text for event in some] for video, some in events.items()})

    evaluations, videos = [], []
    for system in systems:
        predictions = {video: as_timed(captions, video) for video, captions in match_ids(system, references).items()}
        ids = _videos_to_score(predictions, events, only_predicted)
        videos += [DenseVideo(predictions.get(video), references[video]) for video in ids]
        evaluations.append(Evaluation(ids, {}, sum(video in predictions for video in ids), len(references), DENSE))
    statistics = dense.localization_statistics(videos)
    with _skipped_if_unavailable("Scoring the sentences"):
        statistics |= dense.text_statistics(videos, metrics)
    ends = np.cumsum([len(evaluation.ids) for evaluation in evaluations])
    for name in (name for name in DENSE_LABELS if name in metrics and name in statistics):
        for evaluation, rows in zip(evaluations, np.split(statistics[name], ends[:-1]), strict=True):
            evaluation.statistics[name] = rows
    return evaluations


def _known_metrics(names: Collection[str], choices: Collection[str]) -> list[str]:
    names = [names] if isinstance(names, str) else list(names)
    for name in names:
        require_choice("A metric", name, choices)
    return names


@contextmanager
def _skipped_if_unavailable(label: str) -> Iterator[None]:
    try:
        yield
    except JavaError as error:
        warn(f"{error} The other scores are not affected.")
    except ModuleNotFoundError as error:
        warn(f"{label} needs the package {error.name}. Install it. The other scores are not affected.")


def _require_text(references: Mapping[str, Iterable[str]]) -> None:
    if blank := [video for video, texts in references.items() if not any(map(str.isalnum, "".join(texts)))]:
        raise DataError(f"The references have no text for {first_few(blank)}. Add some, or remove those ids.")


def _videos_to_score(predictions: Collection[str], references: Mapping[str, Any], only_predicted: bool) -> list[str]:
    """Return the sorted ids, and report the videos that only one side has."""
    if bare := [video for video, texts in references.items() if not texts]:
        raise DataError(f"The references have nothing for {first_few(bare)}. Add some, or remove those ids.")
    missing = [video for video in references if video not in predictions]
    extra = [video for video in predictions if video not in references]
    hint = f" Note that {near}." if (near := near_miss(missing, extra)) else ""
    if len(missing) == len(references):
        raise DataError(
            f"No predicted id ({first_few(predictions)}) matches a reference id ({first_few(references)}). "
            f"Check that both describe the same split.{hint}"
        )
    if missing and not only_predicted:
        warn(
            f"{len(missing):,} of {len(references):,} videos have no prediction and count as empty, which lowers "
            f"the scores ({first_few(missing)}). To leave them out, use only_predicted=."
        )
    if extra:
        warn(f"{len(extra):,} predicted videos have no reference and are not scored ({first_few(extra)}).{hint}")
    return sorted(video for video in references if video in predictions or not only_predicted)
