"""Cut the sample video into a tiny data set to try training on: ``clips/`` and ``train.csv``.

Each clip shows two of the sample's three scenes, and the table times a sentence for each.
"""

import csv
from itertools import permutations, product
from pathlib import Path

import av

from vidpara.video.reader import VideoReader

SCENES = {
    "A white cockatoo walks up to the camera.": 0.0,
    "A fluffy dog lies on the floor.": 4.5,
    "Someone turns a black flask in one hand.": 9.0,
}
RATE = 4


def make_clips(folder: Path = Path()) -> None:
    (folder / "clips").mkdir(exist_ok=True)
    reader = VideoReader(Path(__file__).with_name("sample.mp4"), max_side=320)
    rows: list[list[object]] = [["video", "sentence", "start", "end"]]
    for number, (lengths, sentences) in enumerate(product([(1, 2), (2, 1)], permutations(SCENES, 2))):
        name, start = f"clip{number:02}.mp4", 0
        with av.open(folder / "clips" / name, "w") as video:
            stream = video.add_stream("libx264", rate=RATE, width=320, height=180)
            for sentence, seconds in zip(sentences, lengths, strict=True):
                times = [SCENES[sentence] + number / 6 + tick / RATE for tick in range(seconds * RATE)]
                for image in reader.frames_at(times):
                    video.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
                rows.append([name, sentence, start, start + seconds])
                start += seconds
            video.mux(stream.encode(None))
    with (folder / "train.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)


if __name__ == "__main__":
    make_clips()
