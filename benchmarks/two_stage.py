"""Train VPCSum's four stages on Charades-mini with Charades-STA's events. The result is left in OUTPUT/pipeline."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import charades_mini
import numpy as np
from common import TRAINER, hardware, parser, print_scores, print_table

from vidpara import (
    CaptionSummarizer,
    CharadesDataModule,
    ESGNScorer,
    Pipeline,
    ProposalCaptioner,
    ProposalNet,
    Selection,
)
from vidpara.metrics.proposals import average_recall
from vidpara.spans import as_array, tiou
from vidpara.stages import LSA, LexRank, TrueSegments

EPOCHS = {"proposer": 9, "captioner": 15, "visual_scorer": 8, "summarizer": 6}
SMALL = ProposalCaptioner, "small", {"min_count": 2}
ARCHITECTURES = ["vtransformer", "tsrm", "mart", "transformer_xl"]
NO_BLOCKING = Selection(blocking="none")


def blind_proposals(data: CharadesDataModule, steps: int, count: int) -> np.ndarray:
    """Choose, greedily, the fixed fractions of a video that recall the most training events."""
    first, last = np.triu_indices(steps)
    cells = np.stack([first, last + 1], 1) / steps
    events = np.concatenate([as_array(example.spans) / example.duration for example in data.examples("train")])
    hits = (tiou(cells, events)[..., None] >= np.linspace(0.5, 0.95, 10)).reshape(len(cells), -1)
    chosen = []
    for _ in range(count):
        chosen.append(hits.sum(1).argmax())
        hits = hits[:, ~hits[chosen[-1]]]
    return cells[chosen]


def print_recall(proposer: ProposalNet, data: CharadesDataModule, split: str) -> None:
    blind = blind_proposals(data, proposer.hparams.steps, proposer.hparams.proposals)
    systems = {
        "ProposalNet": lambda e: proposer.propose(data.video(e)),
        "Fixed spans, no features": lambda e: blind * e.duration,
    }
    scores = {
        name: average_recall([(find(e), e.spans) for e in data.examples(split)]) for name, find in systems.items()
    }
    rows = [[name, *(f"{value:.1f}" for value in found.values())] for name, found in scores.items()]
    print_table(["", "AR@1", "AR@5", "AR@10", f"AR@{proposer.hparams.proposals}", "AUC"], rows)


def main() -> None:
    flags = parser(__doc__, output=True)
    flags.add_argument("--ablations", action="store_true", help="add the paper's Tables 1 and 3")
    flags.add_argument("--captioners", nargs="+", choices=ARCHITECTURES, help="only these rows of Table 1")
    flags.add_argument("--split", default="test", choices=["val", "test"], help="what to score; tune on val")
    flags.add_argument("--cross-fit", type=int, default=2, metavar="K", help="folds, or 0 (%(default)s)")
    options = flags.parse_args()
    data = charades_mini.load(options.data, batch_size=16)
    trainer = TRAINER | {"devices": 1} | {role: {"max_epochs": count} for role, count in EPOCHS.items()}

    def fit(
        tune: bool = True, cross_fit: int = options.cross_fit, epochs: dict[str, Any] | None = None, **changes: Any
    ) -> Pipeline:
        """Train the full pipeline, or a variant. They share a folder, so each stage is trained once."""
        stages = {
            "proposer": ProposalNet,
            "captioner": SMALL,
            "visual_scorer": ESGNScorer,
            "summarizer": CaptionSummarizer,
        }
        pipeline = Pipeline(**stages | {"selection": Selection(blocking="trigram")} | changes)
        return pipeline.fit(data, trainer | (epochs or {}), folder=options.output, cross_fit=cross_fit, tune=tune)

    def captioners(architectures: Sequence[str]) -> dict[str, Pipeline]:
        """Train each architecture, and run it on the segments that ESGN selects and on the true ones."""
        systems = {}
        for name in architectures:
            captioner = ProposalCaptioner, "small", SMALL[2] | {"architecture": name}
            shared = {"captioner": captioner, "summarizer": None, "selection": NO_BLOCKING, "tune": False}
            systems[f"ESGN selection, {name}"] = selected = fit(**shared, event_sequence=True, cross_fit=0)
            systems[f"True segments, {name}"] = Pipeline(
                proposer=TrueSegments.of(data), captioner=selected.captioner, selection=NO_BLOCKING
            )
        return systems

    if options.captioners:
        print(f"{hardware()}. Split: {options.split}.\n")
        systems = captioners(options.captioners)
        texts = {name: charades_mini.describe(pipeline, data, options.split) for name, pipeline in systems.items()}
        last = f"True segments, {options.captioners[-1]}"
        texts[f"{last}, each given to the wrong video"] = charades_mini.misassigned(texts[last])
        print_scores({name: charades_mini.score(found, data, options.split) for name, found in texts.items()})
        return

    began = time.perf_counter()
    full = fit(selection=Selection(sentence_words=1))  # Choose the set as a whole. Tuning sets the words.
    full.save_pretrained(options.output / "pipeline")
    print(f"{hardware()}. Training took {(time.perf_counter() - began) / 60:.1f} minutes. Split: {options.split}.")
    print(f"Tuned on validation: λ = {full.visual_weight}, at most {full.selection.max_sentences} sentences.\n")
    print_recall(full.proposer, data, options.split)

    papers = fit()
    systems = {
        "VPCSum": full,
        "With the paper's selection": papers,
        "Soft-NMS selection": fit(summarizer=None, visual_scorer=None, selection=NO_BLOCKING),
    }
    if options.ablations:
        systems |= captioners(ARCHITECTURES)
        repeating = replace(papers.selection, blocking="none")
        unblocked = Pipeline(**papers.stages, visual_weight=papers.visual_weight, selection=repeating)
        systems |= {
            "Hard labels": fit(summarizer=(CaptionSummarizer, "small", {"labels": "hard"})),
            "No visual score": fit(visual_scorer=None),
            "No trigram blocking": unblocked,
            "No pretraining": fit(
                summarizer=(CaptionSummarizer, "small", {"encoder_mode": "untrained", "learning_rate": 2e-4}),
                epochs={"summarizer": {"max_epochs": 2}},
            ),
            "No cross-fitting": fit(cross_fit=0),
            "LexRank": fit(summarizer=LexRank(), visual_scorer=None, selection=NO_BLOCKING),
            "LSA": fit(summarizer=LSA(), visual_scorer=None, selection=NO_BLOCKING),
        }
    texts = {name: charades_mini.describe(pipeline, data, options.split) for name, pipeline in systems.items()}
    texts["VPCSum, each given to the wrong video"] = charades_mini.misassigned(texts["VPCSum"])
    print_scores({name: charades_mini.score(found, data, options.split) for name, found in texts.items()})


if __name__ == "__main__":
    main()
