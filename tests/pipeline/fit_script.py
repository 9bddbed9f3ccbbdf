"""A user's script that trains a whole pipeline. The tests run it alone, and under torchrun."""

import sys
from pathlib import Path

from tests.toys import world
from tests.toys.modules import CAPTIONER, PROPOSER, SCORER
from vidpara import CaptionSummarizer, ESGNScorer, Pipeline, ProposalCaptioner, ProposalNet


def untrained(toy, **changes):
    stages = {
        "proposer": (ProposalNet, "small", PROPOSER | {"learning_rate": 5e-3}),
        "captioner": (ProposalCaptioner, "small", CAPTIONER | {"learning_rate": 1e-2}),
        "visual_scorer": (ESGNScorer, "small", SCORER),
        "summarizer": (CaptionSummarizer, "small", SCORER | {"encoder": str(toy / "bert")}),
    }
    return Pipeline(**stages | changes)


if __name__ == "__main__":
    toy, out = map(Path, sys.argv[1:])
    pipeline = untrained(toy).fit(world.data(toy), world.QUIET | {"devices": 2, "max_epochs": 1}, folder=out)
    pipeline.save_pretrained(out / "pipeline")
