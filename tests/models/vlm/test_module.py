import csv
import json
import os
import pickle
import shutil

import pytest
import torch
from safetensors.torch import load_file

from tests.toys import backbones, films, vlm, world
from vidpara import Pipeline, Segment, Video, VidparaError, VidparaWarning, VLMParagraphCaptioner
from vidpara.backbones.chat import Answer
from vidpara.backbones.image_encoder import FeatureExtractor
from vidpara.backbones.smolvlm import SmolVLMInputs
from vidpara.models.vlm import network
from vidpara.storage import hub

CASE = vlm.VLMCase(dropout=0.0, learning_rate=0.01)
RED, GREEN, BLUE = vlm.SENTENCES.values()


@pytest.fixture(autouse=True)
def _no_features(monkeypatch):
    monkeypatch.setattr(FeatureExtractor, "__call__", lambda *_, **__: pytest.fail("Features were extracted."))


@pytest.fixture
def data(toy):
    return CASE.data(toy)


@pytest.fixture(scope="module")
def trained(toy):
    data = CASE.data(toy, val=None)
    model = CASE.build(toy, data)
    world.trainer(25).fit(model, data)
    return model


def timed(paragraph):
    return [(caption.text, caption.start, caption.end) for caption in paragraph.captions]


def clips_of(model, toy):
    video = Video(None, path=vlm.folder(toy) / "films/train0.mp4")
    frames = model.vlm.encode(video.frames([0.5, 1.5], model.vlm.max_side))
    return [frames[:1], frames, frames[1:]]


def test_it_learns_events_and_describes_a_longer_video_without_times(trained, tmp_path):
    assert (trained.hparams.mode, trained.hparams.frames, trained.hparams.sentence_seconds) == ("events", 1, 1)
    film = films.write(tmp_path / "new.mp4", ["blue", "red", "red", "green"], seconds=1)
    assert timed(trained.generate(film)) == [(BLUE, 0, 1), (RED, 1, 3), (GREEN, 3, 4)]
    assert [timed(paragraph) for paragraph in trained.generate([film], sentences=1, beams=2)] == [[(RED, 0, 4)]]


def test_it_learns_paragraphs_from_untimed_text(toy):
    pairs = {f"train{number}": vlm.PAIRS[number] for number in (0, 3, 4)}
    rows = [{"video": video, "sentence": " ".join(map(vlm.SENTENCES.get, pair))} for video, pair in pairs.items()]
    data = CASE.data(toy, train=rows, val=None)
    model = CASE.build(toy, data)
    assert (model.hparams.mode, model.hparams.frames) == ("paragraph", 2)
    world.trainer(50).fit(model, data)
    for example in (data.examples("test")[number] for number in (0, 3, 4)):
        assert timed(model.generate(data.video(example))) == list(example.events)


@pytest.mark.slow
def test_another_kind_of_vlm_learns(toy, tmp_path):
    llava = vlm.learnable(backbones.llava, tmp_path)
    data = CASE.data(toy, val=None)
    model = CASE.build(toy, data, model=llava, gradient_checkpointing=True)
    world.trainer(25).fit(model, data)
    assert timed(model.generate(vlm.folder(toy) / "films/test1.mp4")) == [(RED, 0, 1), (BLUE, 1, 2)]


@pytest.mark.parametrize("kind", ["smolvlm", "llava", "gemma3"])
def test_the_batched_loss_is_that_of_transformers_on_each_chat(kind, toy, data, tmp_path):
    model = CASE.build(toy, data, model=getattr(backbones, kind)(tmp_path))
    processor, texts = model.vlm.processor, [RED, "Short.", f"{GREEN} {BLUE}"]
    images = data.video(data.examples("train")[0]).frames([0.5, 1.5], model.vlm.max_side)
    losses, counts = model.vlm(clips_of(model, toy), texts, max_tokens=99)
    for shown, text, loss, count in zip([images[:1], images, images[1:]], texts, losses, counts, strict=True):
        content = [*[{"type": "image"}] * len(shown), {"type": "text", "text": model.hparams.prompt}]
        answer = {"role": "assistant", "content": [{"type": "text", "text": f" {text}"}]}
        chat = processor.apply_chat_template([{"role": "user", "content": content}, answer])
        tiles = {"do_image_splitting": False, "size": {"longest_edge": 32}} if kind == "smolvlm" else {}
        inputs = processor(
            text=[chat], images=[shown], add_special_tokens=kind == "llava", return_tensors="pt", **tiles
        )
        labels = inputs["input_ids"].clone()
        labels[:, :-count] = -100
        assert processor.decode(labels[0, -count:]) == f" {text}<eos>"
        torch.testing.assert_close(loss / count, model.vlm.model(**inputs, labels=labels).loss)


def test_splitting_a_batch_to_save_memory_keeps_the_gradients(toy, data, monkeypatch):
    def gradients():
        model = CASE.build(toy, data)
        model.vlm(clips_of(model, toy), [RED, GREEN, BLUE], max_tokens=99)[0].sum().backward()
        return [parameter.grad for parameter in model.parameters() if parameter.requires_grad]

    whole = gradients()
    monkeypatch.setattr(network, "CPU_TOKENS_PER_PASS", 1)
    torch.testing.assert_close(gradients(), whole, atol=1e-4, rtol=1e-4)


def test_each_frame_is_encoded_once_and_again_if_its_file_changes(toy, tmp_path, monkeypatch):
    encoded, encode = [], SmolVLMInputs.encode
    monkeypatch.setattr(SmolVLMInputs, "encode", lambda self, images: encoded.extend(images) or encode(self, images))
    videos = shutil.copytree(vlm.folder(toy) / "films", tmp_path / "films")

    def frames_encoded():
        encoded.clear()
        data = CASE.data(toy, videos=videos, cache=tmp_path / "cache")
        world.trainer(2).fit(CASE.build(toy, data), data)
        return len(encoded)

    assert frames_encoded() == 2 * (18 + 3)
    next((tmp_path / "cache").rglob("*.safetensors")).write_bytes(b"damaged")
    assert frames_encoded() == 1
    films.write(videos / "val0.mp4", ["blue", "blue"], seconds=1)
    assert frames_encoded() == 2


def test_the_frame_cache_follows_content_and_precision(toy, data, tmp_path):
    full, half = (CASE.build(toy, data, base_precision=name).vlm for name in ("float32", "bfloat16"))

    def encoded(model, path):
        frames = network.encoded_frames(model, Video(None, path=path), [0.5], tmp_path / "cache", store=True)
        return frames[0].dtype, len(list((tmp_path / "cache").rglob("*.safetensors")))

    film = films.write(tmp_path / "a.mp4", ["red"])
    assert encoded(full, film) == (torch.float32, 1)
    os.utime(copy := shutil.copy(film, tmp_path / "b.mp4"), (0, 0))
    assert encoded(full, copy) == (torch.float32, 1)
    assert encoded(half, film) == (torch.bfloat16, 2)


def test_an_abbreviation_is_no_repeated_sentence(toy, data, monkeypatch):
    model, text = CASE.build(toy, data, mode="paragraph"), "Dr. Reed waves. Dr. Reed sits down."
    monkeypatch.setattr(model.vlm, "write", lambda *_, **__: [Answer(text, True)])
    paragraph = model.generate(vlm.folder(toy) / "films/test0.mp4")
    assert timed(paragraph) == [("Dr. Reed waves.", 0, 1), ("Dr. Reed sits down.", 1, 2)]


def test_a_thinking_model_learns_to_answer_and_to_end_its_turn(toy, tmp_path):
    data = CASE.data(toy, train=vlm.rows("train")[:12], val=None)
    model = CASE.build(toy, data, model=vlm.learnable(backbones.qwen3_5, tmp_path))
    prompt = model.vlm._prompts(clips_of(model, toy)[:1])["input_ids"][0]
    whole = model.vlm.tokenizer.decode([*prompt, *model.vlm._answer_ids([RED])[0]])
    assert whole.endswith(f"assistant\n<think>\n\n</think>\n\n{RED}<|im_end|>")
    world.trainer(50).fit(model, data)
    assert model.vlm.write(clips_of(model, toy)[::2], max_tokens=40) == [(RED, True), (GREEN, True)]


def test_a_large_model_is_frozen_in_bfloat16_on_a_gpu(toy, data, monkeypatch):
    def precision(gpus, large):
        monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
        monkeypatch.setattr(network, "LARGE_MODEL", large)
        model = VLMParagraphCaptioner(str(vlm.folder(toy) / "smolvlm"), resolution=32)
        return model.hparams.base_precision, model.vlm.model.dtype

    assert precision(gpus=1, large=1000) == ("bfloat16", torch.bfloat16)
    assert precision(gpus=1, large=10**9) == precision(gpus=0, large=1000) == ("float32", torch.float32)


def test_bf16_true_leaves_the_adapter_in_float32(toy, data):
    model = CASE.build(toy, data)
    before = {name: tensor.clone() for name, tensor in model.saved_weights().items()}
    world.trainer(precision="bf16-true").fit(model, data)
    assert model.vlm.model.lm_head.weight.dtype == torch.bfloat16
    assert model.vlm.model.get_decoder().rotary_emb.inv_freq.dtype == torch.float32
    assert all(
        new.dtype == torch.float32 and not new.equal(before[name]) for name, new in model.saved_weights().items()
    )


def test_saves_and_checkpoints_hold_only_the_adapter(trained, toy, tmp_path):
    trained.save_pretrained(tmp_path / "saved")
    trained.trainer.save_checkpoint(tmp_path / "a.ckpt")
    saved = load_file(tmp_path / "saved/model.safetensors")
    assert saved.keys() == torch.load(tmp_path / "a.ckpt")["state_dict"].keys()
    assert all("text_model" in name and "lora" in name for name in saved)
    settings = json.loads((tmp_path / "saved/config.json").read_text())["hyper_parameters"]
    assert settings["model"] == hub.portable_name(str(vlm.folder(toy) / "smolvlm"))
    assert settings["max_tokens"] == trained.hparams.max_tokens < 20


def test_it_is_a_describer_and_a_captioner(trained, toy, tmp_path):
    film = vlm.folder(toy) / "films/test2.mp4"
    Pipeline(describer=trained).save_pretrained(tmp_path)
    assert timed(Pipeline.from_pretrained(tmp_path, device="cpu")(film)) == [(GREEN, 0, 1), (RED, 1, 2)]

    class SecondHalf:
        def propose(self, video):
            return [Segment(video.duration / 2, video.duration, 1.0)]

    assert timed(Pipeline(proposer=SecondHalf(), captioner=trained)(film)) == [(RED, 1, 2)]
    assert trained.caption(film, []) == []


def test_it_can_be_sent_to_another_process(toy, data):
    model, film = CASE.build(toy, data), vlm.folder(toy) / "films/test2.mp4"
    assert pickle.loads(pickle.dumps(model)).generate(film) == model.generate(film)


def test_special_tokens_in_a_caption_stay_text(trained, toy):
    losses, counts = trained.vlm(clips_of(trained, toy)[:1], ["<image> <eos>"], max_tokens=99)
    assert losses.isfinite().all()
    assert counts.item() > 8


def test_mistakes_are_explained(trained, toy, data, tmp_path):
    untimed = CASE.data(toy, train=[{"video": "train0", "sentence": RED}])
    for mistake, cause in [
        (lambda: VLMParagraphCaptioner.for_data(world.data(toy)), "has no video files"),
        (lambda: world.trainer().validate(CASE.build(toy, data), world.data(toy)), "has no video files"),
        (lambda: CASE.build(toy, untimed, mode="events"), r"1 training videos have none \(train0\)"),
        (lambda: CASE.build(toy, data, mode="sentences"), "Choose from: paragraph, events"),
        (lambda: CASE.build(toy, data, prompt="See <image>."), "contains <image>"),
        (lambda: CASE.build(toy, data, model=backbones.paligemma(tmp_path)), "with a chat template"),
        (lambda: trained.generate(torch.ones(4, 8)), "Give it the video file"),
    ]:
        with pytest.raises(VidparaError, match=cause):
            mistake()
    with pytest.warns(VidparaWarning, match="36 training texts are longer than max_tokens=3"):
        world.trainer(limit_train_batches=1).fit(CASE.build(toy, data, max_tokens=3), data)


@pytest.mark.slow
def test_the_shipped_recipe_trains(toy, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(vlm.folder(toy) / "films", "clips")
    with (tmp_path / "train.csv").open("w", newline="") as file:
        csv.writer(file).writerows([vlm.rows("train")[0], *(row.values() for row in vlm.rows("train"))])
    tiny = [f"--model.init_args.model={vlm.folder(toy) / 'smolvlm'}", "--model.init_args.resolution=32"]
    tiny += ["--model.init_args.prompt=Say.", "--data.val=0"]
    code, _, err = run(
        "fit",
        "--config",
        "custom/vlm",
        *tiny,
        "--model.init_args.learning_rate=0.01",
        "--trainer.max_epochs=20",
        "--trainer.accelerator=cpu",
    )
    assert code == 0, err
    assert run("caption", "clips/test0.mp4", "--model", "runs/custom/vlm/model")[1].strip() == f"{RED} {GREEN}"
