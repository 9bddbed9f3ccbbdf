"""The fast decoder still behaves as an ordinary PyTorch module."""

import copy

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune

from benchmarks.literal_memory import literal_hidden
from tests.models.memory.test_decoder import decoder_and_inputs
from vidpara.models.memory.decoder import DecoderRun
from vidpara.models.memory.fast_linear import can_bypass


def linear_layers(decoder):
    return [layer for layer in decoder.modules() if isinstance(layer, nn.Linear)]


@pytest.mark.parametrize("everywhere", [False, True])
def test_forward_hooks_fire_on_every_linear_layer_and_change_nothing(everywhere):
    decoder, tokens, clips, mask = decoder_and_inputs()
    expected, layers, called = decoder(tokens, clips, mask), linear_layers(decoder), set()
    registers = (
        [nn.modules.module.register_module_forward_hook] if everywhere else [x.register_forward_hook for x in layers]
    )
    handles = [register(lambda layer, *_: called.add(layer)) for register in registers]
    try:
        torch.testing.assert_close(decoder(tokens, clips, mask), expected)
        assert len(called & set(layers)) == len(layers) == 18
        called.clear()
        with torch.no_grad():
            DecoderRun(decoder, clips, mask, 1).step(tokens[:, 0])
        assert called >= set(layers)
    finally:
        for handle in handles:
            handle.remove()


def test_a_pruned_decoder_trains_and_equals_one_with_those_weights_zeroed():
    decoder, tokens, clips, mask = decoder_and_inputs()
    layers = [decoder.embedding, *linear_layers(decoder)]
    for layer in layers:
        prune.l1_unstructured(layer, "weight", 0.5)
    optimizer = torch.optim.SGD(decoder.parameters(), 0.1)
    for _ in range(2):
        optimizer.zero_grad()
        decoder.logits(decoder(tokens, clips, mask)).square().mean().backward()
        optimizer.step()
    assert all(layer.weight_orig.grad.any() for layer in layers)
    with torch.no_grad():
        run = DecoderRun(decoder, clips, mask, tokens.shape[1])
        logits = torch.stack([run.step(word)[0] for word in tokens.T], 1)
    for layer in layers:
        prune.remove(layer, "weight")
        assert (layer.weight == 0).sum() == layer.weight.numel() // 2
    torch.testing.assert_close(logits, decoder.logits(literal_hidden(decoder, tokens, clips, mask)))


def test_only_a_stock_layer_is_bypassed(monkeypatch):
    stock = nn.Linear(2, 2)
    hooked, patched, parametrized = (copy.deepcopy(stock) for _ in range(3))
    hooked.register_full_backward_hook(lambda *_: None)
    patched.forward = torch.relu
    parametrizations.weight_norm(parametrized)
    assert list(map(can_bypass, [stock, hooked, patched, parametrized])) == [True, False, False, False]
    monkeypatch.setenv("VIDPARA_SPEEDUPS", "0")
    assert not can_bypass(stock)
