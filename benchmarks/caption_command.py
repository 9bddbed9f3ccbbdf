"""Time ``vidpara caption`` as a whole process, with and without the check."""

import tempfile
from pathlib import Path

from common import hardware, parser, print_table
from measuring import run_command

from vidpara.runtime import Runtime
from vidpara.video.reader import VideoReader


def main() -> None:
    videos = sorted((parser(__doc__).parse_args().data / "videos/charades").glob("*.mp4"))
    running = sum(VideoReader(video).declared_duration for video in videos)
    with tempfile.TemporaryDirectory() as folder:
        runs = {
            name: run_command("caption", *videos, *flags, "--output", Path(folder, f"{len(flags)}.json"))
            for name, flags in {"Default": [], "--no-check": ["--no-check"]}.items()
        }
    print(f"{hardware()}, {Runtime.choose().dtype}. {len(videos)} videos, {running:.0f} s in all.\n")
    rows = [
        [name, f"{seconds / runs['--no-check'][0]:.2f}×", f"{seconds / running:.2f}", f"{memory:.1f}"]
        for name, (seconds, memory) in runs.items()
    ]
    print_table(["", "Time", "Share of the running time", "Peak memory, GB"], rows)


if __name__ == "__main__":
    main()
