import copy
import shutil

import numpy as np
import pytest
import torch

from tests.toys import world
from tests.toys.modules import CASES, MEMORY
from vidpara import MemoryParagraphCaptioner, VideoTextDataModule, VidparaError, VidparaWarning
from vidpara.backbones.image_encoder import FeatureExtractor
from vidpara.data import TextOnlyDataModule

captioners = pytest.mark.parametrize("name", ["memory", "tsrm", "vtransformer", "mart"])


@pytest.fixture
def new_words(toy, tmp_path):
    folder = shutil.copytree(toy, tmp_path / "new")
    (folder / "train.csv").write_text((toy / "train.csv").read_text().replace("dog", "zebra called Zoé", 1), "utf-8")
    return world.data(folder)


@captioners
def test_the_vocabulary_grows_and_what_was_learned_stays(name, toy, new_words, tmp_path):
    old = CASES[name].build(toy, world.data(toy))
    model = copy.deepcopy(old)
    assert model.adapt(new_words) is model
    assert model.vocabulary.words == [*old.vocabulary.words, "called", "zebra", "Zoé"]
    for key, learned in old.state_dict().items():
        kept = model.state_dict()[key]
        assert key.startswith("reranker") or (kept[: len(learned)] if learned.ndim else kept).equal(learned), key

    trainer = world.trainer()
    trainer.fit(model, new_words)
    trainer.save_checkpoint(tmp_path / "a.ckpt")
    assert type(model).load_from_checkpoint(tmp_path / "a.ckpt").vocabulary.words == model.vocabulary.words
    with pytest.raises(VidparaError, match="another vocabulary"):
        world.trainer().validate(old, new_words, ckpt_path=tmp_path / "a.ckpt")


@captioners
def test_other_features_replace_the_input_layer_and_say_so(name, toy, tmp_path):
    model, wider = CASES[name].build(toy, world.data(toy)), world.data(world.write(tmp_path, width=12))
    with pytest.raises(VidparaError, match="adapt"):
        world.trainer().fit(model, wider)
    with pytest.warns(VidparaWarning, match="input layer starts afresh"):
        model.adapt(wider)
    world.trainer().fit(model, wider)
    assert model.feature_spec.width == 12


def test_frozen_parts_neither_train_nor_drop_out(toy):
    data = world.data(toy)
    model = CASES["memory"].build(toy, data)
    with pytest.raises(VidparaError, match=r"'encoderr'.*encoder,"):
        model.adapt(data, freeze=["encoderr"])
    before = copy.deepcopy(model.adapt(data, freeze=["encoder"]))
    world.trainer().fit(model, data)
    torch.testing.assert_close(model.encoder.state_dict(), before.encoder.state_dict(), rtol=0, atol=0)
    assert not model.project.weight.equal(before.project.weight)
    assert (model.encoder.training, model.decoder.training) == (False, True)


def test_training_on_words_that_the_model_lacks_warns(toy, tmp_path):
    (tmp_path / "t.csv").write_text("video,sentence\ntrain0,Quite other words\n")
    with pytest.warns(VidparaWarning, match="adapt"):
        world.trainer().fit(CASES["memory"].build(toy, world.data(toy)), world.data(toy, train=tmp_path / "t.csv"))


def test_symbols_and_signs_are_learned():
    texts = ["A red tag shows $5 and 20% off.", "The freezer reads -18 °C."]
    features = {f"c{number}": np.eye(2)[[number] * 3] for number in range(2)}
    data = VideoTextDataModule(
        [{"video": v, "text": t} for v, t in zip(features, texts, strict=True)], val=0, features=features
    )
    hparams = {"learning_rate": 2e-2, "dropout": 0.0, "feature_dropout": 0.0, "exposure": False, "decay": False}
    model = MemoryParagraphCaptioner.for_data(data, **MEMORY, **hparams)
    world.trainer(70).fit(model, data)
    assert [paragraph.text for paragraph in model.generate(list(features.values()))] == texts


@pytest.mark.slow
def test_a_model_that_saw_text_alone_describes_frames_across_a_modality_gap(toy, monkeypatch):
    def encode(_, texts):  # Sentence i lies along axis i, as its frames do, and all sentences share a last axis.
        return np.eye(world.WIDTH, dtype=np.float32)[[world.SENTENCES.index(text) for text in texts]] + np.eye(8)[7]

    monkeypatch.setattr(FeatureExtractor, "encode_texts", encode)
    monkeypatch.setattr("vidpara.storage.hub.commit", lambda _: None)
    text = TextOnlyDataModule(toy / "train.csv", val=0, extractor="toy", batch_size=8)
    settings = {"learning_rate": 1e-2, "dropout": 0.0, "unlikelihood": False}
    model = MemoryParagraphCaptioner.for_data(text, **MEMORY, **settings)
    world.trainer(30).fit(model, text)

    real = world.data(toy, extractor="toy")
    rows = [real.video(example).features.rows.repeat(2, 0) + 3 * np.eye(8)[6] for example in real.splits["test"]]
    paragraphs = model.generate(rows)
    assert np.mean([p.text == e.references[0] for p, e in zip(paragraphs, real.splits["test"], strict=True)]) > 0.6
    assert model.adapt(real, max_clips=24).generate(rows, rerank=0) == paragraphs, "fine-tuning starts from this model"
    assert model.reranker.fitted
