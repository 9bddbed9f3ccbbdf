"""Fine-tune the small VLM on Cooking-mini, and score it beside the same model before training.

The pipeline that it leaves in OUTPUT/pipeline is scored on video files alone, with no event times.
"""

import json
import resource
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import lightning as L
from common import TRAINER, hardware, lead, parser, print_scores
from fine_tuning import memory_captioners

from vidpara import Pipeline, VideoTextDataModule, VLMParagraphCaptioner
from vidpara.export.results import submission
from vidpara.metrics import evaluate
from vidpara.models import RunFolder
from vidpara.readers.captions import read_predictions
from vidpara.storage.atomic import write_json
from vidpara.storage.text_files import read_json

BATCH_SIZE = 4


def cooking_data(folder: Path, videos: int, split: str, **options: Any) -> VideoTextDataModule:
    """Train on the first `videos` videos. The validation split is small, so it gets the unused ones too."""
    root = folder / "cooking-mini"
    data = VideoTextDataModule(root / "train.csv", None, root / f"{split}.csv", videos=root / "videos", **options)
    train, unused = data.examples("train")[:videos], data.examples("train")[videos:]
    return data.with_splits(train=train, test=data.examples("test") + (unused if split == "val" else []))


def fine_tune(data: VideoTextDataModule, output: Path, epochs: int, **settings: Any) -> None:
    """Write the base model's predictions and the fine-tuned pipeline under `output`, unless they are there."""
    L.seed_everything(data.seed, verbose=False)
    model = VLMParagraphCaptioner.for_data(data, **settings)
    run = RunFolder(output / "run")
    if not (output / "base.json").exists():
        L.Trainer(devices=1, **TRAINER).predict(model, data)
        write_json(output / "base.json", submission(model.outputs))
    run.fit(L.Trainer(max_epochs=epochs, devices=1, callbacks=[run], **TRAINER), model, data)
    Pipeline(describer=model).save_pretrained(output / "pipeline")


def caption(pipeline: Pipeline, data: VideoTextDataModule, path: Path) -> dict[str, str]:
    """Caption the test videos' files. The paragraphs are kept in `path`, from which a stopped run goes on."""
    ids = [example.id for example in data.examples("test")]
    texts = read_json(path) if path.exists() else {}
    for video in ids:
        if video not in texts:
            texts[video] = pipeline(data.video_files[video]).text
            write_json(path, texts)
    return {video: texts[video] for video in ids}


def report(systems: Mapping[str, Mapping[str, Any]], references: Mapping[str, Sequence[str]]) -> None:
    """Score each system, and compare the last with the others and with itself on the wrong videos."""
    *_, (name, ours) = systems.items()
    ids = sorted(ours)
    wrong = {video: ours[other] for video, other in zip(ids, ids[1:] + ids[:1], strict=True)}
    scored = {
        label: evaluate(texts, references) for label, texts in {**systems, "The same, wrong videos": wrong}.items()
    }
    print_scores(scored)
    for label, evaluation in scored.items():
        if label != name:
            print(f"CIDEr of '{name}' minus '{label}': {lead(scored[name], evaluation)}")


def main() -> None:
    flags = parser(__doc__, output=True)
    flags.add_argument("--videos", type=int, default=100, help="how many of the 400 training videos to use")
    flags.add_argument("--split", choices=["val", "test"], default="test")
    flags.add_argument("--epochs", type=int, default=VLMParagraphCaptioner.default_epochs)
    flags.add_argument("--batch-size", type=int, default=BATCH_SIZE)
    flags.add_argument("--seed", type=int, default=0)
    flags.add_argument("--settings", type=json.loads, default={}, help="constructor arguments, as JSON")
    flags.add_argument("--zero-shot", action="store_true", help="score vpcsum-zeroshot too, which is slow on a CPU")
    flags.add_argument("--memory", action="store_true", help="train and score both memory captioners too")
    options = flags.parse_args()
    if options.memory and options.split != "test":
        flags.error("--memory is for the test split. fine_tuning.py scores those models on validation.")
    output, start = options.output, time.perf_counter()

    data = cooking_data(options.data, options.videos, options.split, batch_size=options.batch_size, seed=options.seed)
    fine_tune(data, output, options.epochs, **options.settings)
    systems: dict[str, Any] = {"The base model": read_predictions(output / "base.json")}
    if options.zero_shot:
        systems["vpcsum-zeroshot"] = caption(Pipeline.from_pretrained(), data, output / "zero-shot.json")
    if options.memory:
        systems |= memory_captioners(options.data, output / "memory", options.videos, "test", options.seed)
    tuned = caption(Pipeline.from_pretrained(output / "pipeline"), data, output / "fine-tuned.json")
    systems[f"Fine-tuned on {len(data.examples('train'))} videos"] = tuned

    print(f"{hardware()}; {len(tuned)} {options.split} videos\n")
    report(systems, {example.id: example.references for example in data.examples("test")})
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    minutes = (time.perf_counter() - start) / 60, time.process_time() / 60
    print("\n{:.1f} minutes, {:.1f} minutes of CPU time, ".format(*minutes) + f"{peak:.1f} GB of memory at most")


if __name__ == "__main__":
    main()
