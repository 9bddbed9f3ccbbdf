"""Fine-tune the zoo's memory captioners on Cooking-mini, and train the `small` preset from scratch beside them.

Each run keeps its model and predictions in its folder, and is not trained again.
"""

import csv
from pathlib import Path

import lightning as L
from charades_mini import misassigned
from common import TRAINER, hardware, lead, parser, print_table

from vidpara import MemoryParagraphCaptioner, VideoTextDataModule
from vidpara.metrics import evaluate
from vidpara.storage.atomic import write_json
from vidpara.storage.text_files import read_json

SCRATCH = "scratch"
EPOCHS = {"memory-msrvtt": 15, "memory-activitynet-text": 15, SCRATCH: 30}  # By what training starts from.


def cooking_data(folder: Path, videos: int, split: str, seed: int = 0) -> VideoTextDataModule:
    """Load the first `videos` training videos and one other split, with a row of SigLIP features for each frame."""
    root = folder / "cooking-mini"
    with (root / "train.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    first = list(dict.fromkeys(row["video"] for row in rows))[:videos]
    splits = {"train": [row for row in rows if row["video"] in first], "val": 0, split: root / f"{split}.csv"}
    return VideoTextDataModule(**splits, videos=root / "videos", step=2.0, batch_size=8, seed=seed)


def predictions(start: str, data: VideoTextDataModule, split: str, output: Path) -> dict[str, str]:
    """Return the paragraphs of the model that trains from `start`, by video."""
    folder = output / f"{start}-{len(data.examples('train'))}-seed-{data.seed}"
    if not (folder / "model").exists():
        L.seed_everything(data.seed, verbose=False)
        if start == SCRATCH:
            model = MemoryParagraphCaptioner.for_data(data, block_ngrams=3)
        else:
            model = MemoryParagraphCaptioner.from_pretrained(start).adapt(data)
        options = {"max_epochs": EPOCHS[start], "limit_val_batches": 0, "enable_checkpointing": False}
        L.Trainer(devices=1, **options, **TRAINER).fit(model, data)
        model.save_pretrained(folder / "model")
    if not (path := folder / f"{split}.json").exists():
        model = MemoryParagraphCaptioner.from_pretrained(folder / "model")
        write_json(path, {p.video_id: p.text for p in model.generate(list(map(data.video, data.examples(split))))})
    return read_json(path)


def memory_captioners(folder: Path, output: Path, videos: int, split: str, seed: int = 0) -> dict[str, dict[str, str]]:
    """Return each model's paragraphs for a split, by label and video id. `folder` is the data folder."""
    data = cooking_data(folder, videos, split, seed)
    return {f"Memory captioner, from {start}": predictions(start, data, split, output) for start in EPOCHS}


def main() -> None:
    flags = parser(__doc__, output=True)
    flags.add_argument("--split", default="test", choices=["val", "test"], help="what to score; tune on val")
    flags.add_argument("--videos", type=int, nargs="+", default=[50, 100], help="sizes of the training set, up to 400")
    flags.add_argument("--seed", type=int, default=0)
    options = flags.parse_args()
    rows = []
    for videos in options.videos:
        data = cooking_data(options.data, videos, options.split, options.seed)
        references, default = {example.id: example.references for example in data.examples(options.split)}, None
        for start in EPOCHS:
            texts = predictions(start, data, options.split, options.output)
            right, wrong = (
                evaluate(one, references, metrics=["cider", "bleu4"]) for one in (texts, misassigned(texts))
            )
            scores = right.scores["cider"], right.scores["bleu4"], wrong.scores["cider"]
            rows.append([str(videos), start, *(f"{x:.1f}" for x in scores), lead(default, right) if default else ""])
            default = default or right
    print(f"{hardware()}. Split: {options.split}.\n")
    print_table(["Videos", "Start", "CIDEr", "BLEU@4", "CIDEr on the wrong videos", "memory-msrvtt's lead"], rows)


if __name__ == "__main__":
    main()
