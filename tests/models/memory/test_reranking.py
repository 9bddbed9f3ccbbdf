import copy

import numpy as np
import pytest
import torch

from tests.toys import world
from tests.toys.modules import MEMORY
from vidpara import MemoryParagraphCaptioner, VidparaError
from vidpara.metrics import Cider
from vidpara.models.memory.reranking import RIDGE, Reranker, draw_samples
from vidpara.models.search import Search
from vidpara.text.cider import CiderScorer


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


def test_it_is_a_ridge_regression_on_each_texts_cider():
    random = np.random.default_rng(0)
    *features, new = [random.standard_normal((rows, 3), np.float32) for rows in random.integers(1, 9, 13)]
    references = [[random.integers(9, size=6).tolist() for _ in range(1 + video % 2)] for video in range(12)]
    texts = random.integers(9, size=(4, 7)).tolist()

    pooled = np.array([[*rows.mean(0), *rows.max(0)] for rows in [*features, new]])
    pooled -= pooled[:-1].mean(0)
    pooled /= np.linalg.norm(pooled, axis=1, keepdims=True)
    x, query = pooled[:-1] - pooled[:-1].mean(0), pooled[-1] - pooled[:-1].mean(0)
    y = np.array([[CiderScorer(references)(text, group) for text in texts] for group in references])
    expected = y.mean(0) + query @ np.linalg.solve(x.T @ x + RIDGE * np.eye(6), x.T @ y)

    reranker, state = Reranker(), torch.get_rng_state()
    reranker.fit(features, references)
    assert torch.get_rng_state().equal(state)
    np.testing.assert_allclose(reranker(new, texts), expected, rtol=1e-4)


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
    def cider(**options):
        examples = data.splits["test"]
        paragraphs = blind.generate(list(map(data.video, examples)), **options)
        return Cider()([p.text for p in paragraphs], [e.references for e in examples], range(len(examples)))

    assert cider() > 1.5 * cider(rerank=0)
    assert cider(beams=1) == cider(rerank=0)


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
