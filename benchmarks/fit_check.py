"""Make the files of the check of sentences against frames, in vidpara/zoo/check.

The tagger and the mean frame come from MSR-VTT's training clips. The regression is fitted to the judged sentences of
the tuning half of ActivityNet and MSR-VTT. Charades' licence allows only evaluation, so it is in no weight.
"""

import json
from collections import Counter, defaultdict
from pathlib import Path

import h5py
import memo
import numpy as np
from common import parser, print_table
from judging import read_judgments
from numpy.typing import NDArray
from safetensors.numpy import save_file
from zero_shot import paths_of

from vidpara import Pipeline, Segment, zoo
from vidpara.stages import check
from vidpara.text.content import content_stems

FEWEST_CLIPS = 20  # That must use a stem, for the tagger to learn it.
RIDGE = 3.0


def logistic_regression(rows: NDArray, targets: NDArray) -> NDArray:
    """Fit a weight for each column and a bias by Newton's method, with a ridge on the standardized columns."""
    mean, spread = rows.mean(0), rows.std(0).clip(1e-9)
    inputs, weights = np.c_[(rows - mean) / spread, np.ones(len(rows))], np.zeros(rows.shape[1] + 1)
    ridge = np.append(np.full(rows.shape[1], RIDGE), 0)
    for _ in range(12):
        p = check.sigmoid(inputs @ weights)
        curvature = inputs.T * (p * (1 - p)) @ inputs + np.diag(ridge)
        weights -= np.linalg.solve(curvature, inputs.T @ (p - targets) + ridge * weights).clip(-1, 1)
    return np.append(weights[:-1] / spread, weights[-1] - weights[:-1] @ (mean / spread))


def fit_tagger(frames: NDArray, used: NDArray) -> NDArray:
    """Regress from ``(clips, width)`` onto ``(clips, stems)``, and calibrate each stem by leaving one clip out."""
    centre = frames.mean(0)
    inputs, targets = frames - centre, used - used.mean(0)
    inverse = np.linalg.inv(inputs.T @ inputs + RIDGE * np.eye(len(centre), dtype=np.float32))
    directions, leverage = inverse @ (inputs.T @ targets), (inputs @ inverse * inputs).sum(1, keepdims=True)
    left_out = (inputs @ directions - leverage * targets) / (1 - leverage)
    scales, biases = np.array([logistic_regression(x[:, None], y) for x, y in zip(left_out.T, used.T, strict=True)]).T
    return np.c_[(directions * scales).T, biases - centre @ directions * scales]


def write_tensors(data: Path) -> None:
    stems_of: defaultdict[str, set[str]] = defaultdict(set)
    for sentence in json.loads((data / "msrvtt/train.json").read_text())["sentences"]:
        stems_of[sentence["video_id"]].update(content_stems(sentence["caption"]))
    counts = Counter(stem for stems in stems_of.values() for stem in stems)
    stems = sorted(stem for stem, count in counts.items() if count >= FEWEST_CLIPS and stem.isalpha())
    with h5py.File(data / "msrvtt/siglip.h5") as file:
        clips = np.stack([file[clip][:].astype(np.float32).mean(0) for clip in stems_of])
    used = np.array([[stem in own for stem in stems] for own in stems_of.values()], np.float32)
    listed, members, places = check.read_activities()
    sentences = list(listed)[: members.shape[1]]
    embedded = check.FrameCheck().embed_sentences([*sentences, *places])
    tensors = {
        "activities": np.stack([embedded[sentence] for sentence in sentences]),
        "places": np.stack([embedded[place] for place in places]),
        "mean_frame": clips.mean(0),
        "tagger": fit_tagger(clips / np.linalg.norm(clips, axis=1, keepdims=True), used),
    }
    save_file(
        {name: rows.astype(np.float16, order="C") for name, rows in tensors.items()}, zoo.CHECK / "model.safetensors"
    )
    (zoo.CHECK / "stems.txt").write_text("\n".join(stems) + "\n")


def judged_features(data: Path, name: str) -> tuple[NDArray, NDArray]:
    """Return the features of each judged sentence of a data set's tuning half, and whether it is true."""
    pipeline, frame_check, judgments = Pipeline.from_pretrained(), check.FrameCheck(), read_judgments()
    rows, targets = [], []
    for path in paths_of(data, name, "tune"):
        video = pipeline.open(path)
        judged = sorted(scene for scene in judgments if scene.video == path.stem)
        segments = [Segment(start, end) for _, start, end in judged]
        (scenes,) = pipeline.captioner.scenes([video], [segments])
        labels = [judgments[scene] for scene in judged]
        looks, answers = [scene.look for scene in scenes], [scene.written for scene in scenes]
        rows += frame_check.features([list(own) for own in labels], looks, answers)
        targets += [label != "false" for own in labels for label in own.values()]
    return np.concatenate(rows), np.array(targets, float)


def main() -> None:
    options = parser(__doc__, output=True).parse_args()
    memo.remember(options.output / f"{Pipeline.from_pretrained().runtime.dtype}.sqlite")
    write_tensors(options.data)
    parts = [judged_features(options.data, name) for name in ("ActivityNet", "MSR-VTT")]
    rows, targets = map(np.concatenate, zip(*parts, strict=True))
    weights = logistic_regression(rows, targets)
    named = dict(zip([*check.FEATURES, "bias"], weights.round(3).tolist(), strict=True))
    (zoo.CHECK / "weights.json").write_text(json.dumps(named, indent=1) + "\n")
    print(f"{len(targets)} sentences, of which {targets.mean():.0%} are true.\n")
    effects = zip(check.FEATURES, weights[:-1] * rows.std(0), strict=True)
    print_table(["Feature", "Weight of one standard deviation"], [[name, f"{x:+.2f}"] for name, x in effects])


if __name__ == "__main__":
    main()
