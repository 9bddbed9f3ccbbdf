"""Timing, peak memory, and this machine's limits."""

import os
import subprocess
import sys
import time
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


def seconds(work: Callable[[], object], device: torch.device) -> float:
    """Time `work`. On one CPU thread that is process time, which leaves out the turns of other programs."""

    def now() -> float:
        if device.type != "cpu":
            torch.accelerator.synchronize()
        return time.process_time() if device.type == "cpu" and torch.get_num_threads() == 1 else time.perf_counter()

    start = now()
    work()
    return now() - start


def run_command(*arguments: str | os.PathLike[str]) -> tuple[float, float]:
    """Run ``vidpara`` as a process of its own. Return its seconds, and its peak memory in GB."""
    start = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen([sys.executable, "-m", "vidpara", *arguments]).pid, 0)
    if status:
        sys.exit(f"vidpara {arguments[0]} failed.")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9


class PeakMemory(TorchDispatchMode):
    """Follows the bytes held by tensors made inside the block, on any device."""

    def __init__(self) -> None:
        super().__init__()
        self.live: dict[int, int] = {}
        self.held = self.peak = 0

    def __torch_dispatch__(self, operation: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        result = operation(*arguments, **options or {})
        given = {_key(tensor) for tensor in tree_leaves((arguments, options)) if isinstance(tensor, torch.Tensor)}
        for tensor in tree_leaves(result):
            if isinstance(tensor, torch.Tensor) and (key := _key(tensor)) not in given and key not in self.live:
                owner = tensor.untyped_storage() if tensor.layout == torch.strided else tensor
                self.live[key] = owner.nbytes() if owner is not tensor else tensor.numel() * tensor.element_size()
                self.held += self.live[key]
                weakref.finalize(owner, self._free, key)
        self.peak = max(self.peak, self.held)
        return result

    def _free(self, key: int) -> None:
        self.held -= self.live.pop(key)


def _key(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage()._cdata if tensor.layout == torch.strided else id(tensor)


def machine_rates(device: torch.device) -> tuple[float, float]:
    """Measure operations a second in a large float32 product, and bytes a second in reading a large tensor."""
    square, long = torch.randn(2048, 2048, device=device), torch.ones(2**26, device=device)
    products = [lambda: square @ square, lambda: torch.conv1d(square[None], square[..., None])]  # BLAS, and oneDNN.
    operations = 2 * 2048**3 / min(seconds(product, device) for product in products * 3)
    return operations, 4 * len(long) / min(seconds(long.sum, device) for _ in range(4))
