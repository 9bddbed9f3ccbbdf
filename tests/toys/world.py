"""A toy world: each video shows two of four actions in turn, and only its features say which."""

import csv
import json
from itertools import permutations

import lightning as L
import numpy as np

from tests.toys import backbones
from vidpara import CandidateDataModule, VideoTextDataModule
from vidpara.text.tokens import tokenize

SENTENCES = ["Anna opens the red door.", "A dog runs up a hill.", "The cook stirs hot soup.", "Two boys kick a ball."]
NOISE = ["The screen is blank.", "Credits roll slowly by."]
PAIRS = list(permutations(range(len(SENTENCES)), 2))
WIDTH = 8


def video(generator, number, width=WIDTH):
    """Return a video's rows, a second apart, and its (sentence, start, end) events."""
    actions, lengths = PAIRS[5 * number % len(PAIRS)], generator.integers(4, 9, 2)
    rows = np.eye(width)[np.repeat(actions, lengths)] + 0.05 * generator.standard_normal((lengths.sum(), width))
    edges = [0, *lengths.cumsum().tolist()]
    return rows.astype(np.float32), [(SENTENCES[a], edges[i], edges[i + 1]) for i, a in enumerate(actions)]


def write(folder, width=WIDTH, sizes=(("train", 48), ("val", 7), ("test", 9))):
    generator = np.random.default_rng(0)
    (folder / "features").mkdir(parents=True)
    references = {}
    for split, count in sizes:
        candidates = {}
        with (folder / f"{split}.csv").open("w", newline="") as file:
            table = csv.writer(file)
            table.writerow(["video", "sentence", "start", "end"])
            for number in range(count):
                rows, events = video(generator, number, width)
                np.save(folder / "features" / f"{split}{number}.npy", rows)
                table.writerows([f"{split}{number}", *event] for event in events)
                references[f"{split}{number}"] = [{"sentence": e[0], "timestamp": e[1:]} for e in events]
                wrong = [(NOISE[0], 2, len(rows) - 2), (NOISE[1], events[0][2] - 1, events[0][2] + 1)]
                candidates[f"{split}{number}"] = [{"sentence": e[0], "timestamp": e[1:]} for e in [*wrong, *events]]
        (folder / f"{split}.json").write_text(json.dumps({"results": candidates}))
    (folder / "references.json").write_text(json.dumps(references))
    backbones.text_encoder(folder / "bert", tokenize(" ".join(SENTENCES + NOISE).lower()))
    return folder


def candidate_data(folder, **options):
    """Each video's two true sentences, and two wrong ones at wrong times."""
    options = {"val": folder / "val.json", "test": folder / "test.json", "step": 1.0, "batch_size": 8} | options
    return CandidateDataModule(folder / "train.json", folder / "references.json", folder / "features", **options)


def data_arguments(folder):
    files = {split: str(folder / f"{split}.csv") for split in ("train", "val", "test")}
    return files | {"features": str(folder / "features"), "step": 1.0, "batch_size": 8}


def data(folder, **options):
    return VideoTextDataModule(**data_arguments(folder) | options)


QUIET = {
    "accelerator": "cpu",
    "logger": False,
    "enable_checkpointing": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
    "num_sanity_val_steps": 0,
}


def trainer(epochs=1, **options):
    return L.Trainer(max_epochs=epochs, **QUIET | options)
