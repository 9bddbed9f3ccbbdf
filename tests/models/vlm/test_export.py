import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForImageTextToText, AutoProcessor, BitsAndBytesConfig

from tests.toys import backbones, films
from vidpara import VidparaError, VLMParagraphCaptioner
from vidpara.backbones.vlm import load_backend
from vidpara.runtime import Runtime

FRAMES = [films.picture("red", 0), films.picture("blue", 0)]


def tuned(base, resolution):
    """A model whose adapter is random, and so changes what it writes."""
    model = VLMParagraphCaptioner(base, resolution=resolution, frames=2, max_tokens=12, prompt="Say.").eval()
    for weight in model.saved_weights().values():
        weight.normal_(std=0.2)
    return model


@pytest.mark.parametrize("merge", [False, True], ids=["adapter", "merged"])
@pytest.mark.parametrize(
    ("build", "resolution"), [(backbones.smolvlm, 16), (backbones.qwen3_5, 128), (backbones.internvl, 128)]
)
def test_plain_transformers_computes_the_same(build, resolution, merge, tmp_path):
    base, folder = build(tmp_path / "base"), tmp_path / "out"
    model = tuned(base, resolution)
    options = {"max_new_tokens": 8, "output_logits": True, "return_dict_in_generate": True}
    model.export(folder, merge=merge)
    expected = model.vlm.model.generate(**model.vlm._prompts([model.vlm.encode(FRAMES)]), **options)

    plain = AutoModelForImageTextToText.from_pretrained(folder if merge else base)
    plain = plain if merge else PeftModel.from_pretrained(plain, folder)
    processor = AutoProcessor.from_pretrained(folder)
    content = [{"type": "image"}, {"type": "image"}, {"type": "text", "text": "Say."}]
    chat = processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
    inputs = processor(text=chat, images=[FRAMES], add_special_tokens=not chat.startswith("<bos>"), return_tensors="pt")
    torch.testing.assert_close(plain.generate(**inputs, **options).logits, expected.logits, atol=1e-3, rtol=1e-3)
    if merge:
        assert plain.generation_config.eos_token_id == model.vlm.end_ids
    assert not any(str(tmp_path).encode() in file.read_bytes() for file in folder.iterdir())


def test_an_export_replaces_only_an_earlier_export(tmp_path):
    model, folder = tuned(backbones.smolvlm(tmp_path / "base"), 32), tmp_path / "out"
    model.export(folder)
    assert '| Prompt | `"Say."` |' in (folder / "README.md").read_text()
    assert len({file.stat().st_mode for file in folder.iterdir()}) == 1, "a server can read the weights too"
    (folder / "notes.txt").write_text("Mine.")
    model.export(folder, merge=True)
    assert sorted(file.name for file in folder.glob("*.safetensors")) == ["model.safetensors"]
    assert (folder / "notes.txt").read_text() == "Mine."
    weights = (tmp_path / "base/model.safetensors").read_bytes()
    with pytest.raises(VidparaError, match="base"):
        model.export(tmp_path / "base", merge=True)
    assert (tmp_path / "base/model.safetensors").read_bytes() == weights


def test_a_quantised_checkpoint_captions_trains_and_merges(tmp_path):
    pytest.importorskip("bitsandbytes")
    base, small = backbones.llava(tmp_path / "base"), str(tmp_path / "4-bit")
    options = {"quantization_config": BitsAndBytesConfig(load_in_4bit=True), "device_map": "cpu"}
    AutoModelForImageTextToText.from_pretrained(base, **options).save_pretrained(small)
    AutoProcessor.from_pretrained(base).save_pretrained(small)
    backend = load_backend(small, Runtime(torch.device("cpu"), torch.bfloat16))
    untrained = VLMParagraphCaptioner(small, prompt="Say.").eval().vlm
    clips = [untrained.encode(FRAMES)]
    (answer,) = backend.describe(dict(enumerate(FRAMES)), [(0, 1)], "Say.", 4, 1)
    assert answer.text == untrained.write(clips, 4)[0].text.strip()

    model = tuned(small, 64)
    model.export(tmp_path / "merged", merge=True)
    merged, inputs = AutoModelForImageTextToText.from_pretrained(tmp_path / "merged"), model.vlm._prompts(clips)
    with torch.no_grad():
        torch.testing.assert_close(merged(**inputs).logits, model.vlm.model(**inputs).logits, atol=1e-3, rtol=1e-3)
    model.train().vlm(clips, ["A wall."], 9)[0].sum().backward()
    assert all(weight.grad.any() for weight in model.parameters() if weight.requires_grad)
