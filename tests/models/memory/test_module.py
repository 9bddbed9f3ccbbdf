import copy

import numpy as np
import pytest
import torch

from tests.toys import films, world
from tests.toys.modules import MEMORY
from vidpara import MemoryParagraphCaptioner, Pipeline, VideoTextDataModule, VidparaError, VidparaWarning
from vidpara.metrics import Cider
from vidpara.models.memory.alignment import ordered_spans

QUICK = MEMORY | {"dropout": 0.0, "feature_dropout": 0.0, "learning_rate": 1e-2, "unlikelihood": False}


@pytest.fixture(scope="module")
def data(toy):
    return world.data(toy)


@pytest.fixture(scope="module")
def trained(data):
    torch.manual_seed(0)
    model = MemoryParagraphCaptioner.for_data(data, **QUICK)
    world.trainer(30, limit_val_batches=0).fit(model, data)
    return model


@pytest.fixture(scope="module")
def videos(data):
    return [data.video(example) for example in data.splits["test"]]


def right(model, data, **search):
    examples = data.splits["test"]
    paragraphs = model.generate(list(map(data.video, examples)), **search)
    return np.mean([p.text == example.references[0] for p, example in zip(paragraphs, examples, strict=True)])


@pytest.mark.parametrize("search", [{}, {"beams": 3}, {"block_ngrams": 3}, {"temperature": 0.1, "seed": 0}])
def test_it_learns_a_task_that_needs_the_video(search, trained, data):
    assert right(trained, data, **search) > 0.85  # Guessing gets one in twelve.


@pytest.mark.parametrize("beams", [1, 3])
@pytest.mark.parametrize("keyframes", ["learned", "uniform", "all"])
def test_a_paragraph_does_not_depend_on_its_batch(keyframes, beams, data, videos):
    model = MemoryParagraphCaptioner.for_data(data, **MEMORY, keyframes=keyframes, max_clips=12).double()
    for together, video in zip(model.generate(videos, beams=beams), videos, strict=True):
        alone = model.generate(video, beams=beams)
        assert alone == together
        np.testing.assert_allclose(alone.attention.weights, together.attention.weights, atol=1e-6)


def test_sentences_are_timed_in_order(trained, videos):
    paragraph = trained.generate(videos[0])
    first, second = paragraph.captions
    assert 0 == first.start < first.end == second.start < second.end == videos[0].duration


def test_spans_hold_the_most_attention_in_order():
    attention = np.array([[0.6, 0.1, 0.3, 0.0], [0.1, 0.5, 0.1, 0.3], [0.4, 0.0, 0.0, 0.6]])
    assert ordered_spans(attention, [0, 1, 2, 4, 8]) == [0, 1, 4, 8]
    assert ordered_spans(np.ones((2, 1)), [0, 3]) == [0, 1.5, 3]


def test_the_caption_loss_alone_trains_the_keyframe_gate(data):
    settings = {"keyframes": "learned", "reconstruction_weight": 0, "sparsity_weight": 0, "weight_decay": 0}
    model = MemoryParagraphCaptioner.for_data(data, **QUICK, **settings)
    model.log_losses = lambda batch, loss, **parts: loss
    model.training_step(next(iter(data.train_dataloader()))).backward()
    assert all(parameter.grad.abs().max() > 1e-5 for parameter in model.encoder.gates.parameters())


@pytest.mark.slow
def test_learned_keyframes_leave_out_irrelevant_clips(data):
    random, features, real = np.random.default_rng(0), {}, {}
    for example in data.splits["train"] + data.splits["test"]:
        rows = data.video(example).features.rows
        real[example.id] = random.permutation([True, False] * len(rows))
        features[example.id] = np.eye(world.WIDTH, dtype=np.float32)[random.integers(4, 8, 2 * len(rows))]
        features[example.id][real[example.id]] = rows
    table = [{"video": example.id, "sentence": example.references[0]} for example in data.splits["train"]]
    spliced = VideoTextDataModule(table, val=0, features=features, batch_size=8)
    torch.manual_seed(0)
    model = MemoryParagraphCaptioner.for_data(
        spliced, **QUICK, keyframes="learned", exposure=False, decay=False, rerank=0
    )
    world.trainer(12).fit(model, spliced)
    kept = [real[e.id][model.generate(features[e.id]).attention.kept].mean() for e in data.splits["test"]]
    assert np.mean(kept) > 0.7  # A uniform sample gets a half.


def test_a_subclass_adds_a_loss_term_and_swaps_the_encoder_with_one_pass(data):
    class Recurrent(torch.nn.GRU):
        passes = 0

        def forward(self, x, mask):
            self.passes += 1
            return super().forward(x)[0]

    class Mine(MemoryParagraphCaptioner):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)
            self.encoder = Recurrent(self.hparams.width, self.hparams.width, batch_first=True)

        def loss_terms(self, step):
            return super().loss_terms(step) | {"size": step.clips.vectors.square().mean()}

    model, batch, logged = Mine.for_data(data, **QUICK), next(iter(data.test_dataloader())), {}
    model.log_losses = lambda batch, loss, **terms: logged.update(terms) or loss
    assert model.training_step(batch) == logged["words"] + logged["size"]
    assert model.encoder.passes == 1
    assert model.generate(batch.videos[0], rerank=0).attention.kept is None
    with pytest.raises(VidparaError, match="scores no keyframes"):
        Mine.for_data(data, **QUICK, keyframes="learned").generate(batch.videos[0])


@pytest.mark.slow
def test_a_compiled_model_takes_any_length_without_compiling_each(data):
    model = MemoryParagraphCaptioner.for_data(data, **QUICK, rerank=0)
    compiled = torch.compile(model, backend="eager")
    with torch._dynamo.config.patch(recompile_limit=6, fail_on_recompile_limit_hit=True):
        for words in range(3, 11):
            clips = model.encode(torch.randn(2, words, world.WIDTH), torch.ones(2, words, dtype=torch.bool))
            targets = torch.randint(4, 9, (2, words))
            torch.testing.assert_close(compiled(clips, targets), model(clips, targets))
        world.trainer(limit_val_batches=0).fit(compiled, data)


def test_the_embedding_pretrains_alone_and_then_stays_fixed(data):
    model = MemoryParagraphCaptioner.for_data(data, **QUICK, keyframes="learned", objective="embedding")
    before = copy.deepcopy(model)
    trainer = world.trainer(8, check_val_every_n_epoch=8)
    trainer.fit(model, data)
    torch.testing.assert_close(model.decoder.state_dict(), before.decoder.state_dict())
    batch = next(iter(data.test_dataloader()))
    videos, texts = torch.tensor(model.predict_step(batch)).unbind(1)
    found = [batch.examples[index].references for index in (videos @ texts.T).argmax(1)]
    assert np.mean([a == example.references for a, example in zip(found, batch.examples, strict=True)]) > 0.5

    pretrained = copy.deepcopy(model.embedding.state_dict())
    world.trainer().fit(model.adapt(data), data)
    torch.testing.assert_close(model.embedding.state_dict(), pretrained)


@pytest.mark.slow
def test_self_critical_training_raises_the_cider_of_samples(trained, data):
    def reward(model):
        examples = data.splits["train"] * 4
        samples = model.generate(list(map(data.video, examples)), temperature=1, seed=0)
        return Cider()([p.text for p in samples], [e.references for e in examples], range(len(examples)))

    model = copy.deepcopy(trained).adapt(data, objective="reinforce", learning_rate=1e-3)
    world.trainer(10, limit_val_batches=0).fit(model, data)
    assert reward(model) > 1.1 * reward(trained)


def test_for_data_fits_the_limits_and_reports_what_they_cut(data):
    model = MemoryParagraphCaptioner.for_data(data, **MEMORY)
    assert (model.hparams.max_words, model.hparams.max_clips) == (13, max(data.feature_stats.rows.values()))
    with pytest.warns(VidparaWarning, match="48 of 48 training texts are cut"):
        MemoryParagraphCaptioner.for_data(data, **MEMORY, max_words=5)
    with pytest.raises(VidparaError, match="no option depth"):
        MemoryParagraphCaptioner.for_data(data, depth=3)


def test_it_runs_in_a_pipeline_on_a_one_row_array(trained, tmp_path):
    Pipeline(describer=trained).save_pretrained(tmp_path)
    row = np.eye(world.WIDTH)[:1]
    assert Pipeline.from_pretrained(tmp_path)(row) == trained.generate(row)


def test_a_model_trained_on_videos_captions_video_files(encoder, tmp_path, run):
    for colour in films.COLOURS:
        films.write(tmp_path / f"clips/{colour}.mp4", [colour])
    (tmp_path / "a.csv").write_text("video,sentence\n" + "".join(f"{c},Всё {c}\n" for c in films.COLOURS), "utf-8")
    data = VideoTextDataModule(tmp_path / "a.csv", val=0, videos=tmp_path / "clips", extractor=encoder)
    model = MemoryParagraphCaptioner.for_data(data, **QUICK)
    world.trainer(40).fit(model, data)
    model.save_pretrained(tmp_path / "mine")
    new = films.write(tmp_path / "new.mkv", ["blue"])
    assert run("caption", new, "--model", tmp_path / "mine")[:2] == (0, "Всё blue.\n")


def test_a_padded_batch_tensor_is_a_list_of_videos(trained, data):
    batch = next(iter(data.test_dataloader()))
    assert not batch.mask.all()
    expected = trained.generate([video.features.rows for video in batch.videos], rerank=0)
    assert trained.generate(batch.features, rerank=0) == trained.generate(batch.features.numpy(), rerank=0) == expected


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"num_beams": 3}, "no option num_beams. Use beams"),
        ({"no_repeat_ngram_size": 3}, "Use block_ngrams"),
        ({"temprature": None}, "options are: beams, temperature"),
        ({"beams": 2, "rerank": 4}, "beams or rerank"),
        ({"rerank": -1}, "rerank cannot be -1"),
    ],
)
def test_a_wrong_option_gets_the_right_name(options, advice, trained, videos):
    with pytest.raises(VidparaError, match=advice):
        trained.generate(videos[0], **options)


def test_the_validation_loss_is_the_cross_entropy_a_token(trained, toy):
    data = world.data(toy, batch_size=1)
    losses = []
    for batch in data.val_dataloader():
        targets = torch.tensor([trained.vocabulary.encode(batch.examples[0].references[0])])
        logits = trained.eval()(trained.encode(batch.features, batch.mask), targets)
        losses.append(torch.nn.functional.cross_entropy(logits[0], targets[0]).item())
    assert world.trainer().validate(trained, data, verbose=False)[0]["val/loss"] == pytest.approx(np.mean(losses), 1e-4)


@pytest.mark.parametrize("objective", ["embedding", "likelihood", "reinforce"])
def test_it_trains_and_validates_with_bfloat16_weights(objective, data):
    model = MemoryParagraphCaptioner.for_data(data, **QUICK, keyframes="learned", objective=objective, rerank=2)
    trainer = world.trainer(precision="bf16-true", limit_train_batches=1)
    trainer.fit(model, data)
    assert model.project.weight.dtype == torch.bfloat16
    assert all(value.isfinite() for value in trainer.callback_metrics.values())


def test_with_no_likelihood_weight_the_references_reach_the_loss_only_through_the_reward(trained, data):
    def loss(weight):
        model = copy.deepcopy(trained).adapt(data, objective="reinforce", likelihood_weight=weight)
        model.trainer, logged = world.trainer(), {}
        model.trainer.datamodule, model.log_losses = data, lambda batch, loss, **terms: logged.update(terms, loss=loss)
        torch.manual_seed(0)
        model.training_step(next(iter(data.test_dataloader())))
        return logged

    mixed, alone = loss(0.1), loss(0)
    assert alone["words"] == 0 < mixed["words"]
    torch.testing.assert_close(alone["loss"], mixed["loss"] - mixed["words"])
