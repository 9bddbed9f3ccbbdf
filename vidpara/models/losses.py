"""Losses on words: cross-entropy with unlikelihood, and self-critical training with its rewards."""

from collections import Counter
from collections.abc import Sequence, Set

import torch
from torch import Tensor

from vidpara.models.layers import at_least_float32
from vidpara.models.search import forbid, unpadded
from vidpara.text.cider import CiderScorer
from vidpara.text.tokens import ngrams
from vidpara.text.vocabulary import PAD

Ids = Sequence[int]


def token_loss(logits: Tensor, targets: Tensor, smoothing: float = 0.0, unlikelihood: bool = False) -> Tensor:
    """Cross-entropy, and Song et al.'s unlikelihood penalty on the words already written (Eq. 2 and 22).

    Args:
        logits: ``(batch, words, vocabulary)``.
        targets: ``(batch, words)``, padded with PAD.
        smoothing: The label smoothing.
        unlikelihood: Whether to add the penalty.
    """
    everything = at_least_float32(logits).log_softmax(-1)
    # Each position's log-probability of each of its paragraph's words: (batch, position, word).
    log_p = everything.gather(2, targets[:, None].expand(-1, targets.shape[1], -1))
    losses = -(1 - smoothing) * log_p.diagonal(dim1=1, dim2=2) - smoothing / logits.shape[-1] * everything.sum(-1)
    if unlikelihood:
        same = targets[:, :, None] == targets[:, None, :]
        first_use = ~same.tril(-1).any(2)  # Cᵗ is a set: a word counts once.
        candidates = (~same & first_use[:, None]).tril(-1)
        losses = losses - (torch.log((1 - log_p.exp()).clamp(min=1e-5)) * candidates).sum(2)
    return _mean_over_tokens(losses, targets)


def policy_loss(logits: Tensor, sampled: Tensor, advantages: Tensor) -> Tensor:
    """REINFORCE (Eq. 3 and 23), with `advantages` of ``(batch, words)`` or ``(batch, 1)``.

    The softmax leaves out the special tokens, as sampling does. Otherwise, since most samples do worse
    than greedy search, the loss could be lowered by moving probability to tokens that are never drawn.
    """
    allowed = torch.cat([forbid(logits[:, :1].clone(), first=True), forbid(logits[:, 1:].clone(), first=False)], 1)
    log_p = allowed.log_softmax(-1).gather(2, sampled[..., None])[..., 0]
    return _mean_over_tokens(-advantages * log_p.masked_fill(sampled == PAD, 0), sampled)


def _mean_over_tokens(losses: Tensor, tokens: Tensor) -> Tensor:
    real = tokens != PAD
    return (losses * real).sum() / real.sum().clamp(min=1)


class Rewards:
    """Scores texts against frequencies counted once, over the training set.

    Args:
        corpus: Each training video's references.
        breaks: The ids that are not words: punctuation and the special tokens.
        n: The length of the n-grams in the diversity reward.
        count_unseen: Whether n-grams that earn no diversity reward still count towards k of Eq. 24.
    """

    def __init__(
        self, corpus: Sequence[Sequence[Ids]], breaks: Set[int], n: int = 4, count_unseen: bool = False
    ) -> None:
        self.breaks, self.n, self.count_unseen = breaks, n, count_unseen
        self._cider = CiderScorer([self._words(text) for text in references] for references in corpus)
        phrases = (phrase for references in corpus for text in references for phrase in ngrams(text, n))
        self._frequency = Counter(filter(breaks.isdisjoint, phrases))

    def relevance(self, text: Ids, references: Sequence[Ids]) -> float:
        """Return the CIDEr of `text` against its `references`, from 0 to 10."""
        return self._cider(self._words(text), [self._words(reference) for reference in references])

    def diversity(self, text: Ids) -> list[float]:
        """Give each token of `text` the mean inverse frequency of the n-grams that contain it (Eq. 24).

        An n-gram that crosses punctuation, or never occurs in training, earns nothing: nonsense is rare too.
        """
        rarities: list[list[float]] = [[] for _ in text]
        for start, phrase in enumerate(ngrams(text, self.n)):
            if (count := self._frequency.get(phrase)) or self.count_unseen:
                for token in rarities[start : start + self.n]:
                    token.append(1 / count if count else 0.0)
        return [sum(token) / len(token) if token else 0.0 for token in rarities]

    def advantages(self, sample: Ids, greedy: Ids, references: Sequence[Ids], diversity_weight: float) -> list[float]:
        """Reward each sampled token by how much better it did than greedy search (Eq. 23)."""
        relevance = self.relevance(sample, references) - self.relevance(greedy, references)
        baseline = sum(self.diversity(greedy)) / len(greedy)
        return [relevance + diversity_weight * (rarity - baseline) for rarity in self.diversity(sample)]

    def _words(self, text: Ids) -> list[int]:
        return [token for token in text if token not in self.breaks]


def self_critical_loss(
    logits: Tensor,
    samples: Tensor,
    greedy: Tensor,
    references: Sequence[Sequence[Ids]],
    rewards: Rewards,
    diversity_weight: float = 0.0,
) -> Tensor:
    """Compute the policy-gradient loss, with the reward of greedy decoding as the baseline (Song et al., Eq. 3 and 23).

    Args:
        logits: The model's ``(texts, words, vocabulary)`` logits for `samples`. Compute them without
            dropout, so that the policy that is updated is the one that was sampled.
        samples: ``(texts, words)`` tokens drawn at temperature 1, padded with PAD.
        greedy: The greedy output for the same inputs, padded with PAD to any length.
        references: The token ids of each input's reference texts.
        rewards: The training set's n-gram statistics.
        diversity_weight: β of Eq. 23. At 0 the reward is CIDEr alone.

    Returns:
        The mean loss over the sampled tokens.
    """
    advantages = [
        rewards.advantages(sample, baseline, texts, diversity_weight)
        for sample, baseline, texts in zip(unpadded(samples), unpadded(greedy), references, strict=True)
    ]
    padded = [row + [0.0] * (samples.shape[1] - len(row)) for row in advantages]
    return policy_loss(logits, samples, logits.new_tensor(padded, dtype=torch.float32))
