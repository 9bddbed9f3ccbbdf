"""Contact sheets on which sentences are judged with their system hidden, and the judgments made so far.

Each sentence about a scene is judged once, as *false* (a wrong action, object, actor or place), *static* (true, but
it only says what or where something is) or *event* (true, and it tells what happens, or what a title says).
To judge, look at each sheet beside its text file, and put F, S or E in place of each ``?``. The next run reads them.
"""

import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from PIL import Image, ImageDraw, ImageOps

from vidpara import Video
from vidpara.storage.atomic import write_text

JUDGMENTS = Path(__file__).with_name("zero_shot_judgments.json")
LABELS = {"F": "false", "S": "static", "E": "event"}
FRAMES, SCENES_PER_SHEET, TILE = 4, 8, (352, 198)


class Scene(NamedTuple):
    video: str
    start: float
    end: float

    def __str__(self) -> str:
        return f"{self.video} {self.start:g} {self.end:g}"

    @classmethod
    def of(cls, video: str, start: float, end: float) -> "Scene":
        """Round the times as the file of judgments does."""
        return cls.parse(str(cls(video, start, end)))

    @classmethod
    def parse(cls, text: str) -> "Scene":
        video, start, end = text.split()
        return cls(video, float(start), float(end))


Judgments = dict[Scene, dict[str, str]]


def read_judgments(sheets: Path | None = None) -> Judgments:
    """Return the label of each judged sentence of each scene, after storing any that were filled in under `sheets`."""
    stored = json.loads(JUDGMENTS.read_text())
    for file in sorted(sheets.glob("*.txt")) if sheets else []:
        for block in file.read_text().strip().split("\n\n"):
            scene, *lines = block.splitlines()
            stored.setdefault(scene, {}).update({x[2:]: LABELS[x[0]] for x in lines if re.match("[FSE] ", x)})
        write_text(JUDGMENTS, json.dumps(stored, indent=1, sort_keys=True, ensure_ascii=False) + "\n")
    return {Scene.parse(scene): labels for scene, labels in stored.items()}


def write_sheets(sentences: Mapping[Scene, Iterable[str]], paths: Mapping[str, Path], folder: Path) -> None:
    """Draw a row of frames for each scene, and list its sentences in alphabetical order, which hides their systems."""
    folder.mkdir(parents=True, exist_ok=True)
    scenes, (width, height) = list(sentences), TILE
    for number, first in enumerate(range(0, len(scenes), SCENES_PER_SHEET)):
        shown = scenes[first : first + SCENES_PER_SHEET]
        sheet = Image.new("RGB", (FRAMES * width, len(shown) * height))
        for row, (video, start, end) in enumerate(shown):
            times = [start + (end - start) * (column + 0.5) / FRAMES for column in range(FRAMES)]
            for column, frame in enumerate(Video(None, video, paths[video]).frames(times)):
                tile = ImageOps.contain(ImageOps.autocontrast(Image.fromarray(frame), preserve_tone=True), TILE)
                sheet.paste(tile, (column * width, row * height))
            ImageDraw.Draw(sheet).text(
                (2, row * height), str(shown[row]), "yellow", font_size=16, stroke_width=1, stroke_fill="black"
            )
        sheet.save(folder / f"{number:02}.png")
        blocks = ("\n".join([str(scene), *(f"? {text}" for text in sorted(sentences[scene]))]) for scene in shown)
        write_text(folder / f"{number:02}.txt", "\n\n".join(blocks) + "\n")
