"""Time each fast path beside a plain baseline with the same weights, after checking that they agree."""

import argparse
import json
import os
import sys
import tempfile
from collections.abc import Callable
from contextlib import nullcontext
from itertools import product
from pathlib import Path

import numpy as np
import torch
import workloads
from common import hardware, print_table
from measuring import PeakMemory, machine_rates, seconds
from workloads import Pair

from vidpara import VideoTextDataModule
from vidpara.runtime import Runtime


def traced(work: Callable[[], object], pair: Pair, device: torch.device) -> tuple[object, float]:
    """Run once without dropout. Return the result and the peak megabytes of tensors, gradients included."""
    for module in pair.modules:
        module.eval()
    memory = PeakMemory()
    with memory if device.type == "cpu" else nullcontext():  # It cannot see inside a CUDA graph.
        result = work()
    for module in pair.modules:
        module.train()
    return result, memory.peak / 1e6


def compare(names: list[str], device: torch.device, repeats: int) -> tuple[dict[str, float], list[list[str]]]:
    operation_rate, byte_rate = machine_rates(device)
    print(f"{hardware()}: {operation_rate / 1e9:.0f} GFLOP/s, {byte_rate / 1e9:.0f} GB/s", file=sys.stderr)
    ratios, rows = {}, []
    for name in names:
        torch.manual_seed(0)
        pair = workloads.PAIRS[name](device)
        (ours, our_peak), (theirs, their_peak) = traced(pair.fast, pair, device), traced(pair.plain, pair, device)
        torch.testing.assert_close(ours, theirs, rtol=1e-2, atol=1e-4, msg=lambda text, name=name: f"{name}: {text}")
        if device.type != "cpu":  # Record any graphs, and let the libraries choose their kernels.
            pair.fast(), pair.plain()
        times = [(seconds(pair.fast, device), seconds(pair.plain, device)) for _ in range(repeats)]
        fast, plain = map(min, zip(*times, strict=True))
        limit = max(pair.operations / operation_rate, pair.bytes / byte_rate)
        ratios[name] = plain / fast
        memory = f"{our_peak:,.0f} / {their_peak:,.0f}" if name != "soft_nms" and device.type == "cpu" else ""
        rows.append([name, f"{plain / fast:.1f}×", f"{fast:.3g} / {plain:.3g}", memory, f"{fast / limit:.1f}×"])
        print(*rows[-1], file=sys.stderr)
    return ratios, rows


def best(pair: Pair, device: torch.device) -> float:
    return min(seconds(pair.fast, device) for _ in range(3))


def bfloat16(device: torch.device, ratios: dict[str, float]) -> None:
    """Time bfloat16 autocast against our own float32, in turns, and so against the float32 baseline of `ratios`."""
    native, rows = Runtime.choose(device).dtype == torch.bfloat16, []
    for name in ("memory_train", "memory_decode", "bmn", "proposal_captions") if native else ("memory_decode",):
        if name in ratios:
            full = workloads.PAIRS[name](device).fast
            half = torch.autocast(device.type, torch.bfloat16)(full)
            full_time, half_time = np.min([(seconds(full, device), seconds(half, device)) for _ in range(3)], axis=0)
            rows.append([name, f"{full_time / half_time:.2f}×", f"{ratios[name] * full_time / half_time:.1f}×"])
    print_table(["bfloat16" if native else "bfloat16, emulated", "Over our float32", "Over the baseline"], rows)


def cuda_graphs(device: torch.device) -> None:
    """Time the memory captioner with CUDA graphs against the same code run eagerly."""
    rows = []
    for name, dtype in product(("memory_train", "memory_decode", "memory_rl"), (torch.float32, torch.bfloat16)):
        eager, graphed = (workloads.PAIRS[name](device, cuda_graphs=graphs) for graphs in (False, True))
        with torch.autocast("cuda", torch.bfloat16, enabled=dtype == torch.bfloat16, cache_enabled=False):
            eager_time, first_call, graphed_time = (
                best(eager, device),
                seconds(graphed.fast, device),
                best(graphed, device),
            )
        times = f"{graphed_time:.3g} / {eager_time:.3g}", f"{first_call:.2g}"
        rows.append([name, str(dtype).removeprefix("torch."), f"{eager_time / graphed_time:.1f}×", *times])
    print_table(["", "Precision", "CUDA graphs over eager", "Seconds: graphs / eager", "Seconds to record"], rows)


def keyframes(device: torch.device) -> None:
    times = {kept: best(workloads.memory_decode(device, kept=kept), device) for kept in (1.0, 0.75, 0.5, 0.25)}
    print_table(
        ["δ", *map(str, times)], [["Decoding speed", *(f"{times[1.0] / time:.2f}×" for time in times.values())]]
    )


def growth(device: torch.device, names: list[str]) -> None:
    rows = []
    sizes = {"clips": 1500, "words": 600, "proposals": 1000}
    for name, *grown in [
        ("memory_train", "clips", "words"),
        ("memory_decode", "clips", "words"),
        ("proposal_captions", "proposals"),
    ]:
        if name not in names:
            continue
        usual = workloads.PAIRS[name](device)
        memory, time = traced(usual.fast, usual, device)[1], best(usual, device)
        for size in grown:
            pair = workloads.PAIRS[name](device, **{size: sizes[size]})
            peak = traced(pair.fast, pair, device)[1]
            rows.append(
                [name, size, f"{seconds(pair.fast, device) / time:.1f}×", f"{peak / memory:.1f}×" if memory else ""]
            )
    print_table(["", "Ten times the", "Time", "Peak memory"], rows)


def loading(device: torch.device) -> None:
    """Time the loader alone, on 200 generated videos of 4,096-wide features that the system has cached."""
    step_seconds = best(workloads.memory_train(device), device)
    with tempfile.TemporaryDirectory() as name:
        folder, random = Path(name), np.random.default_rng(0)
        os.environ["VIDPARA_CACHE"] = name
        (folder / "features").mkdir()
        for number in range(200):
            np.save(
                folder / f"features/{number}.npy", random.standard_normal((random.integers(10, 200), 4096), np.float32)
            )
        (folder / "text.json").write_text(json.dumps(dict.fromkeys(range(200), "A video.")))
        loader = VideoTextDataModule(
            folder / "text.json", 0, features=folder / "features", batch_size=10
        ).train_dataloader()
        each = seconds(lambda: sum(1 for _ in loader), torch.device("cpu")) / len(loader)
    print(f"One process loads a batch of 10 in {1000 * each:.0f} ms: {step_seconds / each:.0f}× as fast as training.")


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("--format", choices=["text", "json"], default="text")
    flags.add_argument("--only", nargs="*", choices=list(workloads.PAIRS), default=list(workloads.PAIRS))
    flags.add_argument("--device", default="auto")
    flags.add_argument("--repeats", type=int, default=2, help="runs of each; the fastest counts (%(default)s)")
    flags.add_argument("--extras", action="store_true", help="add bfloat16, keyframes, growth and the loader")
    options = flags.parse_args()
    device = Runtime.choose(options.device).device
    torch.backends.cudnn.allow_tf32 = False  # So that float32 means float32 in convolutions too.
    ratios, rows = compare(options.only, device, options.repeats)
    if options.format == "json":
        print(json.dumps(ratios, indent=1))
        return
    print_table(
        ["", "Ratio", "Seconds: ours / plain", "Peak MB: ours / plain", "Time relative to the hardware limit"], rows
    )
    if device.type == "cuda":
        cuda_graphs(device)
    if options.extras:
        bfloat16(device, ratios)
        growth(device, options.only)
        if "memory_decode" in ratios:
            keyframes(device)
        if "memory_train" in ratios:
            loading(device)


if __name__ == "__main__":
    main()
