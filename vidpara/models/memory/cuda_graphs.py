"""The memory decoder's word loops as CUDA graphs. Run eagerly, they leave a GPU waiting for kernel launches.

A graph reads and writes fixed addresses. So inputs are copied in, results are copied out, there is one graph for each
input shape, and all graphs are dropped when a weight moves.

``torch.cuda.make_graphed_callables`` is not used, because it returns the graph's own buffers as gradients. The next
replay overwrites them, which breaks gradient accumulation.
"""

import gc
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.func import functional_call

from vidpara.errors import reason, warn
from vidpara.models.memory.decoder import DecoderRun, MemoryDecoder
from vidpara.models.memory.fast_linear import has_hooks
from vidpara.models.search import Decoded, decode
from vidpara.runtime import speedups_enabled

MAX_GRAPHS = 32  # In one cache. Further shapes run eagerly.

Work = Callable[[], Sequence[Any]]
BUCKET = 16  # Clips and words are padded to a multiple of this, so that there are few distinct shapes.


class Recorder:
    """Records graphs that share one memory pool, so only one of them may be in use at a time."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.stream, self.pool = device, torch.cuda.Stream(device), torch.cuda.graph_pool_handle()

    def warm_up(self, work: Work) -> None:
        """Run `work` once, so that libraries set themselves up outside the graph. It uses up no random numbers."""
        torch.cuda.synchronize(self.device)
        with torch.random.fork_rng([self.device]), torch.cuda.stream(self.stream):
            work()
        torch.cuda.synchronize(self.device)

    def record(self, work: Work) -> Work:
        """Record `work`. Return a function that replays it and returns its output buffers."""
        graph = torch.cuda.CUDAGraph()
        # In the default mode, a call from a data loader's or NCCL's thread would abort the recording.
        recording = torch.cuda.graph(graph, pool=self.pool, stream=self.stream, capture_error_mode="thread_local")
        with _no_garbage_collection(), torch.cuda.device(self.device), recording:
            outputs = work()

        def replay() -> Sequence[Any]:
            graph.replay()
            return outputs

        return replay


class GraphCache:
    """Runs work on a module's weights through CUDA graphs, recording one for each new shape.

    Both methods return None when the caller should do the work eagerly: the speedups are off, the module has hooks,
    the cache is full, an earlier result still awaits its backward pass, or recording has failed (with a warning).
    """

    def __init__(self, module: nn.Module) -> None:
        self.module, self.failed = module, False
        self.graphs: dict[Hashable, Any] = {}
        self._weights: Hashable = None
        self._recorder: Recorder | None = None

    def forward(self, *inputs: Tensor) -> Tensor | None:
        """Return ``module(*inputs)``. Its backward pass is a graph too."""
        if not any(x.requires_grad for x in (*inputs, *self.module.parameters())):
            return None
        graph = self._graph("forward", inputs, lambda recorder: _TrainingGraph(recorder, self.module, inputs))
        return graph and _Replay.apply(graph, *inputs, *graph.parameters)

    def infer(self, key: Hashable, function: Callable[..., Sequence[Tensor]], *inputs: Tensor) -> list[Tensor] | None:
        """Return ``function(*inputs)``, without gradients. `key` names all else that the result depends on."""
        graph = self._graph(key, inputs, lambda recorder: _InferenceGraph(recorder, function, inputs))
        return graph and graph(inputs)

    def _graph(self, key: Hashable, inputs: Sequence[Tensor], record: Callable[[Recorder], Any]) -> Any:
        if self.failed or not speedups_enabled() or any(map(has_hooks, self.module.modules())):
            return None
        device = inputs[0].device
        weights = [(x.data_ptr(), x.dtype, x.requires_grad) for x in self.module.state_dict(keep_vars=True).values()]
        if tuple(weights) != self._weights:
            self.graphs, self._weights, self._recorder = {}, tuple(weights), None
        if any(graph.awaits_backward for graph in self.graphs.values()):
            return None
        autocast = torch.get_autocast_dtype(device.type), torch.is_autocast_enabled(device.type)
        key = key, autocast, self.module.training, *((x.shape, x.dtype, x.requires_grad) for x in inputs)
        if key not in self.graphs and len(self.graphs) < MAX_GRAPHS:
            try:
                self._recorder = self._recorder or Recorder(device)
                # Buffers made in inference mode could not be written later, and a cached cast would go stale.
                with torch.inference_mode(False), torch.autocast(device.type, *autocast, cache_enabled=False):
                    self.graphs[key] = record(self._recorder)
            except (RuntimeError, ValueError) as error:
                self.failed, self.graphs = True, {}
                warn(f"CUDA graphs cannot be used here ({reason(error)}). Continuing without them.")
        return self.graphs.get(key)


class _InferenceGraph:
    awaits_backward = False

    def __init__(self, recorder: Recorder, function: Callable[..., Sequence[Tensor]], inputs: Sequence[Tensor]) -> None:
        self.inputs = buffers = [x.detach().clone() for x in inputs]
        work = torch.no_grad()(lambda: function(*buffers))
        recorder.warm_up(work)
        self.replay = recorder.record(work)

    def __call__(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        _copy(self.inputs, inputs)
        return [output.clone() for output in self.replay()]


class _TrainingGraph:
    """A module's forward pass and backward pass, as two graphs."""

    def __init__(self, recorder: Recorder, module: nn.Module, inputs: Sequence[Tensor]) -> None:
        self.inputs = buffers = tuple(x.detach().clone().requires_grad_(x.requires_grad) for x in inputs)
        self.parameters = list(module.parameters())
        self.caller: Callable[[], Any] = lambda: None  # A weak reference to the autograd node of the latest call.
        # Aliases share the weights' memory but not their autograd nodes, which DDP ties to another stream.
        aliases = {name: x.detach().requires_grad_(x.requires_grad) for name, x in module.named_parameters()}
        leaves, latest = [*buffers, *aliases.values()], {}

        @torch.enable_grad()
        def forward() -> list[Tensor]:
            latest["output"] = functional_call(module, aliases, buffers)
            return [latest["output"].detach()]

        @torch.autocast(inputs[0].device.type, enabled=False)
        def backward(gradient: Tensor) -> list[Tensor | None]:
            wanted = [leaf for leaf in leaves if leaf.requires_grad]
            found = iter(torch.autograd.grad(latest.pop("output"), wanted, gradient, allow_unused=True))
            return [next(found) if leaf.requires_grad else None for leaf in leaves]

        recorder.warm_up(lambda: backward(torch.zeros_like(forward()[0])))
        self.forward = recorder.record(forward)
        self.gradient = gradient = torch.zeros_like(latest["output"])
        self.backward = recorder.record(lambda: backward(gradient))

    @property
    def awaits_backward(self) -> bool:
        return (caller := self.caller()) is not None and not caller.done


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, graph: _TrainingGraph, *tensors: Tensor) -> Tensor:
        ctx.graph, ctx.done, graph.caller = graph, False, weakref.ref(ctx)
        _copy(graph.inputs, tensors[: len(graph.inputs)])
        return graph.forward()[0].clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        if ctx.done:
            raise RuntimeError("A CUDA graph's backward pass can run only once. For retain_graph, turn the graphs off.")
        ctx.done = True
        ctx.graph.gradient.copy_(gradient)
        return None, *(None if found is None else found.clone() for found in ctx.graph.backward())


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """Destroying an old graph while a new one is being recorded would abort the recording."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@torch.no_grad()
def _copy(buffers: Sequence[Tensor], tensors: Sequence[Tensor]) -> None:
    for buffer, tensor in zip(buffers, tensors, strict=True):
        buffer.copy_(tensor)


class GraphedDecoder:
    """Runs a `MemoryDecoder`'s whole loop as one graph for each shape, and eagerly where a graph cannot be used."""

    def __init__(self, decoder: MemoryDecoder) -> None:
        self.decoder = decoder
        self.training_graphs, self.decoding_graphs = GraphCache(decoder), GraphCache(decoder)

    def hidden(self, tokens: Tensor, clips: Tensor, mask: Tensor) -> Tensor:
        """Return what the decoder's ``forward`` returns."""
        hidden = self.training_graphs.forward(F.pad(tokens, (0, -tokens.shape[1] % BUCKET)), *_padded(clips, mask))
        return self.decoder(tokens, clips, mask) if hidden is None else hidden[:, : tokens.shape[1]]

    def decode(
        self, clips: Tensor, mask: Tensor, steps: int, temperatures: Tensor | None, block_ngrams: int
    ) -> Decoded:
        """Return what `vidpara.models.search.decode` returns for these clips."""

        def loop(clips: Tensor, mask: Tensor, temperatures: Tensor | None = None) -> Decoded:
            run = DecoderRun(self.decoder, clips, mask, steps)
            return decode(run, mask, steps, temperatures, block_ngrams, drop_finished=False)

        inputs = *_padded(clips, mask), *([] if temperatures is None else [temperatures])
        tokens, attention = self.decoding_graphs.infer((steps, block_ngrams), loop, *inputs) or loop(*inputs)
        return Decoded(tokens, attention[..., : mask.shape[1]])


def _padded(clips: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    extra = -mask.shape[1] % BUCKET
    return F.pad(clips, (0, 0, 0, extra)), F.pad(mask, (0, extra))
