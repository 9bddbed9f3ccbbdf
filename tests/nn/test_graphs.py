"""The GPU path, as far as a CPU can check it. With a GPU, the last test runs it for real."""

import copy
from functools import partial

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.utils._python_dispatch import TorchDispatchMode

from tests.nn.test_memory import decoder_and_inputs
from tests.toys import world
from tests.toys.modules import CASES
from vidpara import VidparaWarning
from vidpara.models import memory_captioner
from vidpara.nn import graphs, reuse
from vidpara.nn.memory_decoder import DecoderRun
from vidpara.nn.search import decode


@torch.no_grad()
def test_the_step_compiles_once_without_graph_breaks():
    decoder, tokens, clips, mask = decoder_and_inputs()
    counter = CompileCounterWithBackend("aot_eager")
    step = torch.compile(DecoderRun.step, backend=counter, fullgraph=True, dynamic=False)
    expected = decoder.logits(decoder(tokens, clips, mask))
    for _ in range(2):  # A new batch needs no new graph either.
        run = DecoderRun(decoder, clips, mask, tokens.shape[1], static=True)
        torch.testing.assert_close(torch.stack([step(run, word.clone())[0] for word in tokens.T], 1), expected)
    assert counter.frame_count == 1


class Synchronisations(TorchDispatchMode):
    """Notes the operations that would make the host wait for a device."""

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
            decode(DecoderRun(decoder, clips, mask, 9, static=True), mask, 9, torch.ones(3), 2, drop_finished=False)
        assert watch.seen == []
        mask.any().item()
    assert len(watch.seen) == 1


def test_packed_weights_give_the_same_outputs_and_gradients(monkeypatch):
    decoder, tokens, clips, mask = decoder_and_inputs()
    decoder, clips, results = decoder.float(), clips.float(), []
    for smallest in (1, 10**9):
        monkeypatch.setattr(reuse, "PACK_FROM", smallest)
        hidden = decoder(tokens, clips, mask)
        results.append([hidden, *torch.autograd.grad(hidden[..., 0].sum(), list(decoder.parameters()))])
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-3)


def assert_same_as_eager(toy, device):
    data = world.data(toy)
    eager = CASES["memory"].build(toy, data, dropout=0.0, feature_dropout=0.0).to(device)
    graphed = copy.deepcopy(eager)
    graphed.hparams["cuda_graphs"] = True
    batch, outcomes = next(iter(data.train_dataloader())).to(device), []
    for model in (eager, graphed):
        model.log_losses = lambda batch, loss, **parts: loss
        model.training_step(batch).backward()
        outcomes.append(([parameter.grad for parameter in model.decoder.parameters()], model.generate(batch.videos)))
    torch.testing.assert_close(outcomes[0][0], outcomes[1][0], atol=1e-4, rtol=1e-3)
    assert outcomes[0][1] == outcomes[1][1]
    return graphed._graphed


def test_padding_to_static_shapes_changes_nothing(toy, monkeypatch):
    monkeypatch.setattr(memory_captioner, "GRAPH_DEVICES", {"cpu"})
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="eager"))
    monkeypatch.setattr(graphs, "capture", lambda function, inputs: function)
    monkeypatch.setattr(graphs, "capture_training", lambda decoder, inputs: decoder)
    assert len(assert_same_as_eager(toy, "cpu")._graphs) == 2


def test_a_failed_capture_falls_back_to_eager(toy, monkeypatch):
    monkeypatch.setattr(memory_captioner, "GRAPH_DEVICES", {"cpu"})
    with pytest.warns(VidparaWarning, match="CUDA graphs cannot be used"):
        assert assert_same_as_eager(toy, "cpu").failed


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_graphs_equal_eager(toy):
    assert not assert_same_as_eager(toy, "cuda").failed
