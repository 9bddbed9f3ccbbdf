import platform

import pytest
import torch

from tests.models.memory.test_decoder import decoder_and_inputs
from vidpara.models.memory import fast_linear


@pytest.mark.skipif(platform.machine() not in {"x86_64", "AMD64"}, reason="weights are packed only on x86")
def test_packed_weights_are_used_and_change_no_output_or_gradient(monkeypatch):
    monkeypatch.setattr(fast_linear, "MIN_ELEMENTS", 1)
    decoder, tokens, clips, mask = decoder_and_inputs()
    decoder, clips = decoder.float(), clips.float()

    def run(switch):
        monkeypatch.setenv("VIDPARA_SPEEDUPS", switch)
        with torch.profiler.profile() as profile:
            hidden = decoder(tokens[:, :3], clips, mask)
            gradients = torch.autograd.grad(hidden[..., 0].sum(), list(decoder.parameters()))
        return [hidden, *gradients], {event.key for event in profile.key_averages() if "mkldnn::" in event.key}

    (packed, packed_calls), (plain, plain_calls) = run("1"), run("0")
    assert packed_calls == {"mkldnn::_reorder_linear_weight", "mkldnn::_linear_pointwise"}
    assert plain_calls == set()
    torch.testing.assert_close(packed, plain, atol=1e-4, rtol=1e-3)
