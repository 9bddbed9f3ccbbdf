"""Caption generated videos of growing length with the real command, and report time and peak memory."""

import argparse
import json
import tempfile
from pathlib import Path

import av
from common import hardware, print_table
from measuring import run_command

from vidpara.video.reader import VideoReader

RATE = 5


def write_loop(path: Path, minutes: float) -> None:
    """Play the sample video over and over, slowed so that each pass takes five minutes."""
    frames = [frame.image for frame in VideoReader(Path(__file__).parents[1] / "examples/sample.mp4").sample(1 / 15)]
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", rate=RATE, width=640, height=360, options={"preset": "ultrafast"})
        for tick in range(round(minutes * 60 * RATE)):
            image = frames[tick * len(frames) // (300 * RATE) % len(frames)]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
        container.mux(stream.encode(None))


def measure(minutes: float, folder: Path) -> list[str]:
    video, result = folder / "long.mp4", folder / "long.json"
    write_loop(video, minutes)
    seconds, memory = run_command("caption", video, "--output", result)
    captions = json.loads(result.read_text())["results"]["long"]
    told = f"{len(captions)}, from {captions[0]['timestamp'][0]:.0f} s to {captions[-1]['timestamp'][1]:.0f} s"
    return [f"{minutes:g}", f"{seconds:.0f}", f"{memory:.2f}", told]


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("--minutes", type=float, nargs="+", default=[6, 60])
    with tempfile.TemporaryDirectory() as folder:
        rows = [measure(minutes, Path(folder)) for minutes in flags.parse_args().minutes]
    print(hardware())
    print_table(["Minutes of video", "Seconds taken", "Peak memory, GB", "Sentences"], rows)


if __name__ == "__main__":
    main()
