import copy
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from tests.toys import world
from tests.toys.modules import MEMORY
from vidpara import MemoryParagraphCaptioner, VidparaError
from vidpara.metrics import Cider
from vidpara.models.memory import reranking
from vidpara.models.memory.reranking import RIDGE, Reranker, draw_samples
from vidpara.models.search import Search
from vidpara.text import cider

SAVED_BY_0_2_0 = Path(__file__).parents[2] / "fixtures/videos-0.2.0/finished"


@pytest.fixture(scope="module")
def data(toy):
    return world.data(toy)


@pytest.fixture(scope="module")
def blind(data):
    """A captioner that has learned the sentences, and cannot see which of them a video shows."""
    torch.manual_seed(0)
    settings = {"exposure": False, "decay": False, "unlikelihood": False, "dropout": 0.0, "feature_dropout": 1.0}
    model = MemoryParagraphCaptioner.for_data(data, **MEMORY, **settings, learning_rate=1e-2, frozen=["project"])
    torch.nn.init.zeros_(model.project.weight)
    world.trainer(12, limit_val_batches=0).fit(model, data)
    return model


def test_it_is_a_ridge_regression_on_each_texts_cider(monkeypatch):
    monkeypatch.setattr(cider, "ORDERS", reranking.ORDERS)
    monkeypatch.setattr(reranking, "MIN_VIDEOS", 1)
    random = np.random.default_rng(0)
    *features, new = [random.standard_normal((rows, 3), np.float32) for rows in random.integers(1, 9, 13)]
    references = [[random.permutation(range(4, 13))[:6].tolist() for _ in range(1 + video % 2)] for video in range(12)]
    texts = [random.integers(4, 14, size=length).tolist() for length in (2, 6, 7, 15)]

    pooled = np.array([[*rows.mean(0), *rows.max(0)] for rows in [*features, new]])
    pooled -= pooled[:-1].mean(0)
    pooled /= np.linalg.norm(pooled, axis=1, keepdims=True)
    x, query = pooled[:-1] - pooled[:-1].mean(0), pooled[-1] - pooled[:-1].mean(0)
    y = np.array([[cider.CiderScorer(references)(text, group) for text in texts] for group in references])
    expected = y.mean(0) + query @ np.linalg.solve(x.T @ x + RIDGE * np.eye(6), x.T @ y)

    reranker, state = Reranker(), torch.get_rng_state()
    reranker.fit(features, references)
    assert torch.get_rng_state().equal(state)
    np.testing.assert_allclose(reranker(new, texts), expected, rtol=1e-4)


def test_it_holds_only_words_and_pairs_that_three_videos_share():
    features = np.eye(6, dtype=np.float32)[:, None]
    reranker, other = Reranker(), Reranker()
    common, pair = [[4, 5, 6]] * 3 + [[7, 5, 4]] * 3, [[], [], [], [], [8, 9], [8, 9]]
    reranker.fit(features, [[[*a, *b, 20 + video]] for video, (a, b) in enumerate(zip(common, pair, strict=True))])
    other.fit(features, [[[*a, *b[::-1], 40 - video]] for video, (a, b) in enumerate(zip(common, pair, strict=True))])
    assert sorted(reranker.ngrams.tolist()) == [[4, 0], [4, 5], [5, 0], [5, 4], [5, 6], [6, 0], [7, 0], [7, 5]]
    torch.testing.assert_close(reranker.state_dict(), other.state_dict())  # The rarer words leave no trace.


def test_a_paragraph_of_rare_words_is_not_traded_for_one_of_common_words():
    features, reranker = np.eye(5, dtype=np.float32)[:, None], Reranker()
    reranker.fit(features, [[[4, 5]], [[4, 5]], [[4, 5]], [[6, 7]], [[8, 9]]])
    assert reranker(features[3], [[6, 7], [4, 5]]).argmax() == 1
    assert reranker.choose(features[3], [[6, 7], [4, 5]]) == 0
    assert reranker.choose(features[0], [[4, 4], [4, 5]]) == 1


def test_a_reranker_of_0_2_0_opens_as_if_fitted_today_and_is_saved_without_its_text(tmp_path):
    old, model = (
        load_file(SAVED_BY_0_2_0 / "model.safetensors"),
        MemoryParagraphCaptioner.from_pretrained(SAVED_BY_0_2_0),
    )
    references = [[text.tolist()] for text in old["reranker.tokens"].split(old["reranker.lengths"].tolist())]
    expected = reranking._regress(old["reranker.coefficients"], references)
    model.save_pretrained(tmp_path)
    saved = {name[9:]: x for name, x in load_file(tmp_path / "model.safetensors").items() if "reranker." in name}
    assert saved.keys() == {"centre", "offset", "components", *expected}
    torch.testing.assert_close({name: saved[name] for name in expected}, expected)
    assert len(saved["ngrams"])
    assert model.generate(np.ones((3, model.feature_spec.width), np.float32)).text


def test_samples_follow_the_tempered_distribution_and_the_first_is_greedy():
    class Fixed:
        def step(self, tokens):
            return torch.tensor([0, 0, 0, 0, 0.5, 0.3, 0.2]).log().repeat(len(tokens), 1), torch.ones(len(tokens), 1)

    search = Search(rerank=4000, temperature=0.5)
    (tokens, _), (again, _) = draw_samples(lambda rows: Fixed(), torch.arange(2), 1, search)
    assert tokens[0] == 4
    assert tokens.equal(again)
    np.testing.assert_allclose(tokens[:, 0].bincount()[4:] / 4001, np.array([25, 9, 4]) / 38, atol=0.03)


def test_reranking_brings_in_what_the_decoder_missed(blind, data):
    def score(**options):
        examples = data.splits["test"]
        paragraphs = blind.generate(list(map(data.video, examples)), **options)
        return Cider()([p.text for p in paragraphs], [e.references for e in examples], range(len(examples)))

    assert score() > 1.5 * score(rerank=0)
    assert score(beams=1) == score(rerank=0)


def test_a_reranked_paragraph_does_not_depend_on_its_batch(blind, data):
    model, videos = copy.deepcopy(blind).double(), list(map(data.video, data.splits["test"][:3]))
    for together, video in zip(model.generate(videos, rerank=8), videos, strict=True):
        alone = model.generate(video, rerank=8)
        assert alone == together
        np.testing.assert_allclose(alone.attention.weights, together.attention.weights, atol=1e-6)


def test_a_model_saved_without_one_says_how_to_fit_one(data, tmp_path):
    plain = MemoryParagraphCaptioner.for_data(data, "paper", **MEMORY)
    assert not any(name.startswith("reranker") for name in plain.state_dict())
    plain.save_pretrained(tmp_path)
    model, video = MemoryParagraphCaptioner.from_pretrained(tmp_path, rerank=2), data.video(data.splits["test"][0])
    with pytest.raises(VidparaError, match=r"no reranker.*adapt"):
        model.generate(video)
    assert model.adapt(data).generate(video).text
