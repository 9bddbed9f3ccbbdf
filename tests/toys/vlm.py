"""A toy task for the fine-tuned VLM: each film shows two colours in turn, and only its frames say which."""

from itertools import permutations

import torch
from filelock import FileLock
from safetensors.torch import load, save_file

from tests.toys import backbones
from vidpara import VideoTextDataModule, VLMParagraphCaptioner

SENTENCES = {"red": "Anna opens the red door.", "green": "A dog runs up a hill.", "blue": "Two boys swim."}
PAIRS = list(permutations(SENTENCES, 2))
SIZES = {"train": 18, "val": 3, "test": 9}


def rows(split):
    return [
        {"video": f"{split}{number}", "sentence": SENTENCES[colour], "start": second, "end": second + 1}
        for number in range(SIZES[split])
        for second, colour in enumerate(PAIRS[number % len(PAIRS)])
    ]


def learnable(builder, folder):
    """Build a tiny VLM whose frozen output layer is large enough for an adapter to make it confident."""
    builder(folder, SENTENCES.values())
    weights = load((folder / "model.safetensors").read_bytes())
    scaled = {name: tensor * 3 if "lm_head" in name else tensor for name, tensor in weights.items()}
    save_file(scaled, folder / "model.safetensors", {"format": "pt"})
    return str(folder)


def folder(toy):
    """Write ``films/`` and a tiny ``smolvlm/`` under the toy folder, the first time that they are needed."""
    from tests.toys import films  # Some tests import the contract's cases with PyAV blocked.

    root = toy / "vlm"
    with FileLock(toy / "vlm.lock"):
        if not root.exists():
            for split, count in SIZES.items():
                for number in range(count):
                    path = films.write(root / f"films/{split}{number}.mp4", PAIRS[number % len(PAIRS)], seconds=1)
                    padding = b"\0\0\0\x18free" + path.stem.encode().ljust(16)  # Copies would count as one video.
                    path.write_bytes(path.read_bytes() + padding)
            learnable(backbones.smolvlm, root / "smolvlm")
    return root


class VLMCase:
    """An entry for the contract tests' `CASES`."""

    module = VLMParagraphCaptioner

    def __init__(self, **settings):
        self.settings = {"resolution": 32, "dropout": 0.1, "prompt": "Say."} | settings

    def data(self, toy, **options):
        defaults = {split: rows(split) for split in SIZES} | {"videos": folder(toy) / "films", "batch_size": 6}
        return VideoTextDataModule(**defaults | options)

    def build(self, toy, data, **changes):
        settings = self.settings | {"model": str(folder(toy) / "smolvlm")} | changes
        torch.manual_seed(0)
        return self.module.for_data(data, **settings)

    def infer(self, model, video, _):
        return model.generate(video)
