"""Train memory-msrvtt, which ends in OUTPUT/round-2, and score it on clips and on home videos.

It continues memory-activitynet-text. A clip has one-sentence captions, so clips are also joined into longer videos,
and ActivityNet's paragraphs are mixed in, with embeddings of their sentences in place of frames.
"""

import math
import random
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import lightning as L
import numpy as np
import torch
from charades_mini import misassigned
from common import TRAINER, hardware, parser, print_table
from numpy.typing import NDArray

from vidpara import MemoryParagraphCaptioner, VideoTextDataModule
from vidpara.data import TextOnlyDataModule
from vidpara.metrics import evaluate
from vidpara.readers.captions import read_references
from vidpara.runtime import Runtime
from vidpara.text.tokens import ngrams
from vidpara.text.vocabulary import UNKNOWN, Vocabulary

START = "memory-activitynet-text"
SIGLIP = {"step": 1.0, "extractor": "google/siglip-base-patch16-224"}
NOT_VISIBLE = re.compile(
    r"\b(about|something|discuss\w*|explain\w*|describ\w*|narrat\w*|comment\w*|voice\w*|says?|saying|tell\w*|audio"
    r"|sounds?|music (is )?play\w*|background music)\b"
)
MAX_ROWS = 24
CAPTIONS = 12  # Kept for each clip.
PARAGRAPHS, DRAWS = 500, 4  # From ActivityNet, and how often each is laid out with new noise.
# Paragraphs for a single clip, paragraphs for a joined video, joined videos for each clip, and warm-up steps.
ROUNDS = [(8, 3, 1, 200), (3, 1, 3, 40)]

Rows = NDArray[np.float32]
Labelled = tuple[Rows, Sequence[str]]


def read_clips(folder: Path) -> VideoTextDataModule:
    tables = (folder / f"msrvtt/{split}.json" for split in ("train", "val", "test"))
    return VideoTextDataModule(*tables, features=folder / "msrvtt/siglip.h5", untimed_rows="references", **SIGLIP)


def best_captions(captions: list[list[str]], vocabulary: Vocabulary) -> Iterator[list[str]]:
    """For each clip, keep the captions of what can be seen that have no rare word and agree most with the others."""
    terms = [[{*text.split(), *ngrams(text.split(), 2)} for text in texts] for texts in captions]
    clips = Counter(term for sets in terms for term in set().union(*sets))
    weight = {term: math.log(len(captions) / count) ** 2 for term, count in clips.items()}
    for texts, sets in zip(captions, terms, strict=True):
        counts = Counter(term for own in sets for term in own)
        agreement = {
            text: math.fsum(weight[t] * (counts[t] - 1) for t in own) / math.fsum(weight[t] for t in own) ** 0.5
            for text, own in zip(texts, sets, strict=True)
            if not NOT_VISIBLE.search(text) and UNKNOWN not in vocabulary.encode(text)
        }
        yield sorted(agreement, key=agreement.__getitem__, reverse=True)[:CAPTIONS]


def unit(rows: Rows) -> Rows:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def joined(clips: Sequence[Labelled], paragraphs: int) -> Labelled:
    """Join clips into a video. Some are stretched, so that its length does not tell how many sentences it has."""
    parts, stretch = [], random.random() < 0.4
    for rows, _ in clips:
        count = random.randint(len(rows), MAX_ROWS // len(clips)) if stretch else len(rows)
        distances = np.linspace(0, len(rows) - 1, count, dtype=np.float32)[:, None] - np.arange(len(rows), dtype="f")
        parts.append(unit((1 - abs(distances)).clip(0) @ rows))
    sentences = [(random.sample(texts, len(texts)) * paragraphs)[:paragraphs] for _, texts in clips]
    return np.concatenate(parts), [" ".join(paragraph) for paragraph in zip(*sentences, strict=True)]


def activitynet(folder: Path, frames: Rows) -> Iterator[Labelled]:
    """Yield paragraphs, with their sentences' embeddings moved to the mean and the spread of the `frames`."""
    everything = VideoTextDataModule(folder / "activitynet/train.json", val=0).examples("train")
    short = [example for example in everything if len(example.references[0].split()) <= 60]
    table = [
        {"video": example.id, "sentence": text, "start": start, "end": end, "duration": example.duration}
        for example in short[:PARAGRAPHS]
        for text, start, end in example.events
    ]
    data, mean = TextOnlyDataModule(table, val=0, **SIGLIP), frames.mean(0)
    spread = np.linalg.norm(frames - mean, axis=1).mean()
    for draw in range(DRAWS):
        torch.manual_seed(draw)
        for example in data.examples("train"):
            yield unit(mean + spread * unit(data.video(example).features.rows)), example.references


def train(model: MemoryParagraphCaptioner, folder: Path, clips: VideoTextDataModule, number: int) -> None:
    """Train for one of the `ROUNDS`: a single pass over videos that are drawn anew."""
    L.seed_everything(number, verbose=False)
    examples, (single, multiple, joins, warmup_steps) = clips.examples("train"), ROUNDS[number]
    captions = [[re.sub(r" s\b", "'s", text) for text in example.references] for example in examples]
    vocabulary = model.vocabulary.grown((text for texts in captions for text in texts), min_count=10)
    labelled = [
        (clips.video(example).features.rows, texts)
        for example, texts in zip(examples, best_captions(captions, vocabulary), strict=True)
        if texts
    ]
    videos = list(activitynet(folder, np.concatenate([rows for rows, _ in labelled])))
    videos += [joined([clip], single) for clip in labelled]
    videos += [
        joined([clip, *random.sample(labelled, random.choice([1, 1, 2, 3]))], multiple) for clip in labelled * joins
    ]
    data = VideoTextDataModule(
        [{"video": f"v{index}", "sentence": text} for index, (_, texts) in enumerate(videos) for text in texts],
        val=0,
        features={f"v{index}": rows for index, (rows, _) in enumerate(videos)},
        untimed_rows="references",
        batch_size=64,
        **SIGLIP,
    )
    model.adapt(
        data, vocabulary=vocabulary.words, max_clips=MAX_ROWS, max_words=80, warmup_steps=warmup_steps, rerank=0
    )
    precision = "32-true" if Runtime.choose().dtype == torch.float32 else "bf16-mixed"
    options = {"max_epochs": 1, "limit_val_batches": 0, "enable_checkpointing": False, "precision": precision}
    L.Trainer(devices=1, **options, **TRAINER).fit(model, data)
    model.hparams.rerank = 64  # For fine-tuning. A reranker fitted here scores worse on videos of several scenes.


def cider(model: MemoryParagraphCaptioner, videos: Sequence[Any], references: Sequence[Any]) -> list[str]:
    """Format the model's CIDEr with its 95% interval, and its CIDEr on the wrong videos."""
    texts = {str(index): paragraph.text for index, paragraph in enumerate(model.generate(list(videos)))}
    truth = dict(zip(texts, references, strict=True))
    right, wrong = (evaluate(one, truth, metrics=["cider"]) for one in (texts, misassigned(texts)))
    low, high = right.intervals()["cider"]
    return [f"{right.scores['cider']:.1f} ({low:.1f} to {high:.1f})", f"{wrong.scores['cider']:.1f}"]


def main() -> None:
    flags = parser(__doc__, output=True)
    flags.add_argument("--split", default="test", choices=["val", "test"], help="what to score; tune on val")
    options = flags.parse_args()
    clips, model = read_clips(options.data), MemoryParagraphCaptioner.from_pretrained(START)
    for number in range(len(ROUNDS)):
        if not (saved := options.output / f"round-{number + 1}").exists():
            train(model, options.data, clips, number)
            model.half().save_pretrained(saved)
        model = MemoryParagraphCaptioner.from_pretrained(saved)
    start = MemoryParagraphCaptioner.from_pretrained(START)
    random.seed(0)
    single = [(clips.video(example).features.rows, example.references) for example in clips.examples(options.split)]
    shuffled, home = random.sample(single, len(single)), options.data / "videos"
    sets = {
        "Single clips": single,
        "Clips joined in threes": [joined(shuffled[i : i + 3], 20) for i in range(0, len(single) - 2, 3)],
        "Charades videos": [
            (model.open(home / f"charades/{video}.mp4"), texts)
            for video, texts in read_references([home / "charades_references.json"]).items()
        ],
    }
    rows = [
        [
            f"{name} ({len(videos)})",
            *(cell for one in (model, start) for cell in cider(one, *zip(*videos, strict=True))),
        ]
        for name, videos in sets.items()
    ]
    print(f"{hardware()}. Split: {options.split}.\n")
    print_table(["CIDEr", "memory-msrvtt", "On the wrong videos", START, "On the wrong videos"], rows)


if __name__ == "__main__":
    main()
