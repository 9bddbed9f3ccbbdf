"""Choosing a paragraph's sentences from scored candidates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from vidpara.errors import SettingError, require_choice, require_positive, warn
from vidpara.records import Caption
from vidpara.selection import repeats
from vidpara.selection.coverage import (
    Coverage,
    dwells_then_moves_on,
    is_sequence,
    spans_of,
    story_parts,
    timeline_parts,
    widened,
)
from vidpara.selection.repeats import Mask, Overlap, Statement, Tokens
from vidpara.text.tokens import ngrams, words

SET_POOL = 64  # The joint search considers this many of the best captions, beside the greedy choice.
LARGEST_SET = 256  # The joint search is quadratic in the paragraph's length. A longer one keeps the greedy choice.
LENGTH_SPREAD = 0.35  # The standard deviation of the log length of different people's paragraphs about one video.
REPEAT_COST = 0.1  # For each trigram that two sentences share.
SIMILAR_FROM, SIMILARITY_COST = 0.6, 10.0  # A cosine of 0.7 costs as much as one shared trigram.
# For covering all the parts of the timeline, rather than none. The parts of a story count for more than length does.
TIMELINE_GAIN, STORY_GAIN = 1.5, 9.0
BEAMS = 64
MIN_AUTO_LIMIT = 10
SMALL_TALK_WORDS = 5


@dataclass(frozen=True)
class Selection:
    """How a paragraph is chosen: take the best caption, rule out those that would repeat it, and go on.

    Attributes:
        max_sentences: The largest number of sentences. With no limit, selection ends when every remaining
            caption is ruled out.
        blocking: What counts as a repeat. ``"trigram"`` is VPCSum's rule: three words in a row in common.
            ``"content"`` ignores stop words, so that "A person is" blocks nothing, and also rules out
            paraphrases. ``"none"`` allows even exact repeats.
        paraphrase: For ``"content"``: a caption is a paraphrase when a chosen one has this share of its content words.
        same_meaning: For ``"content"``, given sentence embeddings: the cosine at which a caption is a paraphrase.
        one_of_each_action: For ``"content"``: also rule out a caption that opens with the same two content words as
            a chosen one. "Standing in a room" then appears once, whatever follows it.
        trust_times: With no limit, treat captions whose spans do not overlap as different events, such as a
            recipe's steps. They are then repeats only if their words are identical.
        max_overlap: Rule out a caption when chosen captions cover more than this share of its time span.
        coverage: The weight of a bonus to a caption's score: its distance from the nearest chosen caption as a
            share of the video (or of ten minutes, if that is longer), less the share of its span that is covered.
        widen: Extend a chosen caption's span over the adjoining captions that repeat it, up to its neighbours.
        sentence_words: With this and `max_sentences`, choose the sentences jointly: high scores, few shared
            phrases, and about this many words for each sentence allowed (more if all the captions are long).
            `max_overlap` and `coverage` then play no part.
        max_words: The largest number of words. In scripts without spaces, each character counts as a word.
        keep_distinct: For ``"content"``: never treat different events as repeats. A repeat then adds no
            information, and has the same numbers, negations, directions and actors. Merely similar captions
            are left out only when a limit leaves no room for them.
        cover_timeline: With a limit, cut the timeline into as many parts as there are sentences allowed, and
            prefer a paragraph that describes each part. Given embeddings, captions that follow one another are cut
            where what they say changes, and the last part is short. So are untimed ones that dwell on something and
            then move on. Other untimed ones are cut in two.
        diversity: Given embeddings, lower a caption's score by this times its largest cosine with a chosen one
            (maximal marginal relevance). The joint choice of `sentence_words` has its own such cost.
        small_talk: A caption of up to five words that scores less than this is small talk. Where a limit forces
            a choice, room is left unused rather than filled with it. The joint choice ignores this.
        auto_limit: With no limit, allow 2√n sentences of n, and at least ten: 20 of 100, and 60 of 900.

    Examples:
        >>> captions = [Caption("The light turns on."), Caption("The light turns off."), Caption("A light turns on.")]
        >>> [caption.text for caption in Selection(keep_distinct=True)(captions)]
        ['The light turns on.', 'The light turns off.']
    """

    max_sentences: int | None = None
    blocking: Literal["content", "trigram", "none"] = "content"
    paraphrase: float = 0.75
    same_meaning: float = 0.85
    one_of_each_action: bool = False
    trust_times: bool = False
    max_overlap: float = 1.0
    coverage: float = 0.0
    widen: bool = False
    sentence_words: float | None = None
    max_words: int | None = None
    keep_distinct: bool = False
    cover_timeline: bool = False
    diversity: float = 0.0
    small_talk: float | None = None
    auto_limit: bool = False

    def __post_init__(self) -> None:
        require_choice("blocking", self.blocking, ["content", "trigram", "none"])
        limits = {"max_sentences": self.max_sentences, "max_words": self.max_words}
        require_positive(**limits, paraphrase=self.paraphrase, sentence_words=self.sentence_words)
        for name, limit in limits.items():
            if not isinstance(limit, int | None):
                raise SettingError(f"{name} cannot be {limit}. Give a whole number.")

    def __call__(self, candidates: Sequence[Caption], embeddings: NDArray[np.float32] | None = None) -> list[Caption]:
        """Choose a paragraph's sentences.

        Args:
            candidates: Captions, ranked by their ``score``.
            embeddings: ``(candidates, width)`` unit vectors, which reveal paraphrases that share few words.
                A zero vector is similar to nothing.

        Returns:
            The chosen captions in time order, or in the given order if any of them has no start.
        """
        positions = [position for position, candidate in enumerate(candidates) if candidate.text.strip()]
        if not positions:
            return []
        vectors = embeddings[positions] if embeddings is not None and self.blocking == "content" else None
        settings = self
        if self.auto_limit and not (self.max_sentences or self.max_words):
            settings = replace(self, max_sentences=max(summary_length(len(positions)), MIN_AUTO_LIMIT))
        paragraph = _Chooser(settings, [candidates[position] for position in positions], vectors).choose()
        if not paragraph:
            warn(f"Every caption is longer than max_words={self.max_words}, so the paragraph is empty. Raise it.")
        return [paragraph[position] for position in time_order(paragraph)]

    def is_small_talk(self, caption: Caption) -> bool:
        """Tell whether a scored caption is what `small_talk` describes."""
        score = caption.score if caption.text_score is None else caption.text_score  # A query lifts the former.
        is_low = self.small_talk is not None and (score or 0.0) < self.small_talk
        return is_low and len(words(caption.text)) <= SMALL_TALK_WORDS


class _Chooser:
    """One run of a `Selection`. Captions are named by their positions."""

    def __init__(self, settings: Selection, captions: list[Caption], embeddings: NDArray[np.float32] | None) -> None:
        self.settings, self.captions, self.embeddings = settings, captions, embeddings
        self.tokens = [tuple(words(caption.text)) or (caption.text.strip(),) for caption in captions]
        self.lengths = np.array(list(map(len, self.tokens)))
        if settings.max_words:  # The limit must also hold for someone who counts by spaces.
            self.lengths = np.maximum(self.lengths, [len(caption.text.split()) for caption in captions])
        self.scores = np.nan_to_num([caption.score or 0.0 for caption in captions])
        self.spans = spans_of(captions)
        self.limited = bool(settings.max_sentences or settings.max_words)
        self.strict = settings.keep_distinct and settings.blocking == "content"

    def choose(self) -> list[Caption]:
        settings = self.settings
        chosen = self._distinct_if_they_fit() if self.strict else None
        if chosen is None:
            chosen = self._greedy([self.similar, self.same_event] if self.strict else [self.similar])
            if settings.max_sentences and settings.sentence_words and 0 < len(chosen) <= LARGEST_SET:
                chosen = self._jointly(chosen, settings.max_sentences, settings.sentence_words)
        picks = self._widen(chosen) if settings.widen else {position: self.captions[position] for position in chosen}
        return [picks[position] for position in sorted(picks)]

    @cached_property
    def similar(self) -> repeats.Repeats:
        """The rule that `blocking` names."""
        settings = self.settings
        if settings.blocking != "content":
            return repeats.by_trigram(self.tokens) if settings.blocking == "trigram" else repeats.never
        texts = [caption.text for caption in self.captions]
        rules = [repeats.by_content(texts, settings.paraphrase, settings.one_of_each_action)]
        if self.embeddings is not None:
            rules.append(repeats.by_meaning(self.embeddings, settings.same_meaning))
        return repeats.identical_or(rules, self.tokens, self._trusted_spans)

    @cached_property
    def same_event(self) -> repeats.Repeats:
        """The stricter rule of `keep_distinct`."""
        statements = [Statement.of(caption.text) for caption in self.captions]
        rule = repeats.by_event(statements, self.embeddings, self.settings.same_meaning)
        wordings = zip(self.tokens, (statement.qualifiers for statement in statements), strict=True)
        return repeats.identical_or([rule], wordings, self._trusted_spans)

    @property
    def _blocked(self) -> repeats.Repeats:
        return self.same_event if self.strict else self.similar

    @property
    def _trusted_spans(self) -> NDArray[np.float64] | None:
        return self.spans if self.settings.trust_times and not self.limited else None

    @cached_property
    def _is_story(self) -> bool:
        """Whether each caption tells the next moment, as those of frames do. Pooled proposals overlap, or come back."""
        if self.embeddings is None:
            return False
        return is_sequence(self.captions) if self._timed else dwells_then_moves_on(self.embeddings)

    @property
    def _timed(self) -> bool:
        return all(caption.start is not None for caption in self.captions)

    @cached_property
    def _parts(self) -> NDArray[np.int64] | None:
        if not (self.settings.cover_timeline and self.limited):
            return None
        by_words = (self.settings.max_words or np.inf) / np.median(self.lengths)
        count = max(int(min(self.settings.max_sentences or np.inf, by_words, len(self.captions))), 1)
        if self.embeddings is None or (self._timed and not self._is_story):
            return timeline_parts(self.captions, count)
        order = time_order(self.captions)
        return story_parts(self.embeddings[order], count if self._is_story else min(count, 2))[np.argsort(order)]

    def _distinct_if_they_fit(self) -> list[int] | None:
        """Choose everything but the repeats. Return None if that exceeds a limit."""
        # The next step removes few captions, so there is no need to go on far beyond the limit.
        give_up = 2 * min(self.settings.max_sentences or np.inf, self.settings.max_words or np.inf) + SET_POOL
        chosen = self._greedy([self.same_event], stop_at=give_up)
        if len(chosen) == give_up:
            return None
        # A caption is also a repeat if a lower-scored one says the same and more.
        kept = np.isin(np.arange(len(self.captions)), chosen)
        for position in reversed(chosen):
            if kept[position]:
                kept &= ~self.same_event(position, kept)
                kept[position] = True
        too_many = kept.sum() > (self.settings.max_sentences or np.inf)
        too_long = self.lengths[kept].sum() > (self.settings.max_words or np.inf)
        return None if too_many or too_long else [position for position in chosen if kept[position]]

    def _greedy(self, rules: Sequence[repeats.Repeats], stop_at: float | None = None) -> list[int]:
        """Take the best caption that no rule blocks. If there is none, ignore the first rule, and so on.

        With `stop_at`, ignore the limits and the timeline, and stop at that many captions.
        """
        settings, coverage = self.settings, Coverage(self.spans)
        most, words_left = (stop_at, None) if stop_at else (settings.max_sentences, settings.max_words)
        parts = None if stop_at else self._parts
        uncovered = np.ones(0 if parts is None else parts.max(), bool)
        allowed = np.ones((len(rules), len(self.captions)), bool)  # Row i obeys the rules from the i-th on.
        likeness, chosen = np.zeros(len(self.captions)), list[int]()
        while len(chosen) != most:
            if words_left is not None:
                allowed &= self.lengths <= words_left
            options = next((row for row in allowed if row.any()), None)
            if options is None:
                break
            if parts is not None:
                counts = np.append(0, uncovered.cumsum())
                covering = options & (counts[parts[:, 1]] > counts[parts[:, 0]])
                options = covering if covering.any() else options
            values = self.scores + settings.coverage * coverage.bonus - settings.diversity * likeness
            best = int(np.where(options, values, -np.inf).argmax())
            chosen.append(best)

            allowed[:, best] = False
            for index, rule in enumerate(rules):
                allowed[: index + 1] &= ~rule(best, allowed[index])
            if words_left is not None:
                words_left -= self.lengths[best]
            if len(chosen) == 1 and self.limited and not stop_at:  # Small talk is better than nothing.
                allowed &= [not settings.is_small_talk(caption) for caption in self.captions]
            if parts is not None:
                uncovered[slice(*parts[best])] = False
            if settings.coverage or settings.max_overlap < 1:
                coverage.add(best)
                allowed &= coverage.covered <= settings.max_overlap + 1e-9
            if settings.diversity and self.embeddings is not None and not stop_at:
                likeness = np.maximum(likeness, self.embeddings @ self.embeddings[best])
        return chosen

    def _jointly(self, greedy: list[int], most: int, sentence_words: float) -> list[int]:
        """Search for the best set among the best-scored captions and the `greedy` choice."""
        pool = np.union1d(np.argsort(-self.scores, kind="stable")[:SET_POOL], greedy)
        in_pool = np.isin(np.arange(len(self.captions)), pool)
        shared = redundancy([self.tokens[i] for i in pool], None if self.embeddings is None else self.embeddings[pool])
        blocked = np.array([self._blocked(position, in_pool)[pool] for position in pool])
        shared[blocked | blocked.T] = np.inf
        covers = None
        if self._parts is not None:
            numbers = np.arange(self._parts.max())
            covers = (self._parts[pool, :1] <= numbers) & (numbers < self._parts[pool, 1:])
        lengths, max_words = self.lengths[pool], self.settings.max_words
        target = most * max(sentence_words, 0.8 * float(np.median(lengths)))  # Leave room for long captions.
        target, gain = min(target, max_words or target), STORY_GAIN if self._is_story else TIMELINE_GAIN
        members = best_set(self.scores[pool], lengths, shared, most, target, max_words, covers, gain)
        return pool[list(members)].tolist()

    def _widen(self, chosen: list[int]) -> dict[int, Caption]:
        timed, chosen_spans = ~np.isnan(self.spans[:, 0]), np.asfortranarray(self.spans[chosen])
        picks = {position: self.captions[position] for position in chosen}
        for rank, position in enumerate(chosen):
            if timed[position]:
                same = self.spans[self._blocked(position, timed)]
                chosen_spans[rank] = start, end = widened(self.spans[position], same, chosen_spans)
                picks[position] = replace(picks[position], start=start, end=end)
        return picks


def summary_length(sentences: int) -> int:
    """Return how many sentences summarize so many: 4 of 4, 10 of 25, and 40 of 400."""
    return min(sentences, round(2 * sentences**0.5))


def redundancy(tokens: Tokens, embeddings: NDArray[np.float32] | None) -> NDArray[np.float64]:
    """Return ``(sentences, sentences)``: the trigrams that two share, plus a like cost for similar embeddings."""
    trigrams = Overlap(ngrams(sentence, 3) for sentence in tokens)
    shared = np.array([trigrams.shared_with(position) for position in range(len(tokens))], float)
    if embeddings is not None:
        shared += SIMILARITY_COST * (embeddings @ embeddings.T - SIMILAR_FROM).clip(0)
    return shared


def best_set(
    scores: NDArray[np.float64],
    lengths: NDArray[np.int64],
    shared: NDArray[np.float64],
    most: int,
    words: float,
    max_words: int | None = None,
    covers: Mask | None = None,
    cover_gain: float = TIMELINE_GAIN,
) -> tuple[int, ...]:
    """Find a set of sentences that score well, do not repeat each other and come to about the right length.

    A sentence's score stands for its cosine with the ideal paragraph. Sentences that do not overlap add up as
    orthogonal vectors do, each with the square root of its word count as its norm.

    Args:
        scores: Each sentence's score.
        lengths: Each sentence's number of words.
        shared: The result of `redundancy`, with infinity where two sentences may not both be chosen.
        most: The largest number of sentences.
        words: The length to aim for.
        max_words: The length never to exceed.
        covers: ``(sentences, parts)``: the parts of the timeline that each sentence covers.
        cover_gain: The value of covering them all, rather than none.

    Returns:
        The chosen positions, in ascending order.
    """
    gains = scores.clip(1e-3) * np.sqrt(lengths)
    parts = np.zeros((len(scores), 0), np.float32) if covers is None else covers.astype(np.float32)
    # A set is known by the sum of its members' random keys, whatever order they were added in.
    keys = np.random.default_rng(0).integers(2**64, size=len(scores), dtype=np.uint64)

    members = np.zeros((1, len(scores)), bool)  # (beams, sentences)
    added_cost, cost = np.zeros(members.shape), np.zeros(1)  # The redundancy that each sentence would add, and so far.
    uncovered, key = np.ones((1, parts.shape[1]), np.float32), np.zeros(1, np.uint64)
    best, best_value = members[0], -np.inf
    for _ in range(min(most, len(scores))):
        total = (members @ lengths)[:, None] + lengths
        values = np.log(((members @ gains)[:, None] + gains) / np.sqrt(total))
        values -= REPEAT_COST * (cost[:, None] + added_cost) + np.log(total / words) ** 2 / (2 * LENGTH_SPREAD**2)
        values -= cover_gain * (uncovered.sum(1, keepdims=True) - uncovered @ parts.T) / max(parts.shape[1], 1)
        values[members | (total > (max_words or np.inf))] = -np.inf

        beams, added = np.divmod(_best_distinct(values.ravel(), (key[:, None] + keys).ravel()), len(scores))
        if not len(beams):
            break
        members, key, cost = members[beams], key[beams] + keys[added], cost[beams] + added_cost[beams, added]
        members[np.arange(len(beams)), added] = True
        added_cost, uncovered = added_cost[beams] + shared[added], uncovered[beams] * (1 - parts[added])
        if values[beams[0], added[0]] > best_value:
            best, best_value = members[0], values[beams[0], added[0]]
    return tuple(np.flatnonzero(best).tolist())


def _best_distinct(values: NDArray[np.float64], keys: NDArray[np.uint64]) -> NDArray[np.intp]:
    """Return the positions of the `BEAMS` highest finite values that have distinct keys, best first."""
    order = np.flatnonzero(values > -np.inf)
    if len(order) > BEAMS**2:  # Each beam makes a given set at most once, so these hold enough distinct ones.
        order = order[values[order] >= np.partition(values[order], -(BEAMS**2))[-(BEAMS**2)]]
    order = order[np.argsort(-values[order], kind="stable")]
    return order[np.sort(np.unique(keys[order], return_index=True)[1])[:BEAMS]]


def weighted(caption: Caption, visual_weight: float) -> Caption:
    """Set a caption's score by VPCSum's Eq. 4. With neither a text nor a visual score, it keeps its proposal's."""
    if caption.text_score is None and caption.visual_score is None:
        return caption
    return replace(caption, score=(caption.text_score or 0.0) + visual_weight * (caption.visual_score or 0.0))


def time_order(captions: Sequence[Caption]) -> list[int]:
    """Sort positions by start, then by end. If any caption has no start, keep the given order."""
    if any(caption.start is None for caption in captions):
        return list(range(len(captions)))
    return sorted(range(len(captions)), key=lambda i: (captions[i].start, captions[i].end or 0.0))
