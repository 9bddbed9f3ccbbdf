"""Learning-rate schedules, and a running average of the weights."""

import math
from collections.abc import Callable
from typing import Any

import lightning as L
import torch
from torch import Tensor

from vidpara.errors import require_choice

SCHEDULES = ("inverse_sqrt", "cosine", "linear", "constant")


def warmup_then(schedule: str, warmup: float, total: float) -> Callable[[int], float]:
    """Rise linearly for `warmup` steps, then follow `schedule`.

    ``"inverse_sqrt"`` decays as in Vaswani et al. (2017). ``"cosine"`` and ``"linear"`` reach zero at
    `total` steps, and warm up for at most a tenth of them, so that a short run is not all warm-up.
    """
    require_choice("schedule", schedule, SCHEDULES)
    warmup = max(min(warmup, total / 10) if schedule in ("cosine", "linear") else warmup, 1)

    def factor(done: int) -> float:
        step = done + 1
        if step <= warmup or schedule == "constant":
            return min(step / warmup, 1.0)
        if schedule == "inverse_sqrt":
            return math.sqrt(warmup / step)
        progress = min((step - warmup) / max(total + 1 - warmup, 1), 1.0)
        return 1 - progress if schedule == "linear" else (1 + math.cos(math.pi * progress)) / 2

    return factor


def step_decay(factor: float, first: float, every: float, steps_per_epoch: float) -> Callable[[int], float]:
    """Multiply by `factor` from epoch `first`, and again after `every` further epochs."""
    return lambda done: factor ** (1 + (epoch - first) // every) if (epoch := done // steps_per_epoch) >= first else 1.0


class AveragedWeights(L.Callback):
    """Keeps an exponential moving average of the weights, and swaps it in for validation.

    The module keeps the average until the next training batch. So, unlike with Lightning's
    ``WeightAveraging``, a model that is saved after an epoch is the one that was scored.

    Args:
        decay: The upper limit of the decay, which starts low so that the average forgets the initial weights.
    """

    def __init__(self, decay: float) -> None:
        self.decay = decay
        self.other: list[Tensor] = []  # The weights that are swapped out: the average, or else the trained ones.
        self.averaged = False

    @torch.no_grad()
    def on_train_batch_start(self, trainer: L.Trainer, module: L.LightningModule, *_: Any) -> None:
        self.other = [weight.to(module.device) for weight in self.other] or [p.clone() for p in module.parameters()]
        self._swap(module, averaged=False)

    @torch.no_grad()
    def on_train_batch_end(self, trainer: L.Trainer, module: L.LightningModule, *_: Any) -> None:
        decay = min(self.decay, (1 + trainer.global_step) / (10 + trainer.global_step))
        torch.optim.swa_utils.get_ema_multi_avg_fn(decay)(self.other, list(module.parameters()), None)

    def on_validation_start(self, trainer: L.Trainer, module: L.LightningModule) -> None:
        self._swap(module, averaged=True)

    def on_train_epoch_end(self, trainer: L.Trainer, module: L.LightningModule) -> None:
        self._swap(module, averaged=True)

    def state_dict(self) -> dict[str, Any]:
        return {"other": self.other, "averaged": self.averaged}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.other, self.averaged = state["other"], state["averaged"]

    @torch.no_grad()
    def _swap(self, module: L.LightningModule, averaged: bool) -> None:
        if self.other and averaged != self.averaged:
            for parameter, other in zip(module.parameters(), self.other, strict=True):
                previous = parameter.clone()
                parameter.copy_(other)
                other.copy_(previous)
            self.averaged = averaged
