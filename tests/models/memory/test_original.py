"""The fixture is a tiny model that Song et al.'s own code trained and saved, and its output for two videos."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.toys import world
from vidpara import MemoryParagraphCaptioner, VideoTextDataModule, VidparaError
from vidpara.text.tokens import tokenize

FOLDER = Path(__file__).parents[2] / "fixtures/authors-checkpoint"
CHECKPOINT, WORDS = FOLDER / "epoch.0.th", FOLDER / "int2word.json"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())


def load(checkpoint=CHECKPOINT, words=WORDS, **hparams):
    return MemoryParagraphCaptioner.from_original(checkpoint, words, heads=2, **hparams)


@pytest.mark.parametrize("saved", [False, True])
@pytest.mark.parametrize("name", EXPECTED)
def test_it_gives_the_authors_text_and_probabilities(name, saved, tmp_path):
    model, rows, expected = load(), np.load(FOLDER / f"{name}.npy"), EXPECTED[name]
    if saved:
        model.save_pretrained(tmp_path)
        model = MemoryParagraphCaptioner.from_pretrained(tmp_path)
    assert tokenize(model.generate(rows).text.lower()) == expected["greedy"].split()
    targets = torch.tensor([model.vocabulary.encode(" ".join(expected["tokens"][:-1]))])
    logits = model(model.encode(torch.from_numpy(rows)[None], torch.ones(1, len(rows), dtype=torch.bool)), targets)
    found = logits.log_softmax(2).gather(2, targets[..., None]).flatten()
    assert found.tolist() == pytest.approx(expected["log_probabilities"], abs=2e-5)


def test_a_sentence_that_the_limit_cuts_is_kept_as_the_authors_keep_it():
    assert load(max_generated=10).generate(FOLDER / "short.npy").text == "A bird eats in the garden. Then a dog."


def test_it_fine_tunes_on_new_words():
    features = {name: np.load(FOLDER / f"{name}.npy") for name in EXPECTED}
    data = VideoTextDataModule([{"video": name, "sentence": "A zebra."} for name in features], 0, features=features)
    model = load().adapt(data, learning_rate=2e-2, dropout=0.0)
    world.trainer(15).fit(model, data)
    assert model.generate(features["long"]).text == "A zebra."


@pytest.mark.parametrize(("run", "keyframes"), [("key_frames", None), ("mine", True)])
def test_the_keyframe_variant_is_refused_by_name(run, keyframes, tmp_path):
    (folder := tmp_path / run / "model").mkdir(parents=True)
    if keyframes:
        (folder.parent / "model.json").write_text(json.dumps({"subcfgs": {"transformer": {"keyframes": True}}}))
    with pytest.raises(VidparaError, match="keyframe variant"):
        load(shutil.copy(CHECKPOINT, folder))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda weights: weights.pop("add_gate.bias"), "it has no add_gate.bias"),
        (lambda weights: weights.update(gate=torch.ones(1)), "it also has gate"),
        (lambda weights: weights["encoder.pe.pe"].mul_(2), "another position table"),
        (lambda weights: weights.update({"logit.weight": torch.ones(20, 16)}), "not tied"),
        (lambda weights: weights.update({"add_gate.bias": torch.ones(2)}), "size mismatch for decoder.memory.add_gate"),
    ],
)
def test_another_network_is_refused(change, cause, tmp_path):
    saved = torch.load(CHECKPOINT)
    change(saved["transformer"])
    torch.save(saved, tmp_path / "other.th")
    with pytest.raises(VidparaError, match=f"other.th: .*{cause}"):
        load(tmp_path / "other.th")


def test_the_wrong_files_are_named(tmp_path):
    words, path = json.loads(WORDS.read_text()), tmp_path / "words.json"
    for table, cause in [(words | {"20": "x"}, "17 words, and epoch.0.th has 16"), ({"<unk>": 0}, "int2word.json")]:
        path.write_text(json.dumps(table))
        with pytest.raises(VidparaError, match=f"words.json: .*{cause}"):
            load(words=path)
    with pytest.raises(VidparaError, match=r"int2word\.json: not a checkpoint"):
        load(WORDS, CHECKPOINT)


@pytest.mark.slow
def test_one_command_scores_it(run, tmp_path):
    (features := tmp_path / "features").mkdir()
    for name in EXPECTED:
        shutil.copy(FOLDER / f"{name}.npy", features)
    (references := tmp_path / "test.json").write_text(json.dumps({name: x["greedy"] for name, x in EXPECTED.items()}))
    code, out, err = run(
        *["test", "--original", CHECKPOINT, WORDS, "--protocol=tokens", "--output", tmp_path / "run"],
        *["--model.class_path=vidpara.MemoryParagraphCaptioner", "--model.init_args.heads=2"],
        *["--data=vidpara.VideoTextDataModule", f"--data.test={references}", f"--data.features={features}"],
    )
    assert code == 0, err
    assert json.loads(out)["bleu4"] == pytest.approx(100)
