"""Score the default pipeline on the development videos: how many of its sentences are true, and the usual metrics.

Of each data set's sorted ids, those at even positions are for tuning, and those at odd positions are reported.
What the models compute is kept in OUTPUT, so a run resumes. Sentences that have not been judged yet are put on contact
sheets in OUTPUT/sheets: see judging.py.
"""

import json
import shutil
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import memo
import numpy as np
from charades_mini import misassigned
from common import hardware, parser, print_scores, print_table
from judging import LABELS, Judgments, Scene, read_judgments, write_sheets

from vidpara import Caption, Paragraph, Pipeline, Segment, Video
from vidpara.metrics import evaluate, evaluate_dense
from vidpara.readers.captions import read_entries, read_references
from vidpara.spans import spread


class DataSet(NamedTuple):
    folders: list[str]
    judged: int  # How many evenly spaced scenes of each video are in the fixed set.
    whole: bool = True  # Otherwise those scenes are described alone, and there is no paragraph.


DATA_SETS = {
    "Charades": DataSet(["videos/charades", "dev/charades"], 1),
    "ActivityNet": DataSet(["dev/activitynet"], 4),
    "MSR-VTT": DataSet(["msrvtt/clips"], 1, whole=False),
}
HALVES = {"tune": slice(0, None, 2), "report": slice(1, None, 2)}
DEFAULT, UNCHECKED = "Default", "--no-check"
Paragraphs = Mapping[str, Paragraph]


def paths_of(data: Path, name: str, half: str) -> list[Path]:
    paths = (path for folder in DATA_SETS[name].folders for path in (data / folder).glob("*.mp4"))
    return sorted(paths, key=lambda path: path.stem)[HALVES[half]]


def segments_of(pipeline: Pipeline, video: Video, name: str) -> list[Segment]:
    segments = pipeline.proposals(video)
    return segments if DATA_SETS[name].whole else [segments[i] for i in spread(len(segments), DATA_SETS[name].judged)]


def describe(pipeline: Pipeline, path: Path, name: str) -> Paragraph:
    if DATA_SETS[name].whole:
        return pipeline(path)
    video = pipeline.open(path)
    return Paragraph([], pipeline.captioner.caption(video, segments_of(pipeline, video, name)))


def read_paragraph(file: Path) -> Paragraph:
    stored = json.loads(file.read_text())
    return Paragraph(*([Caption(**caption) for caption in stored[part]] for part in ("captions", "candidates")))


def in_fixed_scenes(paragraphs: Paragraphs, scenes: Sequence[Scene]) -> list[tuple[Scene, Caption]]:
    """Find what a system wrote at the middle of each fixed scene, with the span of its own scene there."""
    return [
        (Scene.of(video, one.start, one.end), one)
        for video, start, end in scenes
        for one in paragraphs[video].candidates
        if one.text and one.start <= (start + end) / 2 < one.end
    ]


def in_paragraphs(paragraphs: Paragraphs) -> list[tuple[Scene, Caption]]:
    """List the paragraphs' sentences as they were before the writer, whose joining words would show the system."""
    chosen = [(video, found.candidates[one.index]) for video, found in paragraphs.items() for one in found.captions]
    return [(Scene.of(video, one.start, one.end), one) for video, one in chosen]


def print_truth(title: str, systems: Mapping[str, list[tuple[Scene, Caption]]], judgments: Judgments) -> None:
    rows = []
    for name, sentences in systems.items():
        labels = [judgments[scene][caption.text] for scene, caption in sentences]
        counts = Counter(labels)
        rows.append(
            [name, *(str(counts[label]) for label in LABELS.values()), f"{counts['false'] / max(len(labels), 1):.0%}"]
        )
    print_table([title, *LABELS.values(), "false share"], rows)


def print_calibration(title: str, sentences: Sequence[tuple[Scene, Caption]], judgments: Judgments) -> None:
    true = np.array([judgments[scene][caption.text] != "false" for scene, caption in sentences])
    confidences = np.array([caption.confidence for _, caption in sentences])
    auc = (1 + np.sign(confidences[true, None] - confidences[~true]).mean()) / 2
    bins, rows = np.digitize(confidences, [0.3, 0.5, 0.65, 0.8]), []
    for inside in (bins == number for number in np.unique(bins)):
        rows.append([f"{confidences[inside].mean():.2f}", f"{true[inside].mean():.2f}", str(inside.sum())])
    print(f"{title}: AUC {auc:.2f}\n")
    print_table(["Mean confidence", "Share true", "Sentences"], rows)


def print_metrics(systems: Mapping[str, Paragraphs], references: Mapping[str, Sequence[str]]) -> None:
    texts = {
        name: {video: [caption.sentence for caption in paragraph.captions] for video, paragraph in found.items()}
        for name, found in systems.items()
    }
    texts["Given to the wrong videos"] = misassigned(texts[DEFAULT])
    scored = {name: evaluate(found, {video: references[video] for video in found}) for name, found in texts.items()}
    print_scores(scored)
    differences = {name: scored[DEFAULT].compare(other) for name, other in scored.items() if name != DEFAULT}
    interval = "{difference:+.1f} ({low:+.1f} to {high:+.1f})"
    rows = [[name, *(interval.format(**by[m]) for m in ("cider", "meteor"))] for name, by in differences.items()]
    print_table([f"{DEFAULT} minus", "CIDEr", "METEOR"], rows)


def print_dense(systems: Mapping[str, Paragraphs], annotations: Path) -> None:
    entries = read_entries(annotations)
    for name in systems:
        found = {video: paragraph.captions for video, paragraph in systems[name].items()}
        scores = evaluate_dense(found, {video: entries[video].captions for video in found}).scores
        print(f"Dense scores of {name}:", ", ".join(f"{key} {value:.1f}" for key, value in scores.items()), "\n")


def main() -> None:
    flags = parser(__doc__, output=True)
    flags.add_argument("--half", choices=list(HALVES), default="report")
    flags.add_argument("--compare", type=Path, help="another system: a VIDEO.json of captions and candidates for each")
    flags.add_argument("--captioner", type=json.loads, default={}, help='settings to change, as {"model": "NAME"}')
    flags.add_argument("--no-scores", action="store_true", help="leave out the metrics")
    options = flags.parse_args()
    data, pipeline, sheets = options.data, Pipeline.from_pretrained(), options.output / "sheets"
    memo.remember(options.output / f"{pipeline.runtime.dtype}.sqlite")
    captioner = replace(pipeline.captioner, **options.captioner)
    pipelines = {DEFAULT: Pipeline.from_pretrained(captioner=captioner)}
    pipelines[UNCHECKED] = Pipeline.from_pretrained(captioner=captioner, check=False)
    references = read_references([*data.glob("videos/*_references.json"), *data.glob("dev/*_references.json")])

    print(f"{hardware()}, {pipeline.runtime.dtype}. Half: {options.half}.\n")
    files, tables, considered = {}, {}, []
    for name, data_set in DATA_SETS.items():
        paths = {path.stem: path for path in paths_of(data, name, options.half)}
        systems = {key: {video: describe(one, paths[video], name) for video in paths} for key, one in pipelines.items()}
        if options.compare:
            systems[options.compare.name] = {
                video: read_paragraph(options.compare / f"{video}.json") for video in paths
            }
        fixed = []
        for video, path in paths.items():
            opened = pipeline.open(path)
            segments = segments_of(pipeline, opened, name)
            (scenes,) = pipelines[DEFAULT].captioner.scenes([opened], [segments])
            options_of = pipelines[DEFAULT].captioner.scored(scenes)
            for position in spread(len(segments), data_set.judged):
                fixed.append(Scene.of(video, *segments[position][:2]))
                considered += [(fixed[-1], caption) for caption in options_of[position]]
        files |= paths
        tables[f"{name}, {len(fixed)} fixed scenes"] = {
            key: in_fixed_scenes(one, fixed) for key, one in systems.items()
        }
        if data_set.whole:
            judged = {key: in_paragraphs(found) for key, found in systems.items() if key != UNCHECKED}
            tables[f"{name}, {len(paths)} paragraphs"] = judged
        if data_set.whole and not options.no_scores:
            print(f"{name}, {len(paths)} videos\n")
            print_metrics(systems, references)
            if name == "ActivityNet":
                print_dense(systems, data / "dev/activitynet_events.json")

    judgments, unjudged = read_judgments(sheets), {}
    shutil.rmtree(sheets, ignore_errors=True)
    for scene, caption in [*considered, *(pair for table in tables.values() for one in table.values() for pair in one)]:
        if caption.text not in judgments.get(scene, {}):
            unjudged.setdefault(scene, set()).add(caption.text)
    if unjudged:
        write_sheets(dict(sorted(unjudged.items())), files, sheets)
        raise SystemExit(f"Judge the {sum(map(len, unjudged.values()))} sentences in {sheets}, and run this again.")
    for title, table in tables.items():
        print_truth(title, table, judgments)
    print_calibration("Every candidate of the fixed scenes", considered, judgments)
    written = [pair for title, table in tables.items() if title.endswith("paragraphs") for pair in table[DEFAULT]]
    print_calibration("The paragraphs' sentences", written, judgments)


if __name__ == "__main__":
    main()
