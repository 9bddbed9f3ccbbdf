"""Run by test_distributed under torchrun: train every setting, and write what each rank saw."""

import json
import sys
from pathlib import Path

from tests.toys import world
from tests.toys.modules import CASES, MEMORY, MEMORY_ABLATIONS

memory = CASES["memory"]
SETTINGS = CASES | {name: memory._replace(settings=MEMORY | settings) for name, settings in MEMORY_ABLATIONS.items()}


def train_on_whole_batches(toy, **options):
    """Each step sees every video, so the number of processes must not change the weights."""
    case = CASES["third party"]
    data = case.data(toy, batch_size=48)
    model = case.build(toy, data, dropout=0.0)
    trainer = world.trainer(3, limit_val_batches=0, **options)
    trainer.fit(model, data)
    return [float(trainer.callback_metrics["train/loss"]), *model.net[1].weight.flatten().tolist()]


if __name__ == "__main__":
    toy, out = map(Path, sys.argv[1:])
    seen = {"whole batches": train_on_whole_batches(toy, devices=2, strategy="ddp")}
    for name, case in SETTINGS.items():
        data = case.data(toy, batch_size=2)  # One video for each rank: a loss may depend on the rest of its batch.
        model = case.build(toy, data)
        trainer = world.trainer(devices=2, strategy="ddp", limit_train_batches=3)
        model.predicts_during_fit = True
        trainer.fit(model, data)
        model.save_pretrained(out / name)
        scores = {key: float(value) for key, value in trainer.callback_metrics.items() if key.startswith("val/")}
        seen[name] = {"scores": scores, "weights": model.fingerprint(), "videos": sorted(model.outputs)}
    (out / f"rank{trainer.global_rank}.json").write_text(json.dumps(seen))
