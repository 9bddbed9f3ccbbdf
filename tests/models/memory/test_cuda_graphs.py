"""CUDA graphs against eager execution. Each test runs on a GPU if there is one, and on a CPU with emulated graphs."""

import copy

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tests.models.memory.test_decoder import decoder_and_inputs
from vidpara import VidparaWarning
from vidpara.models.memory import cuda_graphs
from vidpara.models.memory.cuda_graphs import GraphedDecoder
from vidpara.models.memory.decoder import DecoderRun
from vidpara.models.search import decode

pytestmark = pytest.mark.filterwarnings("error::vidpara.VidparaWarning")


class EmulatedRecorder:
    """Like a CUDA graph, a replay overwrites the buffers that the previous one returned."""

    def __init__(self, device):
        pass

    def warm_up(self, work):
        work()

    def record(self, work):
        buffers = [None if output is None else output.clone() for output in work()]

        def replay():
            for buffer, output in zip(buffers, work(), strict=True):
                if buffer is not None:
                    buffer.copy_(output)
            return buffers

        return replay


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    if request.param == "cpu":
        monkeypatch.setattr(cuda_graphs, "Recorder", EmulatedRecorder)
        monkeypatch.setattr("vidpara.models.memory.cuda_graphs.BUCKET", 4)
    elif not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return request.param


@pytest.fixture
def decoders(device):
    """An eager decoder, and a graphed copy of it."""
    eager = decoder_and_inputs()[0].to(device)
    return eager, GraphedDecoder(copy.deepcopy(eager))


def batch(device, size=3, words=3):
    lengths = torch.randint(1, 8, (size, 1))
    inputs = torch.randint(11, (size, words)), torch.randn(size, 7, 12).double(), torch.arange(7) < lengths
    return [x.to(device).requires_grad_(x.is_floating_point()) for x in inputs]


def assert_same_training(eager, graphed, batches, one_backward=False):
    """Compare the outputs, and the gradients accumulated over all the batches."""
    results = []
    for decoder, forward in [(eager, eager), (graphed.decoder, graphed.hidden)]:
        decoder.zero_grad()
        copies, outputs = copy.deepcopy(batches), []
        for inputs in copies:
            outputs.append(forward(*inputs))
            if not one_backward:
                outputs[-1].sin().sum().backward()
        if one_backward:
            sum(output.sin().sum() for output in outputs).backward()
        results.append([outputs, [inputs[1].grad for inputs in copies], [x.grad for x in decoder.parameters()]])
    torch.testing.assert_close(*results)


@torch.no_grad()
def assert_same_decoding(eager, graphed, inputs, block_ngrams=0):
    _, clips, mask = inputs
    expected = decode(DecoderRun(eager, clips, mask, 4), mask, 4, None, block_ngrams, drop_finished=False)
    torch.testing.assert_close(graphed.decode(clips, mask, 4, None, block_ngrams), expected)


def test_gradients_accumulate_across_batches_of_the_same_and_other_shapes(decoders, device):
    assert_same_training(*decoders, [batch(device, size) for size in (3, 3, 2, 3)])
    assert len(decoders[1].training_graphs.graphs) == 2


def test_two_forward_passes_may_share_one_backward_pass(decoders, device):
    assert_same_training(*decoders, [batch(device), batch(device), batch(device, 2)], one_backward=True)


def test_a_second_backward_pass_is_refused(decoders, device):
    loss = decoders[1].hidden(*batch(device)).sum()
    loss.backward(retain_graph=True)
    with pytest.raises(RuntimeError, match="only once"):
        loss.backward()


def test_every_shape_up_to_the_limit_gets_a_graph(decoders, device, monkeypatch):
    monkeypatch.setattr(cuda_graphs, "MAX_GRAPHS", 10)
    for size in [*range(1, 12), 1]:
        assert_same_decoding(*decoders, batch(device, size), block_ngrams=2)
    assert len(decoders[1].decoding_graphs.graphs) == 10


def test_graphs_follow_weights_that_change_move_or_freeze(decoders, device):
    eager, graphed = decoders

    def update(decoder):
        decoder.norm.bias.data += 1

    def move(decoder):
        decoder.cpu()
        decoder.layers[1].self_out.weight.data = 2 * decoder.layers[1].self_out.weight.data
        decoder.to(device)

    for change in (update, update, move, lambda decoder: decoder.layers[0].requires_grad_(False)):
        change(eager), change(graphed.decoder)
        assert_same_training(eager, graphed, [batch(device)])
        assert_same_decoding(eager, graphed, batch(device))
    assert len(graphed.training_graphs.graphs) == len(graphed.decoding_graphs.graphs) == 1


def test_a_graph_recorded_in_inference_mode_replays_outside_it(decoders, device):
    with torch.inference_mode():
        assert_same_decoding(*decoders, batch(device))
    assert_same_decoding(*decoders, batch(device))
    assert_same_training(*decoders, [batch(device)])


def test_each_replay_draws_new_samples_and_dropout(decoders, device):
    graphed, (tokens, clips, mask) = decoders[1], batch(device, 8)
    graphed.decoder.dropout.p = 0.5
    assert not graphed.hidden(tokens, clips, mask).detach().equal(graphed.hidden(tokens, clips, mask))
    graphed.decoder.eval()
    samples = [graphed.decode(clips, mask, 4, torch.full((8,), 9.0, device=device), 0).tokens for _ in range(2)]
    assert not torch.equal(*samples)


def test_hooks_and_the_off_switch_mean_eager_execution(decoders, device, monkeypatch):
    graphed = decoders[1]
    with graphed.decoder.norm.register_forward_hook(lambda *_: None):
        assert_same_training(*decoders, [batch(device)])
    monkeypatch.setenv("VIDPARA_SPEEDUPS", "0")
    assert_same_decoding(*decoders, batch(device))
    assert graphed.training_graphs.graphs == graphed.decoding_graphs.graphs == {}


def test_a_failed_recording_warns_once_and_runs_eagerly(monkeypatch):
    def refuse(device):
        raise RuntimeError("no driver")

    monkeypatch.setattr(cuda_graphs, "Recorder", refuse)
    eager = decoder_and_inputs()[0]
    with pytest.warns(VidparaWarning, match=r"CUDA graphs cannot be used here \(no driver\)") as warnings:
        assert_same_training(eager, GraphedDecoder(copy.deepcopy(eager)), [batch("cpu"), batch("cpu")])
    assert len(warnings) == 1


class Synchronisations(TorchDispatchMode):
    """Records the operations that would make the host wait for a device."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        if {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operation.tags):
            masks = [index for index in arguments[1] if index is not None] if "index." in str(operation) else None
            if masks is None or any(index.dtype == torch.bool for index in masks):
                self.seen.append(operation)
        return operation(*arguments, **options or {})


def test_the_word_loops_never_wait_for_the_device():
    decoder, tokens, clips, mask = decoder_and_inputs()
    with Synchronisations() as watch:
        decoder(tokens, clips, mask).sum().backward()
        with torch.no_grad():
            decode(DecoderRun(decoder, clips, mask, 9), mask, 9, torch.ones(3), 2, drop_finished=False)
        assert watch.seen == []
        mask.any().item()
    assert len(watch.seen) == 1
