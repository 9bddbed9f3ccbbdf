"""The losses of keyframe selection and of the joint embedding. Those on words are in `vidpara.models.losses`."""

import torch
from torch import Tensor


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
