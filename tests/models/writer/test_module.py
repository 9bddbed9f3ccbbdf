import json
import shutil

import pytest
import torch
from safetensors.torch import load_file

from tests.toys import seq2seq, world
from tests.toys.modules import CASES
from vidpara import CandidateDataModule, Caption, ParagraphWriter, VidparaError
from vidpara.errors import VidparaWarning
from vidpara.runtime import Runtime

DOOR, DOG, SOUP, BALL = world.SENTENCES


@pytest.fixture(scope="module")
def data(toy):
    """The videos whose two actions come in the order of `world.SENTENCES`: a tiny T5 is slow to learn order."""
    data = CandidateDataModule(
        toy / "train.json", toy / "references.json", val=0, test=toy / "test.json", batch_size=12
    )
    rank = world.SENTENCES.index
    splits = {
        name: [e for e in split if rank(e.events[0].text) < rank(e.events[1].text)]
        for name, split in data.splits.items()
    }
    return data.with_splits(**splits)


def build(toy, data, **settings):
    torch.manual_seed(0)
    tiny = {"model": seq2seq.t5(toy / "t5"), "instruction": "", "max_output_tokens": 20, "samples": 3}
    return ParagraphWriter.for_data(data, **tiny | settings)


@pytest.fixture(scope="module")
def writer(toy, data):
    model = build(toy, data, rank=0, learning_rate=0.01)
    world.trainer(70, limit_val_batches=0).fit(model, data)
    return model


@pytest.mark.parametrize("decoding", [{"samples": 0, "beams": 2}, {"samples": 3}])
def test_it_learns_to_leave_out_the_noise_and_keeps_the_times(decoding, writer, data, monkeypatch):
    for name, value in decoding.items():
        monkeypatch.setitem(writer.hparams, name, value)
    batches = world.trainer().predict(writer, data)
    written = {p.video_id: [(c.text, c.start, c.end) for c in p.captions] for batch in batches for p in batch}
    assert written == {example.id: list(example.events) for example in data.splits["test"]}


def test_speech_is_merged_in_time_order_and_stays_marked(writer):
    seen = [Caption(world.NOISE[0], start=2, end=9), Caption(world.NOISE[1], start=4, end=6)]
    heard = {"segments": [{"text": " A dog runs", "start": 0, "end": 2}, {"text": "up a hill.", "start": 2, "end": 5}]}
    written = writer.write([Caption(SOUP, start=5, end=9), *seen], heard)
    assert written == [Caption(DOG, start=0, end=5, heard=True), Caption(SOUP, start=5, end=9)]
    assert writer.write([]) == writer.write([" "]) == []


def test_samples_depend_on_neither_the_batch_nor_the_random_state(toy, data):
    model = build(toy, data).seq2seq.eval()
    sources = model.tokenize([DOG, f"{SOUP} {BALL} {DOOR}"])
    together = model.generate(sources, 8, samples=4)
    assert together == [model.generate([source], 8, samples=4)[0] for source in sources]
    assert len(set(together[0])) > 1


def test_a_large_copy_bonus_allows_only_the_words_of_the_input(toy, data):
    model = build(toy, data).seq2seq.eval()
    drafts = model.generate(model.tokenize(["dog hill", "hot soup"]), 8, samples=8, copy_bonus=100)
    used = [{word for draft in some for word in draft.text.split()} for some in drafts]
    assert used == [{"dog", "hill"}, {"hot", "soup"}]


def test_a_batch_equals_a_loop(writer, data, monkeypatch):
    monkeypatch.setattr("vidpara.models.writer.module.TOKENS_AT_ONCE", 200)
    videos = [[], [DOG, SOUP], *(list(example.candidates) for example in data.splits["test"])]
    assert writer.write(videos) == list(map(writer.write, videos))
    with pytest.raises(VidparaError, match="speech belongs to one video"):
        writer.write(videos, [DOG])


def test_an_export_writes_the_same_without_vidpara(toy, data, tmp_path):
    from peft import PeftModel
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    model = build(toy, data, rank=4, samples=0, beams=2, instruction="The cook:").eval()
    for name, weight in model.named_parameters():
        weight.data += 0.3 * torch.randn_like(weight) * ("lora_B" in name)
    model.export(tmp_path / "adapter")
    model.export(tmp_path / "whole", merge=True)
    prompt = model.seq2seq.tokenize([f"The cook: {DOG} {SOUP}"])
    expected = model.seq2seq.generate(prompt, 20, beams=2, block_ngrams=6)[0][0].text

    tokenizer, base = (
        AutoTokenizer.from_pretrained(tmp_path / "whole"),
        AutoModelForSeq2SeqLM.from_pretrained(toy / "t5"),
    )
    whole = AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "whole")

    def written(network):
        inputs = tokenizer(f"The cook: {DOG} {SOUP}", return_tensors="pt", return_token_type_ids=False)
        tokens = network.generate(**inputs, generation_config=whole.generation_config)
        return tokenizer.decode(tokens[0], skip_special_tokens=True)

    assert written(base) != expected
    assert written(whole) == written(PeftModel.from_pretrained(base, tmp_path / "adapter")) == expected
    assert '`"The cook:"`' in (tmp_path / "adapter/README.md").read_text()


def test_bfloat16_reaches_no_weight_that_is_saved(toy, data):
    model = build(toy, data, rank=2)
    before = model.fingerprint()
    model.place(Runtime.choose("cpu", "bfloat16"))
    assert (model.seq2seq.network.dtype, model.fingerprint()) == (torch.bfloat16, before)
    assert model.seq2seq.generate(model.seq2seq.tokenize([DOG]), 4)


def test_the_loss_is_that_of_transformers(toy, data):
    model = build(toy, data).seq2seq.eval()
    sources, targets = model.tokenize([DOG, f"{SOUP} {BALL}"]), model.tokenize([f"{DOOR} {DOG}", "a ball"])
    expected = [
        model.network(torch.tensor([[*source, 1]]), labels=torch.tensor([[*target, 1]])).loss
        for source, target in zip(sources, targets, strict=True)
    ]
    torch.testing.assert_close(model.loss(sources, targets), torch.stack(expected))
    assert model.tokenize(["a </s> dog <pad>"]) == model.tokenize(["a dog"])


def test_long_input_is_thinned_by_a_summarizer_that_is_saved_with_the_writer(toy, data, tmp_path):
    summarizer = CASES["summarizer"].build(toy, data, learning_rate=5e-3, times=False, agreement=False)
    world.trainer(16, limit_val_batches=0).fit(summarizer, data)
    summarizer.save_pretrained(tmp_path / "summarizer")
    build(toy, data, summarizer=tmp_path / "summarizer", max_input_tokens=16).save_pretrained(tmp_path / "writer")
    shutil.rmtree(tmp_path / "summarizer")
    assert all(".lora_" in name for name in load_file(tmp_path / "writer/model.safetensors"))

    writer, read = ParagraphWriter.from_pretrained(tmp_path / "writer"), []
    writer.seq2seq.network.get_encoder().register_forward_pre_hook(lambda _, inputs: read.append(inputs[0][0]))
    with pytest.warns(VidparaWarning) as caught:
        writer.write([DOG, *world.NOISE * 3, " ".join([*world.NOISE * 2, BALL, *world.NOISE])])
    assert "longer than max_input_tokens=16" in str(caught[0].message)
    assert writer.seq2seq.tokenizer.decode(read[0], skip_special_tokens=True) == f"{DOG} {BALL}".lower()


def test_what_is_cut_or_unreadable_is_reported(toy, data, writer, monkeypatch):
    with pytest.warns(VidparaWarning, match="24 training videos have references of 10 tokens or more"):
        build(toy, data, max_output_tokens=10)
    with pytest.raises(VidparaError, match="cannot read text such as '先把洋葱切碎。'"):
        writer.write(["先把洋葱切碎。"])
    monkeypatch.setitem(writer.hparams, "max_output_tokens", 9)
    example = data.splits["test"][0]
    with pytest.warns(VidparaWarning, match="stopped at max_output_tokens=9"):
        assert [caption.text for caption in writer.write(example.candidates)] == [example.events[0].text]


def test_the_command(writer, data, run, tmp_path):
    writer.save_pretrained(tmp_path / "writer")
    examples = data.splits["test"][:2]
    inputs = {e.id: [c.text for c in sorted(e.candidates, key=lambda caption: caption.span)] for e in examples}
    (tmp_path / "in.json").write_text(json.dumps(inputs))
    status, out, _ = run("summarize", tmp_path / "in.json", "--model", tmp_path / "writer", "--format", "json")
    written = {
        video: " ".join(entry["sentence"] for entry in found) for video, found in json.loads(out)["results"].items()
    }
    assert (status, written) == (0, {example.id: example.references[0] for example in examples})
