"""Fine-tune memory-activitynet-text, and train from scratch, on 100 and on all Charades-mini videos, in equal time."""

import copy
import math
import random
import time

import charades_mini
import lightning as L
from common import TRAINER, hardware, lead, parser, print_scores

from vidpara import CharadesDataModule, MemoryParagraphCaptioner, Pipeline
from vidpara.models import RunFolder

SECONDS = {100: 120, 910: 300}
VALIDATIONS, TRIAL_STEPS = 4, 30


def steps_within(seconds: float, model: MemoryParagraphCaptioner, data: CharadesDataModule) -> int:
    """Time a few steps of a copy, since the learning-rate schedule must know its length beforehand."""
    began = time.process_time()
    trainer = L.Trainer(max_steps=TRIAL_STEPS, limit_val_batches=0, enable_checkpointing=False, devices=1, **TRAINER)
    trainer.fit(copy.deepcopy(model), data)
    return math.ceil(TRIAL_STEPS * seconds / (time.process_time() - began))


def main() -> None:
    flags = parser(__doc__, output=True)
    flags.add_argument("--split", default="test", choices=["val", "test"], help="what to score; tune on val")
    flags.add_argument("--videos", type=int, nargs="+", choices=list(SECONDS), default=list(SECONDS))
    options = flags.parse_args()
    everything = charades_mini.load(options.data, batch_size=16)
    print(f"{hardware()}. Split: {options.split}.\n")
    for videos in options.videos:
        data = everything.with_splits(train=random.Random(0).sample(everything.examples("train"), videos))
        L.seed_everything(0, verbose=False)
        models = {
            "From scratch": MemoryParagraphCaptioner.for_data(data, block_ngrams=3),
            "Fine-tuned": MemoryParagraphCaptioner.from_pretrained("memory-activitynet-text").adapt(data, beams=1),
        }
        scores = {}  # Both search alike: greedily, with no trigram twice.
        for name, model in models.items():
            steps, run = steps_within(SECONDS[videos], model, data), RunFolder(options.output / f"{name} {videos}")
            checks = {"val_check_interval": max(steps // VALIDATIONS, 1), "check_val_every_n_epoch": None}
            began = time.process_time()
            run.fit(L.Trainer(max_steps=steps, devices=1, callbacks=[run], **checks, **TRAINER), model, data)
            print(
                f"{name}, {videos} videos: {steps} steps, {time.process_time() - began:.0f} CPU seconds with validation"
            )
            texts = charades_mini.describe(Pipeline(describer=run.model), data, options.split)
            scores[name] = charades_mini.score(texts, data, options.split)
        print_scores(scores)
        print(f"Fine-tuning's lead in CIDEr: {lead(scores['Fine-tuned'], scores['From scratch'])}\n", flush=True)


if __name__ == "__main__":
    main()
