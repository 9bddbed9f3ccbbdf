"""VPCSum's first stage: BMN (Lin et al. 2019)."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from vidpara.data import Batch
from vidpara.errors import SettingError, known_options, require_positive
from vidpara.metrics.proposals import average_recall
from vidpara.models.base import VidparaModule, inference
from vidpara.models.layers import Standardize
from vidpara.models.optimization import step_decay
from vidpara.models.results import segment_pairs
from vidpara.models.vpcsum.proposal_net.network import BMN, GROUPS, Maps, bmn_losses, bmn_targets, interpolate
from vidpara.records import Segment
from vidpara.runtime import pad_rows
from vidpara.spans import as_array, soft_nms
from vidpara.video.source import Video, VideoLike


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
