import copy
from types import SimpleNamespace

import pytest
import torch
from transformers import SiglipConfig, SiglipModel, SmolVLMConfig, SmolVLMModel

from vidpara.backbones import loading

SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
VISION = SIZES | {"image_size": 32, "patch_size": 4, "initializer_range": 0.2}


def siglip():
    return SiglipModel(SiglipConfig(vision_config=VISION, text_config=SIZES))


def smolvlm():
    return SmolVLMModel(SmolVLMConfig(vision_config=VISION, text_config=SIZES | {"model_type": "llama"}))


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("build", "padded"), [(siglip, False), (smolvlm, False), (smolvlm, True)])
@torch.inference_mode()
def test_a_rewritten_tower_gives_the_stock_one_s_features(build, padded, dtype, monkeypatch):
    if dtype == torch.bfloat16 and not torch.cpu.get_capabilities().get("avx512_bf16"):
        pytest.skip("needs a CPU that computes in bfloat16")
    monkeypatch.setattr(loading, "_SCORES_AT_ONCE", 5 * 64**2)  # The 12 heads go in uneven groups.
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True})
    torch.manual_seed(0)
    stock, pixels = build().eval(), torch.randn(3, 3, 32, 32)
    fast, rounded = (copy.deepcopy(stock).to(dtype) for _ in range(2))
    loading.speed_up(fast)
    options = {"patch_attention_mask": (torch.arange(8) < 5).repeat(3, 8, 1)} if padded else {}
    expected = stock.vision_model(pixels, **options).last_hidden_state
    with torch.profiler.profile() as profile:
        found = fast.vision_model(pixels.to(dtype), **options).last_hidden_state
    # The stock tower's own rounding error in this dtype sets the tolerance.
    rounding = (rounded.vision_model(pixels.to(dtype), **options).last_hidden_state - expected).norm()
    assert found.dtype == dtype
    assert (found - expected).norm() < 1.5 * rounding + 1e-5 * expected.norm() < 0.1 * expected.norm()
    calls = {event.name for event in profile.events()}
    assert "aten::gelu" not in calls
    assert ("aten::bmm" in calls) != padded


@pytest.mark.parametrize(
    ("cpu", "dtype", "switch", "expected"),
    [
        ({"avx512_bf16": True}, torch.bfloat16, "1", torch.backends.mkldnn.is_available()),
        ({"avx512_bf16": True}, torch.bfloat16, "0", False),
        ({"avx512_bf16": True}, torch.float32, "1", False),
        ({"avx512_bf16": True, "amx_tile": True}, torch.bfloat16, "1", torch.backends.mkldnn.is_available()),
        ({"neon": True, "bf16": True}, torch.bfloat16, "1", False),
    ],
)
def test_towers_are_rewritten_only_where_it_helps(cpu, dtype, switch, expected, monkeypatch):
    monkeypatch.setenv("VIDPARA_SPEEDUPS", switch)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: cpu)
    assert loading.can_speed_up(SimpleNamespace(device=torch.device("cpu"), dtype=dtype)) == expected
