"""Splice irrelevant footage into Charades-mini, and compare learned keyframes with a uniform sample of the clips.

Each video gets as many irrelevant rows as it has real ones, so the best selection at δ = 0.5 keeps only real rows.
"""

import statistics
from typing import Any

import charades_mini
import lightning as L
import numpy as np
from common import TRAINER, hardware, lead, parser, print_table
from numpy.typing import NDArray

from vidpara import CharadesDataModule, MemoryParagraphCaptioner, VideoTextDataModule
from vidpara.metrics import evaluate

VIDEOS = 400  # For training. The irrelevant footage is from the other training videos.
INSERT = 4  # Rows in each piece of it.
ROWS: dict[str, dict[str, Any]] = {
    "Uniform": {"keyframes": "uniform"},
    "Learned, with Eq. 5 as written": {"keyframes": "learned", "keyframe_contrast": 0},
    "Learned": {"keyframes": "learned"},
}


def spliced(source: CharadesDataModule, pool: int) -> tuple[VideoTextDataModule, dict[str, NDArray[np.bool_]]]:
    """Return the data with pieces of `pool` other videos cut in at random, and which rows of each video are real."""
    random, splits = np.random.default_rng(0), dict(source.splits)
    footage = [source.video(example).features.rows for example in splits["train"][VIDEOS:][:pool]]
    splits["train"], features, real = splits["train"][:VIDEOS], {}, {}
    for example in (example for examples in splits.values() for example in examples):
        rows = source.video(example).features.rows
        pieces = np.array_split(rows, -(-len(rows) // INSERT))
        is_real = random.permutation([True, False] * len(pieces))
        own, mixed = iter(pieces), []
        for keep in is_real:
            other = footage[random.integers(len(footage))]
            start = random.integers(len(other) - INSERT + 1)
            mixed.append(next(own) if keep else other[start : start + INSERT])
        features[example.id], real[example.id] = np.concatenate(mixed), is_real.repeat(list(map(len, mixed)))
    tables = {
        split: [{"video": example.id, "sentence": text} for example in examples for text in example.references]
        for split, examples in splits.items()
    }
    return VideoTextDataModule(**tables, features=features, untimed_rows="references", step=1.0, batch_size=32), real


def compare(
    models: dict[str, MemoryParagraphCaptioner],
    data: VideoTextDataModule,
    real: dict[str, NDArray[np.bool_]],
    split: str,
) -> None:
    examples, scored, rows = data.examples(split), {}, []
    for name, model in models.items():
        paragraphs = model.generate(list(map(data.video, examples)))
        kept = [real[p.video_id][p.attention.times[p.attention.kept].astype(int)].mean() for p in paragraphs]
        spread = [p.attention.scores.std() for p in paragraphs if p.attention.scores is not None]
        texts = {paragraph.video_id: paragraph.text for paragraph in paragraphs}
        scored[name] = evaluate(texts, {example.id: example.references for example in examples}, metrics=["cider"])
        cider = f"{scored[name].scores['cider']:.1f}", lead(scored[name], scored["Uniform"]) if spread else ""
        rows.append([name, f"{statistics.fmean(kept):.0%}", f"{np.mean(spread):.3f}" if spread else "", *cider])
    print_table(["", "Kept clips that are real", "Deviation of the scores", "CIDEr", "Over uniform"], rows)


def main() -> None:
    flags = parser(__doc__)
    flags.add_argument("--split", nargs="+", default=["test"], choices=["val", "test"], help="tune on val")
    flags.add_argument("--pool", type=int, default=20, help="how many videos the irrelevant footage is from")
    flags.add_argument("--epochs", type=int, default=8)
    flags.add_argument("--seed", type=int, default=0)
    options = flags.parse_args()
    data, real = spliced(charades_mini.load(options.data), options.pool)
    models = {}
    for name, hparams in ROWS.items():
        L.seed_everything(options.seed, verbose=False)
        plain = {"exposure": False, "decay": False, "rerank": 0}
        models[name] = model = MemoryParagraphCaptioner.for_data(data, min_count=3, **plain, **hparams)
        trainer = L.Trainer(max_epochs=options.epochs, limit_val_batches=0, enable_checkpointing=False, **TRAINER)
        trainer.fit(model, data)
    for split in options.split:
        print(f"{hardware()}. Split: {split}.\n")
        compare(models, data, real, split)


if __name__ == "__main__":
    main()
