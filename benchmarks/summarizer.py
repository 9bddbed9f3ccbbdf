"""Train CaptionSummarizer on real candidate captions for ActivityNet, and score three-sentence paragraphs."""

import random
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import lightning as L
from common import TRAINER, hardware, parser, print_scores

from vidpara import CandidateDataModule, Caption, CaptionSummarizer, Selection
from vidpara.data import Example
from vidpara.metrics import Evaluation, evaluate
from vidpara.models import RunFolder
from vidpara.stages import LSA, LexRank
from vidpara.text.labels import soft_labels
from vidpara.text.tokens import split_sentences, words

SENTENCES, EPOCHS = 3, 5
BLOCKING = Selection(SENTENCES, "trigram")
PAPERS = {"times": False, "agreement": False, "selection": None}


def load(data: Path) -> CandidateDataModule:
    references = [data / f"activitynet/anet_entities_{split}_{n}.json" for split in ("val", "test") for n in (1, 2)]
    return CandidateDataModule(
        data / "captions/candidates_train.json", references, test=data / "captions/candidates_test.json"
    )


def score(examples: Sequence[Example], choose: Callable[[Example], Sequence[Caption]]) -> Evaluation:
    predictions = {example.id: [caption.sentence for caption in choose(example)] for example in examples}
    return evaluate(predictions, {e.id: e.references for e in examples}, metrics=["bleu4", "cider", "rep4"])


def untimed(example: Example) -> list[str]:
    """Return the candidates as plain strings, in time order."""
    return [caption.text for caption in sorted(example.candidates, key=lambda caption: caption.span)]


def by(scores: Callable[[Example], Sequence[float]], select: Selection) -> Callable[[Example], list[Caption]]:
    return lambda e: select([replace(c, score=value) for c, value in zip(e.candidates, scores(e), strict=True)])


def true_labels(example: Example) -> list[float]:
    gold = [words(sentence) for text in example.references for sentence in split_sentences(text)]
    return soft_labels([words(caption.text) for caption in example.candidates], gold)


def main() -> None:
    flags = parser(__doc__)
    flags.add_argument("--output", type=Path, help="keep the runs, and OUTPUT/summarizer in half precision")
    flags.add_argument("--split", default="test", choices=["val", "test"], help="what to score; tune on val")
    options = flags.parse_args()
    data, scratch = load(options.data), tempfile.TemporaryDirectory()
    output = options.output or Path(scratch.name)

    def train(name: str, **settings: Any) -> CaptionSummarizer:
        L.seed_everything(0, verbose=False)
        began, run = time.perf_counter(), RunFolder(output / name)
        trainer = L.Trainer(max_epochs=EPOCHS, check_val_every_n_epoch=EPOCHS, devices=1, callbacks=[run], **TRAINER)
        run.fit(trainer, CaptionSummarizer.for_data(data, "small", sentences=SENTENCES, **settings), data)
        print(f"{name}: validation CIDEr {run.best:.1f}, {time.perf_counter() - began:.0f} s", flush=True)
        return CaptionSummarizer.from_pretrained(run.model)

    train("full").half().save_pretrained(output / "summarizer")
    full = CaptionSummarizer.from_pretrained(output / "summarizer")
    soft, hard = train("soft", **PAPERS), train("hard", **PAPERS, labels="hard")
    whole = replace(full.selection, max_sentences=SENTENCES)

    def chance(example: Example) -> list[float]:
        draws = random.Random(example.id)
        return [draws.uniform(0.3, 0.4) for _ in example.candidates]  # About the range of the trained scores.

    systems = {
        "Random": by(chance, BLOCKING),
        "LexRank": by(lambda e: LexRank().score(e.candidates), BLOCKING),
        "LSA": by(lambda e: LSA().score(e.candidates), BLOCKING),
        "Frozen encoder, hard labels": by(lambda e: hard.score(e.candidates), BLOCKING),
        "Frozen encoder, soft labels": by(lambda e: soft.score(e.candidates), BLOCKING),
        "The same, no blocking": by(lambda e: soft.score(e.candidates), Selection(SENTENCES, "none")),
        "With times and agreement": by(lambda e: full.score(e.candidates), BLOCKING),
        "With the set chosen as a whole too": lambda e: full.summarize(e.candidates, SENTENCES).captions,
        "The same, given no times": lambda e: full.summarize(untimed(e), SENTENCES).captions,
        "Random scores, set chosen as a whole": by(chance, whole),
        "Ceiling: the true soft labels": by(true_labels, BLOCKING),
    }
    print(f"\n{hardware()}. Split: {options.split}.\n")
    print_scores(
        {name: score(data.examples(options.split), choose) for name, choose in systems.items()}, ["bleu4", "rep4"]
    )


if __name__ == "__main__":
    main()
