"""The losses that teach Song et al.'s encoder which clips matter."""

import torch
from torch import Tensor


def triplet_loss(videos: Tensor, texts: Tensor, same_video: Tensor, margin: float = 0.2) -> Tensor:
    """Hinge each matching pair against its hardest negative in both directions (Faghri et al. 2018).

    Args:
        videos, texts: ``(batch, width)`` unit vectors.
        same_video: ``(batch, batch)``, true where two rows are of one video and so no negatives for each other.
    """
    similarity = videos @ texts.T
    matching, negatives = similarity.diagonal(), similarity.masked_fill(same_video, -2 - margin)
    hardest = torch.stack([negatives.amax(0), negatives.amax(1)])
    return (margin + hardest - matching).relu().sum(0).mean()


def reconstruction_loss(from_keyframes: Tensor, from_all: Tensor) -> Tensor:
    """Eq. 7, on ``(batch, width)`` embeddings."""
    return torch.linalg.vector_norm(from_keyframes - from_all, dim=-1).mean()


def sparsity_loss(scores: Tensor, mask: Tensor, ratio: float) -> Tensor:
    """Eq. 8, on ``(batch, clips)`` scores."""
    return ((scores * mask).sum(1) / mask.sum(1) - ratio).abs().mean()
