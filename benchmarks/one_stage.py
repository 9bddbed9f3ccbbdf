"""Train MemoryParagraphCaptioner on Charades-mini. The best model on validation is left in OUTPUT/pipeline."""

import time

import charades_mini
import lightning as L
from common import TRAINER, hardware, lead, parser, print_scores, print_table

from vidpara import MemoryParagraphCaptioner, Pipeline
from vidpara.models import RunFolder

EPOCHS, REINFORCE_EPOCHS, EMBEDDING_EPOCHS = 12, 2, 4
SHARED = {"min_count": 3}
REINFORCE = {"objective": "reinforce", "learning_rate": 1e-4, "warmup_steps": 10}


def main() -> None:
    flags = parser(__doc__, output=True)
    flags.add_argument("--ablations", action="store_true", help="also train the other rows of the ablation")
    flags.add_argument("--split", default="test", choices=["val", "test"], help="what to score; tune on val")
    options = flags.parse_args()
    data = charades_mini.load(options.data)

    def train(name: str, epochs: int, start: RunFolder | None = None, **settings: object) -> RunFolder:
        L.seed_everything(0, verbose=False)
        began, run = time.perf_counter(), RunFolder(options.output / name)
        if start:
            model = MemoryParagraphCaptioner.from_pretrained(start.model, **settings)
        else:
            model = MemoryParagraphCaptioner.for_data(data, "small", **SHARED, **settings)
        run.fit(L.Trainer(max_epochs=epochs, devices=1, callbacks=[run], **TRAINER), model, data)
        print(f"{name}: {model.monitor} {run.best:.1f}, {time.perf_counter() - began:.0f} s", flush=True)
        return run

    likelihood = train("unlikelihood", EPOCHS)
    runs = {
        "+ unlikelihood": likelihood,
        "+ reinforcement": train("reinforce", REINFORCE_EPOCHS, likelihood, **REINFORCE),
    }
    best = max(runs, key=lambda name: runs[name].best)
    Pipeline(describer=runs[best].model).save_pretrained(options.output / "pipeline")
    if options.ablations:
        embedding = train("embedding", EMBEDDING_EPOCHS, keyframes="learned", objective="embedding")
        runs = {
            "Vanilla": train("vanilla", EPOCHS, exposure=False, decay=False, unlikelihood=False),
            "+ memories": train("memories", EPOCHS, unlikelihood=False),
            **runs,
            "Unlikelihood, with keyframes at δ = 0.5": train("keyframes", EPOCHS, embedding, objective="likelihood"),
        }

    texts = {
        name: charades_mini.describe(Pipeline(describer=run.model), data, options.split) for name, run in runs.items()
    }
    texts["The pipeline's, each given to the wrong video"] = charades_mini.misassigned(texts[best])
    scores = {name: charades_mini.score(predictions, data, options.split) for name, predictions in texts.items()}
    print(f"\n{hardware()}. Split: {options.split}. The pipeline is '{best}'.\n")
    print_scores(scores, ["bleu4", "meteor", "div1", "div2", "rep4"])
    if options.ablations:
        print_table(
            ["", "CIDEr's lead over vanilla"], [[name, lead(scores[name], scores["Vanilla"])] for name in runs][1:]
        )


if __name__ == "__main__":
    main()
