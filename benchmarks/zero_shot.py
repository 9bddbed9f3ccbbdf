"""Score the default pipeline on the development videos, beside version 0.1.0's and one prompt to the same model.

Of each data set's sorted ids, those at even positions are for tuning, and those at odd positions are reported.
Encoded frames, captions and the baselines' paragraphs are kept in OUTPUT, so a run resumes. A change of selection
then takes seconds to score, and a change of prompt minutes. After changing the captioner's code, delete
OUTPUT/captions.
"""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from charades_mini import misassigned
from common import hardware, parser, print_scores, print_table
from one_prompt import OnePrompt

from vidpara import Caption, Pipeline, Segment, Selection, Video
from vidpara.backbones.smolvlm import SmolVLMInputs
from vidpara.metrics import evaluate, evaluate_dense
from vidpara.metrics.evaluation import LABELS
from vidpara.pipeline.fingerprints import fingerprint
from vidpara.readers.captions import read_entries, read_references
from vidpara.stages import CaptionAgreement, ImageTextAgreement, VLMCaptioner, WindowProposer
from vidpara.storage.atomic import atomic_file, write_json
from vidpara.storage.caching import digest
from vidpara.storage.text_files import read_json

DATA_SETS = {"Charades": ["videos/charades", "dev/charades"], "ActivityNet": ["dev/activitynet"]}
HALVES = {"tune": slice(0, None, 2), "report": slice(1, None, 2), "all": slice(None)}
DEFAULT, RELEASED, ONE_PROMPT = "vpcsum-zeroshot", "0.1.0", "One prompt"


def released_pipeline(**options: Any) -> Pipeline:
    """Build version 0.1.0's default."""
    return Pipeline(
        proposer=WindowProposer(),
        captioner=VLMCaptioner(one_actor=True),
        summarizer=CaptionAgreement(),
        visual_scorer=ImageTextAgreement(),
        selection=Selection(paraphrase=0.6, one_of_each_action=True, max_overlap=0.25, coverage=0.1, widen=True),
        step=1.5,
        **options,
    )


def cached(file: Path, compute: Callable[[], Sequence[Caption]]) -> list[Caption]:
    if not file.exists():
        write_json(file, [asdict(caption) for caption in compute()])
    return [Caption(**caption) for caption in read_json(file)]


class CachedCaptioner:
    """Wraps a captioner, and keeps what it writes."""

    def __init__(self, captioner: VLMCaptioner, folder: Path) -> None:
        self.captioner, self.folder, self.place = captioner, folder, captioner.place

    def caption(self, video: Video, segments: Sequence[Segment]) -> list[Caption]:
        file = self.folder / f"{video.id}-{digest(fingerprint(self.captioner), segments)}.json"
        return cached(file, lambda: self.captioner.caption(video, segments))


def cache_encoded_frames(folder: Path) -> None:
    encode = SmolVLMInputs.encode

    def encode_once(self: SmolVLMInputs, images: Sequence[Any]) -> torch.Tensor:
        pixels = [hashlib.sha256(image.tobytes()).hexdigest() for image in images]
        file = folder / digest(self.model.name_or_path, self.resolution, self.tokens_per_frame, pixels)
        if not file.exists():
            with atomic_file(file) as opened:
                torch.save(encode(self, images), opened)
        return torch.load(file, self.model.device)

    SmolVLMInputs.encode = encode_once


def compare(systems: Mapping[str, Mapping[str, list[Caption]]], references: Mapping[str, Sequence[str]]) -> None:
    texts = {name: {video: [c.sentence for c in found[video]] for video in found} for name, found in systems.items()}
    texts["Given to the wrong videos"] = misassigned(texts[DEFAULT])
    scored = {name: evaluate(found, {video: references[video] for video in found}) for name, found in texts.items()}
    print_scores(scored)
    differences = {name: scored[DEFAULT].compare(other) for name, other in scored.items() if name != DEFAULT}
    metrics, interval = ["cider", "meteor"], "{difference:+.1f} ({low:+.1f} to {high:+.1f})"
    rows = [
        [name, *(interval.format(**found[m]) for m in metrics if m in found)] for name, found in differences.items()
    ]
    print_table([f"{DEFAULT} minus", *(LABELS[metric] for metric in metrics)], rows)


def main() -> None:
    flags = parser(__doc__, output=True)
    flags.add_argument("--half", choices=list(HALVES), default="report")
    flags.add_argument("--data-sets", nargs="+", choices=list(DATA_SETS), default=list(DATA_SETS))
    flags.add_argument("--baselines", nargs="*", choices=[RELEASED, ONE_PROMPT], default=[RELEASED, ONE_PROMPT])
    flags.add_argument("--captioner", type=json.loads, default={}, help='settings to change, as {"model": "NAME"}')
    flags.add_argument("--precision", default="auto")
    flags.add_argument("--no-scores", action="store_true", help="stop once the paragraphs are written")
    options = flags.parse_args()
    data, pipeline = options.data, Pipeline.from_pretrained(DEFAULT, precision=options.precision)
    output, captioner = options.output / str(pipeline.runtime.dtype), replace(pipeline.captioner, **options.captioner)
    cache_encoded_frames(output / "frames")
    pipeline.captioner = CachedCaptioner(captioner, output / "captions")
    released, one_prompt = (
        released_pipeline(precision=options.precision),
        OnePrompt(VLMCaptioner.model, pipeline.runtime),
    )
    baselines = {RELEASED: lambda path: released(path).captions, ONE_PROMPT: lambda path: [Caption(one_prompt(path))]}
    references = read_references([*data.glob("videos/*_references.json"), *data.glob("dev/*_references.json")])

    print(f"{hardware()}, {pipeline.runtime.dtype}. Half: {options.half}.")
    for name in options.data_sets:
        paths = sorted((p for folder in DATA_SETS[name] for p in (data / folder).glob("*.mp4")), key=lambda p: p.stem)
        systems: dict[str, dict[str, list[Caption]]] = {system: {} for system in [DEFAULT, *options.baselines]}
        for path in paths[HALVES[options.half]]:
            paragraph = pipeline(path)
            systems[DEFAULT][path.stem] = paragraph.captions
            print(f"{path.stem}: {paragraph}", flush=True)
            for system in options.baselines:
                file = output / system / f"{path.stem}.json"
                systems[system][path.stem] = cached(file, partial(baselines[system], path))
        if options.no_scores:
            continue
        print(f"\n{name}, {len(systems[DEFAULT])} videos\n")
        compare(systems, references)
        if name == "ActivityNet":
            annotations = read_entries(data / "dev/activitynet_events.json")
            events = {video: annotations[video].captions for video in systems[DEFAULT]}
            for system in systems.keys() - {ONE_PROMPT}:
                scores = evaluate_dense(systems[system], events).scores
                print(f"Dense scores of {system}:", ", ".join(f"{key} {value:.1f}" for key, value in scores.items()))


if __name__ == "__main__":
    main()
