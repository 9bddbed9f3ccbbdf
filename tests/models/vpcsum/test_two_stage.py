"""ProposalNet, ProposalCaptioner and ESGNScorer."""

import numpy as np
import pytest
import torch
from torch.nn.utils import prune

from tests.toys import world
from tests.toys.modules import CASES
from vidpara import Caption, ProposalCaptioner, VidparaError
from vidpara.data import Event, Example
from vidpara.metrics import AverageRecall
from vidpara.models.search import Search, forbid
from vidpara.models.vpcsum.proposal_captioner.segments import on_proposals
from vidpara.text.vocabulary import PAD

ARCHITECTURES = ["tsrm", "vtransformer", "mart", "transformer_xl"]


def trained(name, toy, epochs, data=None, **settings):
    data = data or CASES[name].data(toy)
    model = CASES[name].build(toy, data, **settings)
    world.trainer(epochs, limit_val_batches=0).fit(model, data)
    return model, data


def test_proposals_find_a_boundary_that_only_the_features_show(toy):
    model, data = trained("proposals", toy, 40, learning_rate=5e-3, decay_after=35, steps=16, width=32)
    examples = data.splits["test"]
    shares = [np.array(model.propose(data.video(e)))[:, :2] / e.duration for e in examples]

    def recall(proposals):
        scaled = [spans * e.duration for spans, e in zip(proposals, examples, strict=True)]
        return AverageRecall()(scaled, [e.spans for e in examples], [e.id for e in examples])["auc"]

    assert recall(shares) > max(80, recall(shares[1:] + shares[:1]) + 5)


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_captioners_learn_to_name_the_segments_action(name, toy):
    model, data = trained(name, toy, 20, learning_rate=1e-2, dropout=0.0)
    for example in data.splits["test"]:
        captions = model.caption(data.video(example), example.spans[::-1])
        assert [(c.text, c.start, c.end) for c in captions] == list(example.events[::-1])


@pytest.mark.parametrize("beams", [1, 3])
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_cached_decoding_equals_uncached_in_any_batch(name, beams, toy):
    model, data = trained(name, toy, 2, learning_rate=1e-2)
    model, examples = model.double().eval(), data.splits["test"][:3]
    videos = [data.video(example) for example in examples]
    segments = [examples[0].spans, examples[1].spans[:1], [*examples[2].spans, examples[2].spans[1]._replace(end=99)]]
    together = model._caption(videos, segments, Search(beams))
    assert together == [model.caption(*pair, beams=beams) for pair in zip(videos, segments, strict=True)]

    events = model._events(model.stack(videos), videos, segments)
    tokens = model._write(events, Search())
    logits = model.network(events, tokens).detach()  # Every word at once, from scratch.
    uncached = torch.cat([forbid(logits[:, :1], True), forbid(logits[:, 1:], False)], 1).argmax(2)
    assert uncached[tokens != PAD].equal(tokens[tokens != PAD])


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_only_vtransformer_ignores_the_other_events(name, toy):
    model, data = trained(name, toy, 1)
    example = data.splits["test"][0]
    videos, targets = [data.video(example)], torch.tensor([[5, 6, 2]])

    def last_logits(spans):
        return model.eval().network(
            model._events(model.stack(videos), videos, [spans]), targets.expand(len(spans), -1)
        )[-1]

    assert torch.allclose(last_logits(example.spans), last_logits(example.spans[1:]), atol=1e-6) == (
        name == "vtransformer"
    )


@pytest.mark.parametrize("name", ["proposals", *ARCHITECTURES, "esgn"])
def test_a_pruned_model_trains_and_its_validation_loss_is_repeatable(name, toy):
    data = CASES[name].data(toy)
    model, trainer = CASES[name].build(toy, data), world.trainer(limit_train_batches=2)
    layers = [layer for layer in model.modules() if isinstance(layer, torch.nn.Linear | torch.nn.Conv1d)]
    for layer in layers:
        prune.l1_unstructured(layer, "weight", 0.5)
    before = [layer.weight_orig.clone() for layer in layers]
    trainer.fit(model, data)
    assert not any(layer.weight_orig.equal(weight) for layer, weight in zip(layers, before, strict=True))
    assert 0 < trainer.callback_metrics["val/loss"] == trainer.validate(model, data, verbose=False)[0]["val/loss"]


def test_predicted_segments_take_their_events_sentences():
    proposals = [Caption("", start=start, end=end) for start, end in [(0, 9), (0, 12), (30, 40)]]
    example = Example("a", ("x",), (Event("long", 0, 10), Event("short", 10, 12)), candidates=tuple(proposals))
    assert on_proposals(example, 24) == [("long", 0, 9), ("short", 0, 12)]


@pytest.mark.parametrize("settings", [{"segments": "predicted"}, {"objective": "reinforce"}])
def test_the_other_ways_to_train_a_captioner(settings, toy):
    data = world.candidate_data(toy)
    before = CASES["tsrm"].build(toy, data, **settings).network.out.weight
    after = trained("tsrm", toy, 1, data, **settings)[0].network.out.weight
    assert after.isfinite().all()
    assert not after.equal(before)


def test_published_settings_follow_the_architecture_and_mart_takes_glove(toy, tmp_path):
    (tmp_path / "glove.txt").write_text("zebra 0 0 0\ndog 1 2 3\n")
    settings = {"architecture": "mart", "word_vectors": str(tmp_path / "glove.txt")}
    model = ProposalCaptioner.for_data(world.data(toy), "paper", **settings, word_width=3, width=24)
    assert (model.settings.heads, model.settings.label_smoothing) == (12, 0.1)
    assert model.network.embedding.weight[model.vocabulary.encode("dog")[0]].tolist() == [1, 2, 3]
    with pytest.raises(VidparaError, match="3 wide"):
        ProposalCaptioner.for_data(world.data(toy), **settings)


def test_esgn_points_at_the_events_that_the_features_show(toy):
    data = world.candidate_data(toy)

    def with_decoys(example):  # As likely as the true spans, to a model that knows only times.
        other = example.duration - example.events[0].end + (3 if example.duration == 2 * example.events[0].end else 0)
        decoys = Caption("", start=0, end=other), Caption("", start=other, end=example.duration)
        return example._replace(candidates=example.candidates + decoys)

    data = data.with_splits(**{name: list(map(with_decoys, examples)) for name, examples in data.splits.items()})
    model, _ = trained("esgn", toy, 60, data, learning_rate=5e-3, halve_every=20, feature_dropout=0.0, dropout=0.0)
    examples = data.splits["test"]
    chosen = [model.select(data.video(e), [c.span for c in e.candidates]) for e in examples]
    assert (
        np.mean(
            [span[:2] in [s[:2] for s in some] for e, some in zip(examples, chosen, strict=True) for span in e.spans]
        )
        > 0.75
    )
    assert all(len(some) == 2 for some in chosen)
    scores = np.array([model.score(e.candidates, data.video(e)) for e in examples]).mean(0)
    assert scores[2:4].min() > 0.8 > 0.6 > scores[:2].max()


@pytest.mark.parametrize("name", ["proposals", *ARCHITECTURES, "esgn", "summarizer", "bert summarizer"])
def test_whole_batches_of_awkward_videos_give_no_nan(name, toy):
    data = CASES[name].data(toy, batch_size=1)
    good, *others = data.splits["train"][:5]
    blank, twice = Caption(" ", start=0, end=0), Caption("Same.", start=1, end=2)
    changes = [{"events": ()}, {"candidates": ()}, {"candidates": (blank,)}, {"candidates": (twice, twice)}]
    awkward = [good, *(example._replace(**change) for example, change in zip(others, changes, strict=True))]
    model, trainer = CASES[name].build(toy, data), world.trainer()
    trainer.fit(model, data.with_splits(train=awkward, val=awkward))
    assert all(value.isfinite().all() for value in [*trainer.callback_metrics.values(), *model.parameters()])


def test_a_one_row_video_and_empty_lists(toy):
    row, data = np.eye(world.WIDTH)[:1], world.candidate_data(toy)
    segments = CASES["proposals"].build(toy, data).propose(row)
    assert all(0 <= start < end <= 1 and score > 0 for start, end, score in segments)
    for name in ARCHITECTURES:
        captioner = CASES[name].build(toy, data)
        assert len(captions := captioner.caption(row, segments)) == len(segments)
        assert captioner.caption(row, []) == []
    scorer = CASES["esgn"].build(toy, data)
    assert all(0 < score < 1 for score in scorer.score(captions, row))
    assert scorer.score([], row) == scorer.select(row, []) == []
    with pytest.raises(VidparaError, match="timestamp"):
        scorer.score([Caption("No times.")], row)


@pytest.mark.parametrize("name", ["proposals", "tsrm", "esgn"])
def test_data_without_event_times_is_refused_at_once(name, toy):
    data = CASES[name].data(toy)
    with pytest.raises(VidparaError, match="learns from event times"):
        CASES[name].build(toy, data.with_splits(train=[e._replace(events=()) for e in data.splits["train"]]))
