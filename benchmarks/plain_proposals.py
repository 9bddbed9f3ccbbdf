"""Plain versions of the fast parts of VPCSum: the baselines for speed, and the tests' references."""

import math
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vidpara.models.vpcsum.proposal_captioner.vtransformer import VTransformer
from vidpara.models.vpcsum.proposal_net import BoundaryMatching


@cache
def dense_sampling(steps: int, samples: int) -> Tensor:
    """Return BMN's sampling weights ``W[t, n, i, j]``."""
    weights, index = torch.zeros(steps, samples, steps, steps, dtype=torch.float64), torch.arange(steps)
    for i in range(steps):
        for j in range(i, steps):
            length, count = j - i + 2, 3 * samples
            points = i - length / 2 + (2 * length - 1) * torch.arange(count, dtype=torch.float64) / (count - 1)
            each = (1 - (points - index[:, None]).abs()).clamp(min=0)
            each[0, (points > -1) & (points < 0)] = 1
            weights[:, :, i, j] = each.view(steps, samples, 3).mean(2)
    return weights


class DenseMatching(nn.Module):
    """The boundary-matching product, and then a Conv3d, with the weights of a `BoundaryMatching`."""

    def __init__(self, layer: BoundaryMatching, steps: int) -> None:
        super().__init__()
        self.layer, self.sampling = layer, dense_sampling(steps, len(layer.weight)).to(layer.weight)

    def forward(self, x: Tensor) -> Tensor:
        sampled = (x @ self.sampling.flatten(1)).unflatten(2, self.sampling.shape[1:])
        return F.conv3d(sampled, self.layer.weight.permute(1, 2, 0)[..., None, None], self.layer.bias)[:, :, 0]


def loop_soft_nms(spans: list[list[float]], scores: list[float], count: int) -> list[tuple[float, float, float]]:
    left, kept = [[*span, score] for span, score in zip(spans, scores, strict=True)], []
    while left and len(kept) < count:
        start, end, score = left.pop(max(range(len(left)), key=lambda index: left[index][2]))
        kept.append((start, end, score))
        for other in left:
            shared = max(min(end, other[1]) - max(start, other[0]), 0)
            overlap = shared / (other[1] - other[0] + (end - start) - shared)
            if overlap > 0.5 + 0.4 * (end - start):
                other[2] *= math.exp(-(overlap**2) / 0.4)
    return kept


class UncachedRun:
    """Runs VTransformer's whole decoder again for each new word."""

    def __init__(self, network: VTransformer, encoded: list[Tensor], mask: Tensor) -> None:
        self.network, self.encoded, self.mask, self.tokens = network, encoded, mask, []

    def step(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        self.tokens.append(tokens)
        hidden = self.network.start(self.encoded, self.mask, len(self.tokens)).read(torch.stack(self.tokens, 1))
        logits = self.network.out(hidden[:, -1])
        return logits, logits[:, :0]
