from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers

from tests.toys import backbones, films
from vidpara.backbones.chat import Message
from vidpara.backbones.vlm import ChatBackend, limit_visual_tokens, load_backend
from vidpara.errors import DataError
from vidpara.runtime import Runtime

CPU = Runtime(torch.device("cpu"), torch.float32)
IMAGES = {0: films.picture("red", 0), 1: films.picture("blue", 0)}
VIEWS = [(1,), (0, 1), (0,)]
CHAT_MODELS = [backbones.smolvlm, backbones.llava, backbones.gemma3, backbones.qwen3_5, backbones.internvl]


@pytest.mark.parametrize("build", [*CHAT_MODELS, backbones.paligemma, backbones.blip, backbones.florence2])
def test_every_kind_of_model_answers_alike_in_a_batch_and_alone(build, tmp_path, monkeypatch):
    monkeypatch.setattr("vidpara.backbones.chat.bare_answer", lambda text, _: repr(text))  # It may be only spaces.
    backend = load_backend(build(tmp_path), CPU)
    together, alone = (backend.describe(IMAGES, VIEWS, "What is <image> this?", 4, size) for size in (3, 1))
    assert together == alone
    assert len(together) == len(VIEWS)
    assert not any("What is" in answer.text or "caption en" in answer.text for answer in together)
    assert backend.follows_prompts == (build in CHAT_MODELS)


@pytest.mark.parametrize("build", [backbones.llava, backbones.gemma3])
def test_a_prompt_has_one_bos_whether_or_not_the_template_writes_it(build, tmp_path):
    backend = load_backend(build(tmp_path), CPU)
    assert backend._inputs([[Message("user", [IMAGES[0], "Hello"])]])["input_ids"][0].tolist().count(1) == 1


@pytest.mark.parametrize(("reply", "cause"), [("<think>The frame is red", "max_tokens="), ("...<eos>", "empty reply")])
def test_a_model_that_never_answers_fails_the_video(reply, cause, tmp_path, monkeypatch):
    backend = load_backend(backbones.llava(tmp_path), CPU)
    written = backend.tokenizer(reply, add_special_tokens=False, return_tensors="pt")["input_ids"]
    monkeypatch.setattr(backend.model, "generate", lambda input_ids, **_: torch.cat([input_ids, written], 1))
    with pytest.raises(DataError, match=cause):
        backend.describe(IMAGES, VIEWS[:1], "Say.", written.shape[1], 1)


def test_sharing_frames_changes_no_answer(tmp_path):
    shared = load_backend(backbones.smolvlm(tmp_path), CPU)
    plain = ChatBackend("plain", shared.model, shared.processor)
    answers = shared.describe(IMAGES, VIEWS, "Name the colours.", 6, 2)
    assert answers == plain.describe(IMAGES, VIEWS, "Name the colours.", 6, 2)
    assert answers[0] != answers[2], "the answer depends on the frame"


def test_a_lower_resolution_still_gives_the_language_model_all_its_tokens(tmp_path):
    full = load_backend(backbones.smolvlm(tmp_path), CPU)
    low = load_backend(full.name, CPU, full.inputs.resolution // 2)
    assert low.inputs.encode([IMAGES[0]]).shape == full.inputs.encode([IMAGES[0]]).shape


@pytest.mark.parametrize(
    ("build", "resolution", "unbounded", "bounded"),
    [
        (backbones.qwen3_5, 128, 14 * 24, 2 * 4),  # A token for each square of 32 pixels.
        (backbones.internvl, 128, 2 + 1, 1),
        (backbones.llava_onevision, 128, 40, 4 + 2 * 3),  # Each row of the grid ends in one more token.
    ],
)
def test_resolution_bounds_the_visual_tokens(build, resolution, unbounded, bounded, tmp_path):
    backend, frame = load_backend(build(tmp_path), CPU, resolution), np.zeros((432, 768, 3), np.uint8)
    slot = backend.model.config.image_token_id
    plain = transformers.AutoProcessor.from_pretrained(tmp_path)
    assert plain(text=plain.decode(slot), images=frame)["input_ids"][0].count(slot) >= unbounded
    inputs = backend._inputs([[Message("user", [frame, "Say."])]])
    assert (inputs["input_ids"] == slot).sum() == bounded
    assert backend.model(**inputs).logits.isfinite().all(), "the model agrees on their number"


@pytest.mark.parametrize(
    ("family", "resolution", "count", "expected"),
    [
        ("Gemma4", 384, lambda output: output["num_soft_tokens_per_image"][0], 66),
        ("Llama4", 384, lambda output: len(output["pixel_values"][0]), 1),
        ("Idefics3", 384, lambda output: len(output["pixel_values"][0]), 1),
    ],
)
def test_real_processor_settings_give_one_small_piece(family, resolution, count, expected):
    images = getattr(transformers, f"{family}ImageProcessor")()
    frame = np.zeros((432, 768, 3), np.uint8)
    assert count(images([frame])) > 3 * expected
    model = SimpleNamespace(config=SimpleNamespace(model_type=family.lower()))
    limit_visual_tokens(model, SimpleNamespace(image_processor=images), resolution)
    assert count(images([frame])) == expected


def test_a_model_may_be_spread_by_a_device_map(tmp_path, monkeypatch):
    asked, load = [], transformers.AutoModelForImageTextToText.from_pretrained
    monkeypatch.setattr(
        transformers.AutoModelForImageTextToText,
        "from_pretrained",
        lambda *args, **options: asked.append(options["device_map"]) or load(*args, **options),
    )
    spread, whole = (load_backend(backbones.qwen3_5(tmp_path), CPU._replace(device_map=m)) for m in ("auto", None))
    assert asked[0] == "auto"
    assert spread.describe(IMAGES, VIEWS, "Say.", 3, 3) == whole.describe(IMAGES, VIEWS, "Say.", 3, 3)
