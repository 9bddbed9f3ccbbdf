"""The Boundary-Matching Network (Lin et al. 2019)."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vidpara.nn.boundary_matching import BoundaryMatching
from vidpara.nn.layers import at_least_float32

GROUPS = 4


class Maps(NamedTuple):
    """Probabilities, or their targets. Cell ``(i, j)`` is the span from step i to the end of step j.

    Attributes:
        start, end: ``(batch, steps)``.
        overlap, hit: ``(batch, steps, steps)``: a cell's best tIoU with an event, and whether it is above 0.9.
    """

    start: Tensor
    end: Tensor
    overlap: Tensor
    hit: Tensor

    def confidence(self) -> Tensor:
        """Score every cell. One that ends with the video takes the last step's end probability."""
        ends = torch.cat([self.end[:, 1:], self.end[:, -1:]], 1)
        return self.start[:, :, None] * ends[:, None] * self.overlap * self.hit


class BMN(nn.Module):
    def __init__(self, in_width: int, width: int, samples: int) -> None:
        super().__init__()
        self.padding = -in_width % GROUPS

        def along_time(in_channels: int, groups: int = GROUPS) -> list[nn.Module]:
            return [nn.Conv1d(in_channels, width, 3, padding=1, groups=groups), nn.ReLU()]

        half = width // 2
        self.base = nn.Sequential(*along_time(in_width + self.padding), *along_time(width))
        self.start, self.end = (nn.Sequential(*along_time(width), nn.Conv1d(width, 1, 1)) for _ in range(2))
        self.prepare = nn.Sequential(*along_time(width, groups=1))
        self.matching: nn.Module = BoundaryMatching(width, 2 * width, samples)
        self.cells = nn.Sequential(
            nn.ReLU(),
            *(nn.Conv2d(2 * width, half, 1), nn.ReLU()),
            *(nn.Conv2d(half, half, 3, padding=1), nn.ReLU()),
            *(nn.Conv2d(half, half, 3, padding=1), nn.ReLU()),
            nn.Conv2d(half, 2, 1),
        )

    def forward(self, x: Tensor) -> Maps:
        """Read ``(batch, steps, in_width)``."""
        base = self.base(F.pad(x, (0, self.padding)).mT)
        logits = self.start(base)[:, 0], self.end(base)[:, 0], *self.cells(self.matching(self.prepare(base))).unbind(1)
        return Maps(*(at_least_float32(tensor).sigmoid() for tensor in logits))


def interpolate(rows: Tensor, positions: Tensor) -> Tensor:
    """Read ``(batch, rows, width)`` at ``(batch, steps, points)`` fractional rows, and average each step's points."""
    distance = (positions[..., None] - torch.arange(rows.shape[1], device=rows.device)).abs()
    return (1 - distance).clamp(min=0).mean(2).to(rows.dtype) @ rows
