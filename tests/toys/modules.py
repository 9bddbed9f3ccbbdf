"""Tiny settings of every module, and a third party's own."""

from typing import NamedTuple

import torch

from tests.toys import seq2seq, world
from tests.toys.vlm import VLMCase
from vidpara import (
    Caption,
    CaptionSummarizer,
    ESGNScorer,
    MemoryParagraphCaptioner,
    Paragraph,
    ProposalCaptioner,
    ProposalNet,
)
from vidpara.models import VidparaModule
from vidpara.models.writer.module import ParagraphWriter

MEMORY = {"width": 32, "heads": 2, "encoder_layers": 1, "decoder_layers": 1, "feedforward": 32, "embedding_width": 8}
_PLAIN = {"exposure": False, "decay": False, "unlikelihood": False}
_LEARNED = {"keyframes": "learned"}
MEMORY_ABLATIONS = {  # Tables 3 and 4 of Song et al., and Figure 2's baseline.
    "vanilla": _PLAIN,
    "exposure": _PLAIN | {"exposure": True},
    "decay": _PLAIN | {"decay": True},
    "both memories": {"unlikelihood": False},
    "unlikelihood": {},
    "relevance reward": {"objective": "reinforce", "diversity_weight": 0},
    "both rewards": {"objective": "reinforce"},
    "keyframes alone": _LEARNED | {"reconstruction_weight": 0, "sparsity_weight": 0},
    "reconstruction": _LEARNED | {"sparsity_weight": 0},
    "sparsity": _LEARNED | {"reconstruction_weight": 0},
    "keyframes": _LEARNED,
    "keyframes reinforced": _LEARNED | {"objective": "reinforce"},
    "embedding": _LEARNED | {"objective": "embedding"},
    "uniform": {"keyframes": "uniform"},
    "frozen encoder": {"frozen": ["encoder"]},
}


class FirstAction(VidparaModule):
    """A researcher's own module, built on the public base class alone."""

    def __init__(self, features, dropout=0.1, learning_rate=0.01):
        super().__init__()
        self.save_hyperparameters(logger=False)
        self.net = torch.nn.Sequential(torch.nn.Dropout(dropout), torch.nn.Linear(features["width"], 4))

    def training_step(self, batch, batch_idx):
        truth = torch.tensor([world.SENTENCES.index(example.events[0].text) for example in batch.examples])
        return self.log_losses(
            batch, torch.nn.functional.cross_entropy(self.net(batch.features[:, 0]), truth.to(self.device))
        )

    def predict_step(self, batch, batch_idx=0):
        return [self.generate(video) for video in batch.videos]

    def generate(self, video):
        action = self.net[1](self.stack([video])[0, 0]).argmax()
        return Paragraph([Caption(world.SENTENCES[action])])

    def configure_optimizers(self):
        return self.adam(self.hparams.learning_rate, lambda step: 1.0)


class Case(NamedTuple):
    module: type
    settings: dict
    infer: object  # (model, video, example) -> something comparable

    def data(self, toy, **options):
        if self.module in (CaptionSummarizer, ESGNScorer, ParagraphWriter):
            return world.candidate_data(toy, **options)
        return world.data(toy, **options)

    def build(self, toy, data, **changes):
        backbone = {"encoder": str(toy / "bert")} if self.module is CaptionSummarizer else {}
        if self.module is ParagraphWriter:
            backbone = {"model": seq2seq.t5(toy / "t5")}
        torch.manual_seed(0)
        return self.module.for_data(data, **self.settings | backbone | changes)


def _generate(model, video, _):
    return model.generate(video)


def _caption(model, video, example):
    return model.caption(video, example.spans)


def _summarize(model, _, example):
    return model.summarize(example.candidates)


PROPOSER = {"steps": 12, "width": 16, "samples": 4, "proposals": 6, "feature_dropout": 0.0}
CAPTIONER = {"width": 32, "heads": 2, "layers": 1, "feedforward": 32, "word_width": 8, "feature_dropout": 0.0}
SCORER = {"width": 32, "heads": 2, "layers": 1, "feedforward": 32}
WRITER = {"rank": 2, "instruction": "", "max_output_tokens": 14, "samples": 2}
CASES = {
    "memory": Case(MemoryParagraphCaptioner, MEMORY | _LEARNED, _generate),
    "proposals": Case(ProposalNet, PROPOSER, lambda model, video, _: model.propose(video)),
    "tsrm": Case(ProposalCaptioner, CAPTIONER | {"architecture": "tsrm"}, _caption),
    "vtransformer": Case(ProposalCaptioner, CAPTIONER | {"average_weights": True}, _caption),
    "mart": Case(ProposalCaptioner, CAPTIONER | {"architecture": "mart"}, _caption),
    "transformer_xl": Case(ProposalCaptioner, CAPTIONER | {"architecture": "transformer_xl"}, _caption),
    "esgn": Case(ESGNScorer, SCORER, lambda model, video, example: model.score(example.candidates, video)),
    "summarizer": Case(CaptionSummarizer, SCORER, _summarize),
    "bert summarizer": Case(CaptionSummarizer, SCORER | {"preset": "paper", "max_tokens": 64}, _summarize),
    "writer": Case(ParagraphWriter, WRITER, lambda model, _, example: model.write(example.candidates)),
    "vlm": VLMCase(),
    "third party": Case(FirstAction, {}, _generate),
}
