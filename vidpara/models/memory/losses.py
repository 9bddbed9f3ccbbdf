"""The three things that `MemoryParagraphCaptioner` can be trained for, in the order of Song et al.'s training."""

from typing import Any, NamedTuple, Protocol, cast

import torch
from torch import Tensor, nn

from vidpara.data import Example
from vidpara.models.base import without_dropout
from vidpara.models.layers import Standardize
from vidpara.models.losses import Rewards, self_critical_loss, token_loss
from vidpara.models.memory.encoder import Clips, JointEmbedding
from vidpara.models.search import Decoded, token_tensor, unpadded
from vidpara.text.vocabulary import PAD, Vocabulary

POLICY_WEIGHT = 2.0  # As in the authors' code.


def triplet_loss(videos: Tensor, texts: Tensor, same_video: Tensor, margin: float = 0.2) -> Tensor:
    """The triplet loss with the hardest negative in the batch, in both directions (Faghri et al. 2018).

    Args:
        videos: ``(batch, width)`` unit vectors.
        texts: Those of the matching paragraphs.
        same_video: ``(batch, batch)``, true where two rows are of the same video. Such rows are not negatives.
        margin: How much more similar a matching pair should be than a negative.
    """
    similarity = videos @ texts.T
    matching, negatives = similarity.diagonal(), similarity.masked_fill(same_video, -2 - margin)
    hardest = torch.stack([negatives.amax(0), negatives.amax(1)])
    return (margin + hardest - matching).relu().sum(0).mean()


def reconstruction_loss(from_keyframes: Tensor, from_all: Tensor) -> Tensor:
    """The distance between the ``(batch, width)`` embeddings of the keyframes and of the whole video (Eq. 7)."""
    return torch.linalg.vector_norm(from_keyframes - from_all, dim=-1).mean()


def sparsity_loss(scores: Tensor, mask: Tensor, ratio: float) -> Tensor:
    """How far each video's mean ``(batch, clips)`` keyframe score is from `ratio` (Eq. 8)."""
    return ((scores * mask).sum(1) / mask.sum(1) - ratio).abs().mean()


def retrieval_scores(videos: Tensor, texts: Tensor) -> dict[str, float]:
    """Return recall at 1, 5 and 10, ×100 and averaged over both directions, and ``recall``, their mean."""
    similarity = videos @ texts.T
    own = similarity.diagonal()
    ranks = [(similarity >= own[:, None]).sum(1), (similarity >= own).sum(0)]  # Ties count against it.
    recalls = {f"recall{k}": 50 * sum(float((rank <= k).float().mean()) for rank in ranks) for k in (1, 5, 10)}
    return recalls | {"recall": sum(recalls.values()) / len(recalls)}


class Inputs(NamedTuple):
    """A batch as the network reads it.

    Attributes:
        features: ``(batch, clips, width)``, within the clip limit.
        mask: ``(batch, clips)``, true at real clips.
        targets: ``(batch, words)``, each example's first paragraph.
        examples: The videos' ids and text.
    """

    features: Tensor
    mask: Tensor
    targets: Tensor
    examples: list[Example]


class Captioner(Protocol):
    """The parts of `MemoryParagraphCaptioner` that the objectives use."""

    vocabulary: Vocabulary
    standardize: Standardize
    feature_dropout: nn.Dropout
    embedding: JointEmbedding | None
    embedding_pretrained: Tensor

    @property
    def settings(self) -> Any: ...
    def __call__(self, clips: Clips, targets: Tensor) -> Tensor: ...
    def encode(self, features: Tensor, mask: Tensor) -> Clips: ...
    def rewards(self) -> Rewards: ...
    def children(self) -> Any: ...
    def _decode(self, clips: Clips, temperatures: Tensor | None) -> Decoded: ...


class Objective:
    """What ``fit`` minimises, and which parts of the model that trains.

    Attributes:
        monitor: The validation score that chooses the best epoch.
    """

    monitor = "val/cider"

    def losses(self, model: Captioner, inputs: Inputs) -> dict[str, Tensor]:
        """Return the training ``"loss"``, and any parts of it to log beside it."""
        raise NotImplementedError

    def validation_loss(self, model: Captioner, inputs: Inputs) -> Tensor:
        """Return the cross-entropy a token of the reference paragraphs, with no smoothing or penalty."""
        return token_loss(model(model.encode(inputs.features, inputs.mask), inputs.targets), inputs.targets)

    def idle_parts(self, model: Captioner) -> list[nn.Module]:
        """List the parts that get no gradient."""
        return [] if model.embedding is None else [model.embedding]


class Embedding(Objective):
    """Pretrains the joint embedding alone, on video-text retrieval (section 3.1)."""

    monitor = "val/recall"

    def losses(self, model: Captioner, inputs: Inputs) -> dict[str, Tensor]:
        """Return the triplet loss, and mark the embedding as pretrained."""
        model.embedding_pretrained.fill_(True)
        return {"loss": _retrieval_loss(model, inputs)}

    def validation_loss(self, model: Captioner, inputs: Inputs) -> Tensor:
        """Return the triplet loss."""
        return _retrieval_loss(model, inputs)

    def idle_parts(self, model: Captioner) -> list[nn.Module]:
        """List all but the embedding."""
        return [part for part in model.children() if part is not model.embedding]


class Likelihood(Objective):
    """Maximum likelihood, with the two keyframe losses (Eq. 25)."""

    def losses(self, model: Captioner, inputs: Inputs) -> dict[str, Tensor]:
        """Return Eq. 25 and its weighted terms."""
        features, mask, targets, _ = inputs
        settings, clips = model.settings, model.encode(features, mask)
        parts = {"words": _word_loss(model, model(clips, targets), targets)}
        if settings.keyframes == "learned":
            parts["sparsity"] = settings.sparsity_weight * sparsity_loss(clips.scores, mask, settings.keyframe_ratio)
        if model.embedding is not None:
            whole, embed_video = model.standardize(features), model.embedding.video.fixed
            distance = reconstruction_loss(embed_video(whole * clips.scores[..., None], mask), embed_video(whole, mask))
            parts["reconstruction"] = settings.reconstruction_weight * distance
            if model.embedding.words.weight.requires_grad:
                parts["triplet"] = _retrieval_loss(model, inputs)
        return {"loss": torch.stack(list(parts.values())).sum(), **parts}

    def idle_parts(self, model: Captioner) -> list[nn.Module]:
        """List the embedding if it is pretrained. Otherwise it trains alongside the captioner."""
        return super().idle_parts(model) if model.embedding_pretrained else []


class Reinforcement(Objective):
    """Self-critical fine-tuning on CIDEr and the diversity reward (Eq. 23), with a little of the likelihood loss."""

    def losses(self, model: Captioner, inputs: Inputs) -> dict[str, Tensor]:
        """Return the weighted sum of the policy loss and the word loss, and the word loss."""
        size, device, settings = len(inputs.targets), inputs.targets.device, model.settings
        with without_dropout(cast(nn.Module, model)):  # The policy that is updated must be the one that was sampled.
            # Each pair of passes runs as one batch: a step's cost is mostly that of reading the weights.
            twice = model.encode(inputs.features, inputs.mask).take(torch.arange(size, device=device).repeat(2))
            with torch.no_grad():
                temperatures = torch.tensor([1.0, 0.0], device=device).repeat_interleave(size)
                drawn, greedy = model._decode(twice, temperatures).tokens.split(size)
            both = token_tensor(unpadded(drawn) + unpadded(inputs.targets), device)
            (samples, targets), (sample_logits, logits) = both.split(size), model(twice, both).split(size)
        references = [list(map(model.vocabulary.encode, example.references)) for example in inputs.examples]
        policy = self_critical_loss(
            sample_logits, samples, greedy, references, model.rewards(), settings.diversity_weight
        )
        words = _word_loss(model, logits, targets)
        return {"loss": POLICY_WEIGHT * policy + settings.likelihood_weight * words, "words": words}


OBJECTIVES = {"embedding": Embedding(), "likelihood": Likelihood(), "reinforce": Reinforcement()}


def embed(model: Captioner, inputs: Inputs) -> tuple[Tensor, Tensor]:
    """Return the videos and their paragraphs in the joint embedding space, each ``(batch, width)``."""
    assert model.embedding is not None
    features = model.feature_dropout(model.standardize(inputs.features))
    return model.embedding(features, inputs.mask, inputs.targets, inputs.targets != PAD)


def _retrieval_loss(model: Captioner, inputs: Inputs) -> Tensor:
    same_video = [[a.id == b.id for a in inputs.examples] for b in inputs.examples]
    return triplet_loss(*embed(model, inputs), torch.tensor(same_video, device=inputs.mask.device))


def _word_loss(model: Captioner, logits: Tensor, targets: Tensor) -> Tensor:
    return token_loss(logits, targets, model.settings.label_smoothing, model.settings.unlikelihood)
