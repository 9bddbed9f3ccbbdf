"""VPCSum's first stage: the Boundary-Matching Network (Lin et al. 2019), its targets and losses, and its module."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from einops import einsum, rearrange
from torch import Tensor, nn

from vidpara.data import Batch
from vidpara.errors import SettingError, known_options, require_positive
from vidpara.metrics.proposals import average_recall
from vidpara.models.base import VidparaModule, inference
from vidpara.models.layers import Standardize, at_least_float32
from vidpara.models.optimization import step_decay
from vidpara.models.results import segment_pairs
from vidpara.records import Segment
from vidpara.runtime import pad_rows
from vidpara.spans import as_array, soft_nms
from vidpara.video.source import Video, VideoLike

POINTS_PER_SAMPLE = 3
GROUPS = 4
REGRESSION_WEIGHT = 10.0


class _Sparse(NamedTuple):
    """A matrix in compressed sparse row form."""

    columns: Tensor
    offsets: Tensor
    values: Tensor

    def __call__(self, dense: Tensor) -> Tensor:
        return F.embedding_bag(self.columns, dense, self.offsets, mode="sum", per_sample_weights=self.values)


@lru_cache(maxsize=8)
@torch.inference_mode(False)
def sampling_matrices(steps: int, samples: int, device: torch.device, dtype: torch.dtype) -> tuple[_Sparse, _Sparse]:
    """Return the ``(steps², steps * samples)`` sampling weights and their transpose. Invalid cells' rows are empty."""
    first, last = torch.triu_indices(steps, steps)
    length, count = (last - first + 2).double(), samples * POINTS_PER_SAMPLE
    # Divide last, so that a point that lies on a step lands on it exactly.
    points = (first - length / 2)[:, None] + (2 * length - 1)[:, None] * torch.arange(count) / (count - 1)
    points = torch.where((points > -1) & (points < 0), 0, points)
    neighbours = points.floor()[..., None] + torch.arange(2)
    weights = (1 - (points[..., None] - neighbours).abs()) / POINTS_PER_SAMPLE
    used = (neighbours >= 0) & (neighbours < steps) & (weights > 0)
    rows = (first * steps + last)[:, None, None].expand_as(used)
    columns = neighbours.long() * samples + (torch.arange(count) // POINTS_PER_SAMPLE)[:, None]
    shape = steps * steps, steps * samples
    matrix = torch.sparse_coo_tensor(
        torch.stack([rows[used], columns[used]]), weights[used], shape, check_invariants=True
    )

    def by_rows(matrix: Tensor) -> _Sparse:
        matrix = matrix.coalesce()
        offsets = torch.searchsorted(matrix.indices()[0], torch.arange(len(matrix)))
        return _Sparse(matrix.indices()[1].to(device), offsets.to(device), matrix.values().to(device, dtype))

    return by_rows(matrix), by_rows(matrix.t())


class _Sample(torch.autograd.Function):
    """Multiplies each video by the sampling matrix. Its gradient is the same operation with the transpose."""

    @staticmethod
    def forward(ctx: Any, mapped: Tensor, matrix: _Sparse, transpose: _Sparse) -> Tensor:
        ctx.transpose = transpose
        return torch.stack([matrix(video) for video in mapped.contiguous()])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return torch.stack([ctx.transpose(video) for video in gradient.contiguous()]), None, None


class BoundaryMatching(nn.Module):
    """Describes every span of a sequence by `samples` points in and around it.

    The paper samples the points, and then applies a Conv3d. No nonlinearity separates the two, so their sums can
    swap: first one linear map of each time step, then one constant sparse matrix. At the paper's size that is
    1.3 GFLOP in place of 100.
    """

    def __init__(self, in_width: int, out_width: int, samples: int) -> None:
        super().__init__()
        bound = 1 / math.sqrt(in_width * samples)  # The Conv3d's default initialisation.
        self.weight = nn.Parameter(torch.empty(samples, out_width, in_width).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(out_width).uniform_(-bound, bound))

    def forward(self, x: Tensor) -> Tensor:
        """Map ``(batch, in_width, steps)`` to ``(batch, out_width, first, last)``. Invalid cells hold the bias."""
        steps = x.shape[2]
        mapped = rearrange(einsum(x, self.weight, "b c t, n o c -> b t n o"), "b t n o -> b (t n) o").to(
            self.bias.dtype
        )
        cells = _Sample.apply(mapped, *sampling_matrices(steps, len(self.weight), x.device, mapped.dtype))
        return rearrange(cells + self.bias, "b (first last) o -> b o first last", first=steps)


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
    """Scores each time step as a start and as an end, and each span as an event."""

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


def bmn_targets(events: Tensor, mask: Tensor, steps: int) -> Maps:
    """Build the targets of ``(batch, events, 2)`` spans, given as fractions of their videos, and their `mask`."""
    starts, ends = (events.clamp(0, 1) * steps)[..., None].unbind(2)  # Each (batch, events, 1), in steps.
    index = torch.arange(steps, device=events.device)
    # Over half of a step lies in the three steps around a boundary when their centres are under 1.5 apart.
    start, end = ((((index - edge).abs() < 1.5) & mask[..., None]).any(1).float() for edge in (starts, ends))
    first, last, starts, ends = index[:, None], index + 1, starts[..., None], ends[..., None]
    shared = (torch.minimum(last, ends) - torch.maximum(first, starts)).clamp(min=0)
    overlaps = shared / (torch.maximum(last, ends) - torch.minimum(first, starts)).clamp(min=1e-6)
    overlap = (overlaps * mask[..., None, None]).amax(1)
    return Maps(start, end, overlap, (overlap > 0.9).float())


def bmn_losses(predicted: Maps, true: Maps) -> dict[str, Tensor]:
    """Return the three weighted losses, pooled over the batch. A term with no examples is zero."""
    valid = torch.ones_like(true.hit).triu()
    high, middle, low = ((true.overlap > a) & (true.overlap <= b) for a, b in [(0.7, 2), (0.3, 0.7), (0, 0.3)])
    draws = torch.rand_like(true.overlap)
    kept = high | (middle & (draws * middle.sum() < high.sum())) | (low & (draws * low.sum() < high.sum()))
    return {
        "boundary": _balanced(predicted.start, true.start, 1) + _balanced(predicted.end, true.end, 1),
        "classification": _balanced(predicted.hit, true.hit, valid),
        "regression": REGRESSION_WEIGHT * 0.5 * _mean((predicted.overlap - true.overlap).square(), kept),
    }


def _balanced(probability: Tensor, positive: Tensor, valid: Tensor | int) -> Tensor:
    """Class-balanced cross-entropy: the positives and the negatives each get half of the weight."""
    hits, misses = torch.log(probability + 1e-6), torch.log(1 - probability + 1e-6)
    return -0.5 * (_mean(hits, positive * valid) + _mean(misses, (1 - positive) * valid))


def _mean(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum() / mask.sum().clamp(min=1)


class ProposalNet(VidparaModule):
    """Proposes the segments of a video that may hold an event, with a Boundary-Matching Network.

    The defaults are the paper's. ``for_data(data)`` builds a smaller model that trains on a CPU.

    Args:
        features: The `FeatureSpec` of the input features, as a dict. `for_data` sets it.
        steps: T, the number of time steps to which every video is rescaled.
        width: The number of channels of the temporal convolutions. It must be a multiple of 4.
        samples: N, the number of points at which the boundary-matching layer samples a span.
        proposals: How many segments Soft-NMS keeps.
        feature_dropout: The dropout probability on the input features, which helps on small data sets.
        learning_rate: Adam's initial learning rate.
        weight_decay: Adam's L2 penalty.
        decay_after: The number of epochs after which the learning rate is divided by ten.

    Examples:
        >>> import numpy as np
        >>> untrained = ProposalNet({"width": 8}, steps=8, width=16, proposals=3)
        >>> [0 <= start < end <= 8 for start, end, score in untrained.propose(np.eye(8))]
        [True, True, True]
    """

    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "paper": {},
        "small": {"steps": 32, "width": 64, "samples": 16, "proposals": 20, "feature_dropout": 0.3},
    }
    monitor = "val/auc"
    default_epochs = 9
    one_example_a_video = needs_events = True

    def __init__(
        self,
        features: dict[str, Any],
        *,
        steps: int = 100,
        width: int = 256,
        samples: int = 32,
        proposals: int = 100,
        feature_dropout: float = 0.0,
        learning_rate: float = 1e-3,
        weight_decay: float = 1e-4,
        decay_after: int = 7,
    ) -> None:
        super().__init__()
        self.save_hyperparameters(logger=False)
        require_positive(steps=steps, width=width, samples=samples, proposals=proposals)
        if width % GROUPS:
            raise SettingError(f"width cannot be {width}. Give a multiple of {GROUPS}.")
        self.standardize, self.feature_dropout = Standardize(features["width"]), nn.Dropout(feature_dropout)
        self.network = BMN(features["width"], width, samples)

    @known_options
    def propose(self, video: VideoLike) -> list[Segment]:
        """Propose segments of a video.

        Args:
            video: A video file, a feature file or a ``(rows, width)`` array.

        Returns:
            Segments with times in seconds and a confidence, from the most confident down.
        """
        return self._propose([self.open(video)])[0]

    def forward(self, features: Tensor, videos: Sequence[Video]) -> Maps:
        """Rescale each video to T steps, and run the network.

        Args:
            features: ``(batch, rows, width)`` padded features.
            videos: The same videos, which give each row's time.

        Returns:
            The boundary probabilities and the confidence maps.
        """
        fractions = (np.arange(self.hparams.steps)[:, None] + [0, 0.5, 1]) / self.hparams.steps
        placed = [video.features for video in videos]
        positions = np.stack([np.interp(fractions * f.duration, f.times, np.arange(len(f.times))) for f in placed])
        rescaled = interpolate(self.standardize(features), torch.from_numpy(positions).float().to(self.device))
        return self.network(self.feature_dropout(rescaled))

    def training_step(self, batch: Batch, batch_idx: int = 0) -> Tensor:
        """Return the sum of BMN's three losses on `batch`."""
        losses = self._bmn_losses(batch)
        return self.log_losses(batch, torch.stack(list(losses.values())).sum(), **losses)

    def validation_loss(self, batch: Batch) -> Tensor:
        """Return the training loss on `batch`, with the same random choice of regression cells every time."""
        with torch.random.fork_rng([] if self.device.type == "cpu" else [self.device], device_type=self.device.type):
            torch.manual_seed(0)
            return torch.stack(list(self._bmn_losses(batch).values())).sum()

    def predict_step(self, batch: Batch, batch_idx: int = 0) -> list[list[Segment]]:
        """Return the proposals for each video of `batch`."""
        return self._propose(batch.videos)

    def scores(self, results: dict[str, Any], final: bool) -> dict[str, float]:
        """Return the average recall of `results`, and its AUC. The test split (`final`) gets the same scores."""
        return average_recall(segment_pairs(results))

    def configure_optimizers(self) -> Any:
        """Return Adam, with one step down in the learning rate."""
        schedule = step_decay(0.1, self.hparams.decay_after, float("inf"), self.steps_per_epoch)
        return self.adam(self.hparams.learning_rate, schedule, weight_decay=self.hparams.weight_decay)

    def _bmn_losses(self, batch: Batch) -> dict[str, Tensor]:
        pairs = zip(batch.examples, batch.videos, strict=True)
        # One padding row each, so that a batch without events still has a shape.
        spans = [np.pad(as_array(e.spans) / video.duration, [(0, 1), (0, 0)]) for e, video in pairs]
        events = pad_rows([torch.from_numpy(rows).float() for rows in spans])[0].to(self.device)
        targets = bmn_targets(events, events[..., 1] > events[..., 0], self.hparams.steps)
        return bmn_losses(self(batch.features, batch.videos), targets)

    @inference
    def _propose(self, videos: Sequence[Video]) -> list[list[Segment]]:
        first, last = np.triu_indices(self.hparams.steps)
        spans = np.stack([first, last + 1], 1) / self.hparams.steps
        confidences = self(self.stack(videos), videos).confidence().cpu().numpy()
        kept = (soft_nms(spans, confidence[first, last], self.hparams.proposals) for confidence in confidences)
        return [
            [Segment(start * video.duration, end * video.duration, score) for start, end, score in segments]
            for video, segments in zip(videos, kept, strict=True)
        ]
