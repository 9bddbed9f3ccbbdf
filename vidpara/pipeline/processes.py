"""The processes that run one ``Pipeline.fit`` together."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self, TypeVar

import lightning as L
import torch

from vidpara.models.run_folder import trainer_settings
from vidpara.progress import track

T = TypeVar("T")
R = TypeVar("R")


class ProcessGroup(NamedTuple):
    """The processes that are running this same script: one, or those that torchrun or SLURM started."""

    rank: int = 0
    size: int = 1

    @classmethod
    def join(cls, options: Mapping[str, Any]) -> Self:
        """Connect to the other processes, if a launcher started any. `options` are Trainer arguments."""
        trainer = probe_trainer(options)
        cluster = getattr(trainer.strategy, "cluster_environment", None)
        if cluster is None or not cluster.creates_processes_externally:
            return cls()
        trainer.strategy.setup_environment()
        return cls(trainer.global_rank, trainer.world_size)

    @classmethod
    def current(cls) -> Self:
        """Return the group that this process has already joined, or else this process alone."""
        joined = torch.distributed.is_available() and torch.distributed.is_initialized()
        return cls(torch.distributed.get_rank(), torch.distributed.get_world_size()) if joined else cls()

    def broadcast(self, value: T) -> T:
        """Return the first rank's `value` on every rank."""
        values = [value]
        if self.size > 1:
            torch.distributed.broadcast_object_list(values)
        return values[0]

    def map(self, function: Callable[[T], R], items: Sequence[T], description: str) -> list[R]:
        """Divide `items` among the ranks, and return all the results of `function`, in order, on every rank."""
        own = [function(item) for item in track(items[self.rank :: self.size], description)]
        shares = [own] * self.size
        if self.size > 1:
            torch.distributed.all_gather_object(shares, own)
        return [shares[index % self.size][index // self.size] for index in range(len(items))]

    def wait(self) -> None:
        """Wait until every rank has got here."""
        if self.size > 1:
            torch.distributed.barrier()


def probe_trainer(options: Mapping[str, Any]) -> L.Trainer:
    """Build a Trainer only to ask it how many processes these options mean."""
    hardware = {name: options[name] for name in ("accelerator", "devices", "num_nodes", "plugins") if name in options}
    with trainer_settings():
        return L.Trainer(**hardware, logger=False)
