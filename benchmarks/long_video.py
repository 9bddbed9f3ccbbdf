"""Caption long videos with the real command: a tape of six development videos, and that tape slowed to an hour."""

import tempfile
from pathlib import Path

import av
from common import hardware, parser, print_table
from measuring import run_command
from PIL import Image, ImageOps
from zero_shot import paths_of

from vidpara import export
from vidpara.spans import spread
from vidpara.video.reader import VideoReader

RATE, SIZE = 2, (640, 360)
TOLERANCE = 10.0  # Seconds from a join, within which a section's boundary finds it.


def write_tape(path: Path, videos: list[Path], slowness: float) -> list[float]:
    """Play the `videos` one after another. Return the times of the joins."""
    tick, ends = 0, []
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", rate=RATE, options={"preset": "ultrafast"})
        stream.width, stream.height = SIZE
        for video in videos:
            for frame in VideoReader(video).sample(1 / RATE / slowness):
                image = ImageOps.pad(Image.fromarray(frame.image), SIZE)
                container.mux(stream.encode(av.VideoFrame.from_image(image)))
                tick += 1
            ends.append(tick / RATE)
        container.mux(stream.encode(None))
    return ends[:-1]


def measure(videos: list[Path], slowness: float, folder: Path) -> list[str]:
    tape, result = folder / "tape.mp4", folder / f"{slowness}.json"
    joins = write_tape(tape, videos, slowness)
    seconds, memory = run_command("caption", tape, "--output", result)
    paragraph = export.load(result)
    print(f"Joins at {joins}", export.render(paragraph, "text"), sep="\n")
    found = sum(any(abs(section.start - join) <= TOLERANCE for section in paragraph.sections) for join in joins)
    counts = [f"{len(paragraph.sections)}", f"{found} of {len(joins)}", f"{len(paragraph.captions)}"]
    return [f"{paragraph.duration / 60:.0f}", f"{seconds:.0f}", f"{memory:.1f}", *counts]


def main() -> None:
    paths = paths_of(parser(__doc__).parse_args().data, "ActivityNet", "report")
    videos = [paths[position] for position in spread(len(paths), 6)]
    to_an_hour = 3600 / sum(VideoReader(video).measure_duration() for video in videos)
    with tempfile.TemporaryDirectory() as folder:
        rows = [measure(videos, slowness, Path(folder)) for slowness in (1.0, to_an_hour)]
    print(hardware())
    print_table(["Minutes of video", "Seconds taken", "Peak memory, GB", "Sections", "Joins found", "Sentences"], rows)


if __name__ == "__main__":
    main()
