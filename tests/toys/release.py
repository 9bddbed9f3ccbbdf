"""What a release must go on opening: the files that it wrote from feature files.

Run this file with a release's own code to record them. The fixtures of 0.1.0 came from

    cd CHECKOUT_OF_0.1.0 && PYTHONPATH=. python PATH/TO/release.py PATH/TO/fixtures/release-0.1.0

so it uses only the public API of that version. Never rewrite a fixture: add a folder for a new release.
"""

import contextlib
import csv
import json
import os
import shutil
import sys
from pathlib import Path
from unittest import mock

import lightning as L
import numpy as np

from vidpara import ESGNScorer, Pipeline, ProposalCaptioner, ProposalNet, VideoTextDataModule
from vidpara.cli import main
from vidpara.models import RunFolder

# A run's identity includes its feature files' paths and modification times, so both are fixed.
ROOT = Path("/tmp/vidpara-release")
MODIFIED = 1_700_000_000

SENTENCES = ["A cook stirs the crème.", "Two boys kick a ball.", "It is 30 °C."]
TINY = {"width": 8, "heads": 2, "feedforward": 8, "dropout": 0.0}
CAPTIONER = TINY | {"layers": 1, "word_width": 8, "feature_dropout": 0.0, "min_count": 1, "learning_rate": 0.03}
DATA = {"train": "data/train.csv", "val": "data/val.csv", "features": "data/features", "step": 1.0, "batch_size": 3}
TRAINER = {"accelerator": "cpu", "logger": False, "enable_progress_bar": False, "enable_model_summary": False}
RECIPE = {
    "model": {
        "class_path": "vidpara.MemoryParagraphCaptioner",
        "init_args": TINY | {"encoder_layers": 1, "decoder_layers": 1, "embedding_width": 4, "min_count": 1},
    },
    "data": {"class_path": "vidpara.VideoTextDataModule", "init_args": DATA},
    "trainer": TRAINER | {"max_epochs": 4},
}
FIT = ["fit", "--config", "recipe.yaml", "--output", "run"]
CAPTION = ["caption", "data/features/val0.npy", "data/features/val1.npy", "data/wide.npy", "--model", "finished"]
CAPTION += ["--output", "captions/", "--device", "cpu"]


def fix_modification_times(folder):
    for path in folder.rglob("*"):
        os.utime(path, (MODIFIED, MODIFIED))


def fit_pipeline(folder, **trainer):
    pipeline = Pipeline(
        proposer=(ProposalNet, "small", {"steps": 6, "width": 4, "samples": 2, "proposals": 3}),
        captioner=(ProposalCaptioner, "small", CAPTIONER),
        visual_scorer=(ESGNScorer, "small", TINY | {"layers": 1, "feature_dropout": 0.0}),
        device="cpu",
    )
    return pipeline.fit(VideoTextDataModule(**DATA), TRAINER | {"max_epochs": 2} | trainer, folder=folder)


def _write_data(folder):
    generator = np.random.default_rng(0)
    (folder / "features").mkdir(parents=True)
    for split, count in [("train", 6), ("val", 2)]:
        with (folder / f"{split}.csv").open("w", newline="", encoding="utf-8") as file:
            table = csv.writer(file, lineterminator="\n")
            table.writerow(["video", "sentence", "start", "end"])
            for number in range(count):
                actions = number % 3, (number + 1 + number // 3) % 3
                rows = np.eye(4)[np.repeat(actions, 3)] + 0.05 * generator.standard_normal((6, 4))
                np.save(folder / f"features/{split}{number}.npy", rows.astype(np.float32))
                table.writerows([f"{split}{number}", SENTENCES[a], 3 * i, 3 * i + 3] for i, a in enumerate(actions))
    np.save(folder / "wide.npy", np.ones((3, 5), np.float32))  # The model refuses it, which makes a failures.log.
    fix_modification_times(folder)


@contextlib.contextmanager
def _interrupted(module_name, epoch):
    def stop(self, trainer, module):
        if (type(module).__name__, trainer.current_epoch) == (module_name, epoch):
            raise InterruptedError

    with mock.patch.object(RunFolder, "on_train_epoch_start", stop), contextlib.suppress(InterruptedError):
        yield


def record(destination):
    import torch

    ROOT.mkdir()
    os.chdir(ROOT)
    os.environ["VIDPARA_CACHE"] = "unused/cache"
    _write_data(Path("data"))
    Path("recipe.yaml").write_text(json.dumps(RECIPE, indent=1) + "\n")

    with _interrupted("MemoryParagraphCaptioner", 2):
        main(FIT)
    main([*FIT[:-1], "unused/run"])
    weights = torch.load("unused/run/last.ckpt")["state_dict"]
    np.savez_compressed("final-weights.npz", **{name: tensor.numpy() for name, tensor in weights.items()})
    shutil.copytree("unused/run/model", "finished")
    main(CAPTION)

    with _interrupted("ESGNScorer", 1):
        fit_pipeline("pipeline-run")
    candidates = fit_pipeline("unused/pipeline-run")("data/features/val0.npy").candidates

    L.seed_everything(0)
    data = VideoTextDataModule(**DATA)
    model = ProposalCaptioner.for_data(data, **CAPTIONER, average_weights=True)
    trainer = L.Trainer(max_epochs=12, enable_checkpointing=False, **TRAINER)
    trainer.fit(model, data)
    trainer.save_checkpoint("captioner.ckpt")
    loaded = ProposalCaptioner.load_from_checkpoint("captioner.ckpt")

    expected = {
        "candidates": [[caption.text, caption.start, caption.end, caption.visual_score] for caption in candidates],
        "checkpoint": [caption.text for caption in loaded.caption("data/features/val0.npy", [(0, 3), (3, 6)])],
    }
    Path("expected.json").write_text(json.dumps(expected, indent=1) + "\n")
    shutil.copytree(ROOT, destination, ignore=shutil.ignore_patterns("unused"), dirs_exist_ok=True)
    shutil.rmtree(ROOT)


if __name__ == "__main__":
    record(Path(sys.argv[1]).resolve())
