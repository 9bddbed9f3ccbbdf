"""How tensors run: the device and precision, this process's rank, the optional speedups, and padded batches.

Set the environment variable ``VIDPARA_SPEEDUPS=0`` to turn them all off. Results then differ only by rounding.
"""

import os
from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from vidpara.errors import SettingError, reason, require_choice

PRECISIONS = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


class Runtime(NamedTuple):
    """A device, and the floating-point type of the pretrained backbones on it.

    Attributes:
        device: Where tensors go.
        dtype: The backbones' precision.
        device_map: How transformers spreads a VLM or a chat model over several devices, such as ``"auto"``.
    """

    device: torch.device
    dtype: torch.dtype
    device_map: str | None = None

    @classmethod
    def choose(
        cls, device: str | torch.device = "auto", precision: str = "auto", device_map: str | None = None
    ) -> Self:
        """Check a choice of device and precision, and fill in what is left open.

        Args:
            device: A PyTorch device. ``"auto"`` takes the accelerator if there is one.
            precision: A name in `PRECISIONS`. ``"auto"`` takes bfloat16 where the hardware supports it natively.
            device_map: See the class.

        Returns:
            The runtime.
        """
        require_choice("precision", precision, ["auto", *PRECISIONS])
        if device == "auto":
            device = torch.accelerator.current_accelerator(check_available=True) or "cpu"
        try:
            chosen = torch.empty(0, device=device).device
        except (RuntimeError, AssertionError, ImportError) as error:
            raise SettingError(f"The device '{device}' cannot be used ({reason(error)}). Try 'cpu'.") from None
        if precision == "auto":
            precision = "bfloat16" if _has_bfloat16(chosen) else "float32"
        return cls(chosen, PRECISIONS[precision], device_map)

    @classmethod
    def of_this_rank(cls) -> Self:
        """Return the automatic choice, but on the GPU that belongs to this process of a distributed job."""
        rank = os.environ.get("LOCAL_RANK") or os.environ.get("SLURM_LOCALID")
        gpus = torch.cuda.device_count()
        return cls.choose(f"cuda:{int(rank) % gpus}" if rank and gpus else "auto")


def rank_and_world_size() -> tuple[int, int]:
    """Return this process's global rank and the number of processes: ``(0, 1)`` outside a distributed job.

    It works before the process group exists, from the variables that torchrun, ``srun`` and Lightning set.
    """
    if _in_process_group():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    for rank, size in [("RANK", "WORLD_SIZE"), ("SLURM_PROCID", "SLURM_NTASKS"), ("LOCAL_RANK", "WORLD_SIZE")]:
        if rank in os.environ and size in os.environ:
            return int(os.environ[rank]), int(os.environ[size])
    return 0, 1


def is_main_process() -> bool:
    """Return whether this process writes files: the first rank of a process group, or any process outside one."""
    return not _in_process_group() or torch.distributed.get_rank() == 0


def _in_process_group() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16", False)


def speedups_enabled() -> bool:
    """Return whether the speedups are on. Each one asks this before it touches a private API."""
    return os.environ.get("VIDPARA_SPEEDUPS", "1").strip().lower() not in {"0", "false", "no", "off"}


def pad_rows(rows: Sequence[Tensor], fill: float = 0) -> tuple[Tensor, Tensor]:
    """Stack ``(rows, ...)`` tensors as ``(batch, rows, ...)``, with a mask that is true at real rows."""
    padded = pad_sequence(list(rows), batch_first=True, padding_value=fill)
    lengths = torch.tensor([len(tensor) for tensor in rows])
    return padded, (torch.arange(padded.shape[1]) < lengths[:, None]).to(padded.device)
