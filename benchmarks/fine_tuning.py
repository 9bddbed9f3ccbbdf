"""Fine-tune memory-activitynet-text on Cooking-mini, and train the `small` preset from scratch beside it.

Each run keeps its predictions in its folder and is not trained again, so runs can be shared among processes.
"""

from pathlib import Path

import lightning as L
from charades_mini import misassigned
from common import TRAINER, lead, parser, print_table
from one_stage import over_seeds

from vidpara import MemoryParagraphCaptioner, VideoTextDataModule
from vidpara.metrics import evaluate
from vidpara.metrics.evaluation import LABELS
from vidpara.storage.atomic import write_json
from vidpara.storage.text_files import read_json

STARTS = {"From scratch": None, "Fine-tuned": "memory-activitynet-text"}
EPOCHS = {"From scratch": 30, "Fine-tuned": 15}
BATCH_SIZE = 8
METRICS = ["cider", "bleu4", "rep4"]


def cooking_data(folder: Path, videos: int, features: Path | None = None, seed: int = 0) -> VideoTextDataModule:
    """Load the first `videos` training videos, with SigLIP features: extracted and cached, or from a folder."""
    root = folder / "cooking-mini"
    source = {"features": features} if features else {"videos": root / "videos"}
    tables = (root / f"{split}.csv" for split in ("train", "val", "test"))
    data = VideoTextDataModule(*tables, batch_size=BATCH_SIZE, seed=seed, **source)
    return data.with_splits(train=data.examples("train")[:videos])


def predictions(name: str, data: VideoTextDataModule, output: Path) -> dict[str, dict[str, str]]:
    """Train one of `STARTS`, unless its predictions are in `output`. Return its paragraphs by split and video."""
    folder = output / f"{name.lower().replace(' ', '-')}-{len(data.examples('train'))}-seed-{data.seed}"
    if not (folder / "predictions.json").exists():
        L.seed_everything(data.seed, verbose=False)
        if STARTS[name]:
            model = MemoryParagraphCaptioner.from_pretrained(STARTS[name]).adapt(data)
        else:
            model = MemoryParagraphCaptioner.for_data(data, block_ngrams=3)
        options = {"max_epochs": EPOCHS[name], "limit_val_batches": 0, "enable_checkpointing": False}
        L.Trainer(devices=1, **options, **TRAINER).fit(model, data)
        model.save_pretrained(folder / "model")
        found = {}
        for split in ("val", "test"):
            paragraphs = model.generate(list(map(data.video, data.examples(split))))
            found[split] = {paragraph.video_id: paragraph.text for paragraph in paragraphs}
        write_json(folder / "predictions.json", found)
    return read_json(folder / "predictions.json")


def memory_captioners(folder: Path, output: Path, videos: int, split: str, seed: int = 0) -> dict[str, dict[str, str]]:
    """Return both models' paragraphs for a split, by label and video id. `folder` is the data folder."""
    data = cooking_data(folder, videos, seed=seed)
    return {f"Memory captioner, {name.lower()}": predictions(name, data, output)[split] for name in STARTS}


def main() -> None:
    flags = parser(__doc__, output=True)
    flags.add_argument("--split", default="test", choices=["val", "test"], help="what to score; tune on val")
    flags.add_argument("--videos", type=int, nargs="+", default=[50, 100, 400], help="sizes of the training set")
    flags.add_argument("--seeds", type=int, nargs="+", default=[0], help="report the mean and deviation over these")
    flags.add_argument("--features", type=Path, help="the videos' SigLIP features, if they are extracted already")
    flags.add_argument("--no-scores", action="store_true", help="stop once the predictions are written")
    options = flags.parse_args()
    rows = []
    for videos in options.videos:
        runs: dict[str, list[dict[str, str]]] = {name: [] for name in STARTS}
        for seed in options.seeds:
            data = cooking_data(options.data, videos, options.features, seed)
            for name in STARTS:
                runs[name].append(predictions(name, data, options.output)[options.split])
        if options.no_scores:
            continue
        runs["The same, given to the wrong videos"] = list(map(misassigned, runs["Fine-tuned"]))
        references = {example.id: example.references for example in data.examples(options.split)}
        scored = {name: [evaluate(run, references, metrics=METRICS) for run in some] for name, some in runs.items()}
        rows += [
            [str(videos), name, *(over_seeds(some, metric) for metric in METRICS)] for name, some in scored.items()
        ]
        gains = ", ".join(map(lead, scored["Fine-tuned"], scored["From scratch"]))
        print(f"{videos} videos. CIDEr, fine-tuned minus from scratch, for each seed: {gains}")
    if rows:
        print(f"\nSplit: {options.split}. Seeds: {options.seeds}.\n")
        print_table(["Videos", "", *(LABELS[metric] for metric in METRICS)], rows)


if __name__ == "__main__":
    main()
