"""Train MemoryParagraphCaptioner on Charades-mini. The first seed's pipeline is left in OUTPUT/pipeline.

Each row of each seed has a folder, with its run and its predictions. A row that has predictions is not trained
again, so rows and seeds can be trained in separate processes, or on another machine, and then scored together.
"""

import statistics
import time
from pathlib import Path
from typing import Any, NamedTuple

import charades_mini
import lightning as L
import torch
from common import TRAINER, hardware, parser, print_table

from vidpara import CharadesDataModule, MemoryParagraphCaptioner, Pipeline
from vidpara.metrics import Evaluation
from vidpara.metrics.evaluation import LABELS
from vidpara.models import RunFolder
from vidpara.storage.atomic import write_json
from vidpara.storage.text_files import read_json

SEARCHES = {"greedy": {"rerank": 0}, "reranked": {}}
METRICS = ["cider", "bleu4", "meteor", "div1", "div2", "rep4"]


class Row(NamedTuple):
    """One training run: from the `small` preset, or from the model of the row that `start` names."""

    label: str
    settings: dict[str, Any]
    epochs: int = 12
    start: str | None = None


ROWS = {
    "vanilla": Row("Vanilla", {"exposure": False, "decay": False, "unlikelihood": False}),
    "memories": Row("+ memories", {"unlikelihood": False}),
    "unlikelihood": Row("+ unlikelihood", {}),
    "reinforce": Row(
        "+ reinforcement", {"objective": "reinforce", "learning_rate": 1e-4, "warmup_steps": 10}, 2, "unlikelihood"
    ),
    "averaging": Row("Unlikelihood, with weight averaging", {"average_weights": True}),
    "keyframes": Row("Unlikelihood, with keyframes at δ = 0.5", {"objective": "likelihood"}, start="embedding"),
}
EMBEDDING = Row("The joint embedding", {"keyframes": "learned", "objective": "embedding"}, 4)
PIPELINE = "unlikelihood"


def train(name: str, seed: int, data: CharadesDataModule, output: Path) -> Path:
    """Train a row, or resume it, and return its model's folder."""
    row, run = ROWS.get(name, EMBEDDING), RunFolder(output / f"seed-{seed}" / name)
    start = row.start and train(row.start, seed, data, output)
    L.seed_everything(seed, verbose=False)
    if start:
        model = MemoryParagraphCaptioner.from_pretrained(start, **row.settings)
    else:
        graphs = torch.cuda.is_available()
        model = MemoryParagraphCaptioner.for_data(data, "small", min_count=3, cuda_graphs=graphs, **row.settings)
    began, data.seed = time.process_time(), seed
    # The last epoch is kept: 98 validation videos are too few to choose among epochs.
    run.fit(L.Trainer(max_epochs=row.epochs, limit_val_batches=0, devices=1, callbacks=[run], **TRAINER), model, data)
    print(f"{name}, seed {seed}: trained in {time.process_time() - began:.0f} CPU seconds", flush=True)
    return run.model


def predictions(name: str, seed: int, data: CharadesDataModule, output: Path) -> dict[str, Any]:
    """Return a row's sentences by split, search and video. Train it first if they are not there yet."""
    path = output / f"seed-{seed}" / name / "predictions.json"
    if not path.exists():
        model = MemoryParagraphCaptioner.from_pretrained(train(name, seed, data, output), cuda_graphs=False)
        model.to("cuda" if torch.cuda.is_available() else "cpu")
        found: dict[str, Any] = {"hardware": hardware(), "val": {}, "test": {}}
        for split in ("val", "test"):
            videos = list(map(data.video, data.examples(split)))
            for search, options in SEARCHES.items():
                paragraphs = model.generate(videos, **options)
                found[split][search] = {p.video_id: [caption.sentence for caption in p.captions] for p in paragraphs}
        write_json(path, found)
    return read_json(path)


def over_seeds(runs: list[Evaluation], metric: str) -> str:
    """Format a metric as mean ± standard deviation."""
    values = [run.scores[metric] for run in runs if metric in run.scores]
    if len(values) < 2:
        return f"{values[0]:.1f}" if values else ""
    return f"{statistics.mean(values):.1f} ± {statistics.stdev(values):.1f}"


def main() -> None:
    flags = parser(__doc__, output=True)
    flags.add_argument("--ablations", action="store_true", help="also train the other rows of the ablation")
    flags.add_argument("--split", default="test", choices=["val", "test"], help="what to score; tune on val")
    flags.add_argument("--seeds", type=int, nargs="+", default=[0], help="report the mean and deviation over these")
    flags.add_argument("--rows", nargs="+", choices=list(ROWS), help="only these rows")
    flags.add_argument("--no-scores", action="store_true", help="stop once the predictions are written")
    options = flags.parse_args()
    data, names = charades_mini.load(options.data), options.rows or (list(ROWS) if options.ablations else [PIPELINE])
    found = {name: [predictions(name, seed, data, options.output) for seed in options.seeds] for name in names}
    if (model := RunFolder(options.output / f"seed-{options.seeds[0]}" / PIPELINE).model).exists():
        Pipeline(describer=model).save_pretrained(options.output / "pipeline")
    if options.no_scores:
        return

    machines = "; ".join(sorted({run["hardware"] for runs in found.values() for run in runs}))
    print(f"\n{machines}. Split: {options.split}. Seeds: {options.seeds}. The pipeline is '{PIPELINE}', reranked.\n")
    for search in SEARCHES:
        texts = {ROWS[name].label: [run[options.split][search] for run in runs] for name, runs in found.items()}
        if PIPELINE in found:
            texts["Given to the wrong videos"] = list(map(charades_mini.misassigned, texts[ROWS[PIPELINE].label]))
        rows = []
        for label, runs in texts.items():
            scored = [charades_mini.score(run, data, options.split) for run in runs]
            rows.append([label, *(over_seeds(scored, metric) for metric in METRICS)])
        print_table([search.capitalize(), *(LABELS[metric] for metric in METRICS)], rows)


if __name__ == "__main__":
    main()
