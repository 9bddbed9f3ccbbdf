"""Train and score CaptionSummarizer on real candidate captions for ActivityNet, and time it.

The part "speed" needs sentence-transformers.
"""

import json
import random
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import lightning as L
import numpy as np
from common import TRAINER, hardware, parser, print_scores, print_table

from vidpara import CandidateDataModule, Caption, CaptionSummarizer, Selection
from vidpara.data import Example
from vidpara.metrics import Evaluation, evaluate
from vidpara.models import RunFolder
from vidpara.models.vpcsum.summarizer import network
from vidpara.models.vpcsum.summarizer.labels import soft_labels
from vidpara.runtime import Runtime
from vidpara.stages import LSA, LexRank
from vidpara.text.tokens import split_sentences, words

SENTENCES, EPOCHS = 3, 5
BLOCKING = Selection(SENTENCES, "trigram")
PAPERS = {"times": False, "agreement": False, "selection": None, "cover_timeline": False}
PARTS = ["ablations", "multilingual", "pretrained", "scaling", "speed"]
HOUR_WORDS = 9000
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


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


def train(data: CandidateDataModule, folder: Path, **settings: Any) -> CaptionSummarizer:
    L.seed_everything(0, verbose=False)
    began, run = time.perf_counter(), RunFolder(folder)
    trainer = L.Trainer(max_epochs=EPOCHS, check_val_every_n_epoch=EPOCHS, devices=1, callbacks=[run], **TRAINER)
    run.fit(trainer, CaptionSummarizer.for_data(data, "small", sentences=SENTENCES, **settings), data)
    print(f"{folder.name}: validation CIDEr {run.best:.1f}, {time.perf_counter() - began:.0f} s", flush=True)
    return CaptionSummarizer.from_pretrained(run.model)


def ablations(data: CandidateDataModule, split: str, output: Path) -> None:
    """Train the English model and its ablations, and score them beside the baselines."""
    train(data, output / "full").half().save_pretrained(output / "summarizer")
    full = CaptionSummarizer.from_pretrained(output / "summarizer")
    soft, hard = train(data, output / "soft", **PAPERS), train(data, output / "hard", **PAPERS, labels="hard")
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
        "Random scores, set chosen as a whole": by(chance, whole),
        "Ceiling: the true soft labels": by(true_labels, BLOCKING),
    }
    print_scores({name: score(data.examples(split), choose) for name, choose in systems.items()}, ["bleu4", "rep4"])


def pretrained(name: str, examples: Sequence[Example], folder: Path) -> None:
    """Score a saved model on the candidates, and count the recipe steps that it keeps when it has no limit."""
    model = CaptionSummarizer.from_pretrained(name)
    recipes = json.loads((folder / "youcook2/yc2_val_anet_format.json").read_text()).values()
    steps = [recipe["sentences"] for recipe in recipes]
    kept = sum(len(paragraph.captions) for paragraph in model.summarize(steps))
    print(f"{kept:,} of YouCookII's {sum(map(len, steps)):,} validation steps are kept.")
    references, systems = {example.id: example.references for example in examples}, {}
    for label, videos in {"With times": [e.candidates for e in examples], "Without": map(untimed, examples)}.items():
        paragraphs = ([c.sentence for c in found.captions] for found in model.summarize(list(videos), SENTENCES))
        predictions = dict(zip(references, paragraphs, strict=True))
        systems[label] = evaluate(predictions, references, metrics=["bleu4", "cider", "rep4"])
    print_scores(systems, ["bleu4", "rep4"])


def scaling(folder: Path) -> None:
    """Time selection alone, on real untimed sentences with random scores and embeddings, so that few are repeats."""
    videos = json.loads((folder / "activitynet/train.json").read_text()).values()
    texts, draws = [text for video in videos for text in video["sentences"]], np.random.default_rng(0)
    captions = [Caption(text, score=draws.random()) for text in texts[:20_000]]
    embeddings = draws.standard_normal((len(captions), 384), np.float32)
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    Selection(keep_distinct=True, max_sentences=1)(captions)  # Fill the cache of word stems.
    default, sizes = CaptionSummarizer.from_pretrained().selection, (200, 2_000, 20_000)

    def seconds(select: Selection, size: int) -> str:
        began = time.process_time()
        select(captions[:size], embeddings[:size])
        return f"{time.process_time() - began:.2f}"

    limits = {"No limit": default, "`max_sentences=200`": replace(default, max_sentences=200)}
    rows = [[name, *(seconds(select, size) for size in sizes)] for name, select in limits.items()]
    print_table(["CPU seconds", *(f"{size:,} captions" for size in sizes)], rows)


def speed(examples: Sequence[Example], folder: Path) -> None:
    """Time `summarize` against only encoding its distinct sentences, in turns, with no embedding cached."""
    from sentence_transformers import SentenceTransformer

    model, transcripts = map(CaptionSummarizer.from_pretrained, ("summarizer-activitynet", "summarizer-transcripts"))
    name, dtype = model.hparams.encoder, Runtime.choose("cpu").dtype
    plain, alike = SentenceTransformer(name, device="cpu"), SentenceTransformer(name, device="cpu").to(dtype)

    def distinct(videos: Sequence[Sequence[Caption]]) -> list[str]:
        return sorted({caption.sentence for captions in videos for caption in captions})

    def seconds(work: Callable[[Any], object], given: Any) -> float:
        network._known_vectors.cache_clear()
        began = time.process_time()
        work(given)
        return time.process_time() - began

    ways: dict[str, Callable[[Any], object]] = {
        "`summarize`, as a batch": lambda videos: model.summarize(videos, SENTENCES),
        "`summarize`, in a loop": lambda videos: [model.summarize(captions, SENTENCES) for captions in videos],
        "sentence-transformers' `encode`": lambda videos: plain.encode(distinct(videos)),
        f"The same, in {dtype}": lambda videos: alike.encode(distinct(videos)),
    }
    turns = [[list(e.candidates) for e in examples[start : start + 50]] for start in range(0, 200, 50)]
    times = np.array([[seconds(work, videos) for work in ways.values()] for videos in turns])[1:].mean(0) / 50
    rows = [[way, f"{1000 * cost:.0f}", f"{cost / times[2]:.2f}"] for way, cost in zip(ways, times, strict=True)]
    print_table(["", "CPU ms a video", "Against `encode`"], rows)

    meetings = json.loads((folder / "summaries/meetings/test_whole.json").read_text()).values()
    text = min((" ".join(m["sentences"]) for m in meetings), key=lambda text: abs(len(text.split()) - HOUR_WORDS))
    transcripts.summarize("This loads the model.")
    print(f"A meeting of {len(text.split()):,} words, as one string: {seconds(transcripts.summarize, text):.1f} s.")


def main() -> None:
    flags = parser(__doc__)
    flags.add_argument("--part", default="ablations", choices=PARTS)
    flags.add_argument("--model", default="summarizer-activitynet", help="what the part 'pretrained' scores")
    flags.add_argument("--output", type=Path, help="keep the runs, and OUTPUT/summarizer in half precision")
    flags.add_argument("--split", default="test", choices=["val", "test"], help="what to score; tune on val")
    options = flags.parse_args()
    data, scratch = load(options.data), tempfile.TemporaryDirectory()
    output = options.output or Path(scratch.name)
    print(f"{hardware()}. Split: {options.split}.\n")
    match options.part:
        case "ablations":
            ablations(data, options.split, output)
        case "multilingual":
            train(data, output / "multilingual", encoder=MULTILINGUAL).half().save_pretrained(output / "summarizer")
        case "pretrained":
            pretrained(options.model, data.examples(options.split), options.data)
        case "scaling":
            scaling(options.data)
        case "speed":
            speed(data.examples(options.split), options.data)


if __name__ == "__main__":
    main()
