"""The toy world in the layouts of the three published data sets, as their recipes expect to find them."""

import csv
import json

import numpy as np

from tests.toys import world


def _videos(names):
    generator = np.random.default_rng(0)
    return {name: world.video(generator, number) for number, name in enumerate(names)}


def _save(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.save(path, rows)


def activitynet(root):
    """With Song et al.'s feature folders."""
    (root / "annotations").mkdir(parents=True)
    videos = list(_videos(f"v_{number:011}" for number in range(12)).items())
    parts = {"train": videos[:6]}
    for split, part in [("val", videos[6:9]), ("test", videos[9:])]:
        parts |= {f"anet_entities_{split}_1": part, f"anet_entities_{split}_2": part[1:]}
    for name, part in parts.items():
        records = {
            video: {"duration": len(rows), "sentences": [e[0] for e in events], "timestamps": [e[1:] for e in events]}
            for video, (rows, events) in part
        }
        (root / f"annotations/{name}.json").write_text(json.dumps(records))
    for video, (rows, _) in videos:
        for folder, part in zip(["resnet200", "i3d.rgb", "i3d.flow"], np.split(rows, [4, 6], 1), strict=True):
            _save(root / f"features/{folder}/{video}.mp4.npy", part)


def youcook2(root):
    """With densecap's feature pairs."""
    (root / "annotations").mkdir(parents=True)
    database = {}
    for number, (video, (rows, events)) in enumerate(_videos(f"{number:011}" for number in range(23)).items()):
        subset = "training" if number < 20 else "validation"
        steps = [{"segment": [start, end], "sentence": text[:-1]} for text, start, end in events]
        database[video] = {"duration": len(rows), "subset": subset, "annotations": steps}
        for name, part in zip(["resnet", "bn"], np.split(rows.repeat(2, 0), 2, 1), strict=True):
            _save(root / f"features/{subset}/{video}_{name}.npy", part)
    (root / "annotations/youcookii_annotations_trainval.json").write_text(json.dumps({"database": database}))


def charades(root):
    """With one feature file a video."""
    (root / "annotations").mkdir(parents=True)
    videos = list(_videos(f"{number:05}" for number in range(23)).items())
    for split, part in [("train", videos[:20]), ("test", videos[20:])]:
        with (root / f"annotations/Charades_v1_{split}.csv").open("w", newline="") as file:
            table = csv.writer(file)
            table.writerow(["id", "script", "descriptions", "actions", "length"])
            for video, (rows, events) in part:
                actions = ";".join(f"c001 {start} {end}" for _, start, end in events)
                table.writerow([video, "", " ".join(e[0] for e in events), actions, len(rows)])
                _save(root / f"features/{video}.npy", rows)
        lines = [f"{video} {start} {end}##{text}\n" for video, (_, events) in part for text, start, end in events]
        (root / f"annotations/charades_sta_{split}.txt").write_text("".join(lines))
