"""The work that speed.py times, at the papers' sizes: each a fast and a plain version with the same weights."""

import copy
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from literal_memory import LiteralRun, literal_hidden
from plain_proposals import DenseMatching, UncachedRun, loop_soft_nms
from pycocoevalcap.cider.cider_scorer import CiderScorer
from torch import Tensor

from vidpara import MemoryParagraphCaptioner, ProposalCaptioner, Segment, Video
from vidpara.data import Batch, Example
from vidpara.models.losses import Rewards
from vidpara.models.memory.encoder import Clips
from vidpara.models.search import Search, decode, shifted
from vidpara.models.vpcsum.proposal_net import BMN
from vidpara.spans import soft_nms
from vidpara.storage.features import from_array
from vidpara.text.vocabulary import END

WORDS = [f"w{number}" for number in range(10_242)]

# Multiply-adds: of the memory captioner for each clip, and for each word; and of its output layer.
ENCODING, KEYS_AND_VALUES = 4096 * 512 + 3 * 12 * 512**2, 7 * 512**2
DECODING, OUTPUT = 3 * 14 * 512**2, 512 * len(WORDS)


class Pair(NamedTuple):
    """Both versions return what is compared. `operations` and `bytes` are lower bounds on the fast one's work."""

    fast: Callable[[], Any]
    plain: Callable[[], Any]
    operations: float
    bytes: float = 0
    modules: tuple[torch.nn.Module, ...] = ()  # Timed in train mode, and compared without dropout.


class _Literal(MemoryParagraphCaptioner):
    def forward(self, clips: Clips, targets: Tensor) -> Tensor:
        return self.decoder.logits(literal_hidden(self.decoder, shifted(targets), clips.vectors, clips.mask))

    def _start(self, clips: Clips) -> Any:
        return _LiteralStepper(self.decoder, clips.vectors, clips.mask, self.hparams.max_words + 1)


class _LiteralStepper(LiteralRun):
    def step(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        return self.decoder.logits(self.hidden(tokens)), self.attentions[-1]


class _CocoRewards(Rewards):
    """Takes CIDEr from pycocoevalcap, with the training set's document frequencies counted once."""

    def __init__(self, corpus: list[list[list[int]]]) -> None:
        super().__init__(corpus, {END})
        counter = CiderScorer()
        for references in corpus:
            counter += None, list(map(self._text, references))
        counter.compute_doc_freq()
        self.frequencies, self.videos = defaultdict(float, counter.document_frequency), len(corpus)

    def relevance(self, text: list[int], references: list[list[int]]) -> float:
        scorer = CiderScorer(self._text(text), list(map(self._text, references)))
        scorer.document_frequency = self.frequencies
        scorer.crefs += [[]] * (self.videos - 1)  # It takes the corpus's size from this list.
        return float(scorer.compute_cider()[0])

    def _text(self, ids: list[int]) -> str:
        return " ".join(map(str, self._words(ids)))


def _captioners(device: torch.device, clips: int, words: int, **settings: Any) -> list[MemoryParagraphCaptioner]:
    settings = {"max_clips": clips, "max_words": words - 1, "keyframes": "all"} | settings
    fast = MemoryParagraphCaptioner({"width": 4096}, WORDS, **{"cuda_graphs": True} | settings)
    plain = _Literal({"width": 4096}, WORDS, **settings | {"cuda_graphs": False})
    fast.decoder.embedding.weight.data[END] = 0  # Its logit never wins, so every text has all its words.
    plain.load_state_dict(fast.state_dict())
    for model in (fast, plain):
        model.to(device).log_losses = lambda batch, loss, **parts: loss
    return [fast, plain]


def _batch(device: torch.device, size: int, clips: int, words: int) -> Batch:
    random = np.random.default_rng(0)
    examples = [Example(str(number), (" ".join(random.choice(WORDS, words - 1)),)) for number in range(size)]
    return Batch.collate([(e, from_array(random.standard_normal((clips, 4096), np.float32), "")) for e in examples]).to(
        device
    )


def _stepper(model: MemoryParagraphCaptioner, batch: Batch) -> Callable[[], list[Tensor]]:
    def step() -> list[Tensor]:
        torch.manual_seed(0)
        model.zero_grad()
        (loss := model.training_step(batch)).backward()
        return [loss.detach(), model.project.bias.grad]

    return step


def memory_train(device: torch.device, clips: int = 150, words: int = 60, **settings: Any) -> Pair:
    models, batch = _captioners(device, clips, words, **settings), _batch(device, 10, clips, words)
    operations = 6 * 10 * (clips * (ENCODING + KEYS_AND_VALUES) + words * (DECODING + OUTPUT))
    return Pair(*(_stepper(model, batch) for model in models), operations, 4 * 2 * words * DECODING, tuple(models))


def memory_decode(
    device: torch.device, clips: int = 150, words: int = 60, size: int = 16, kept: float = 1.0, **settings: Any
) -> Pair:
    models = [model.eval() for model in _captioners(device, clips, words, **settings)]
    batch = _batch(device, size, clips, words)
    with torch.no_grad():
        encoded = models[0].encode(batch.features, batch.mask).keyframes(kept)
    ways = (torch.no_grad()(lambda model=model: model._search(encoded, Search()).tokens) for model in models)
    operations = 2 * size * (clips * KEYS_AND_VALUES + words * (DECODING + OUTPUT))
    return Pair(*ways, operations, 4 * words * (DECODING + OUTPUT + size * clips * 7 * 512))


def memory_rl(device: torch.device, **settings: Any) -> Pair:
    models, batch = _captioners(device, 150, 60, objective="reinforce", **settings), _batch(device, 10, 150, 60)
    corpus = [[models[0].vocabulary.encode(example.references[0])] for example in batch.examples]
    models[0]._rewards, models[1]._rewards = Rewards(corpus, {END}), _CocoRewards(corpus)
    operations = 10 * (6 * 150 * (ENCODING + KEYS_AND_VALUES) + 16 * 60 * (DECODING + OUTPUT))
    return Pair(*(_stepper(model, batch) for model in models), operations, 4 * 60 * (3 * DECODING + OUTPUT))


def bmn(device: torch.device, size: int = 2) -> Pair:
    fast, x = BMN(400, 256, 32).to(device), torch.randn(size, 100, 400, device=device)
    plain = copy.deepcopy(fast)
    plain.matching = DenseMatching(plain.matching, 100)

    def step(network: BMN) -> list[Tensor]:
        network.zero_grad()
        (confidence := network(x).confidence()).sum().backward()
        return [confidence.detach(), network.prepare[0].bias.grad]

    return Pair(lambda: step(fast), lambda: step(plain), 3 * size * (1.33e9 + 7.2e9))


def proposal_captions(device: torch.device, proposals: int = 100) -> Pair:
    """Proposals of random lengths in a two-minute video, at two rows a second."""
    settings = ProposalCaptioner.preset("paper", {"architecture": "vtransformer"})
    model = ProposalCaptioner({"width": 3072}, WORDS[:3740], architecture="vtransformer", **settings).to(device).eval()
    model.network.out.bias.data[END] = -1e4
    random, steps = np.random.default_rng(0), model.hparams.max_words + 1
    video = Video(from_array(random.standard_normal((240, 3072)), "", 0.5))
    segments = sorted(Segment(*sorted(random.uniform(0, 120, 2))) for _ in range(proposals))
    events = model._events(model.stack([video]), [video], [segments])

    @torch.no_grad()
    def plain() -> Tensor:
        return decode(UncachedRun(model.network, model.network.encode(events), events.mask), events.mask, steps).tokens

    operations = 2 * (int(events.mask.sum()) * 16 * 768**2 + proposals * steps * (16 * 768**2 + 768 * 3744))
    return Pair(lambda: model._write(events, Search()), plain, operations)


def nms(device: torch.device) -> Pair:
    first, last = np.triu_indices(100)
    spans, scores = np.stack([first, last + 1], 1) / 100, np.random.default_rng(0).random(len(first))
    ways = lambda: soft_nms(spans, scores, 100), lambda: loop_soft_nms(spans.tolist(), scores.tolist(), 100)
    return Pair(*(lambda way=way: torch.tensor(way()) for way in ways), 0, 100 * 3 * 8 * len(scores))


PAIRS = {
    "memory_train": memory_train,
    "memory_decode": memory_decode,
    "memory_rl": memory_rl,
    "bmn": bmn,
    "proposal_captions": proposal_captions,
    "soft_nms": nms,
}
