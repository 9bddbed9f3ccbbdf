"""Time ``vidpara caption`` as a whole process, with the default pipeline and with version 0.1.0's."""

import tempfile
from pathlib import Path

from common import hardware, parser, print_table
from measuring import run_command
from zero_shot import released_pipeline

from vidpara.runtime import Runtime
from vidpara.video.reader import VideoReader


def main() -> None:
    videos = sorted((parser(__doc__).parse_args().data / "videos/charades").glob("*.mp4"))
    running = sum(VideoReader(video).declared_duration for video in videos)
    with tempfile.TemporaryDirectory() as folder:
        released_pipeline().save_pretrained(released := Path(folder, "released"))
        runs = {
            name: run_command("caption", *videos, "--model", model, "--output", Path(folder, f"{name}.json"))
            for name, model in {"default": "vpcsum-zeroshot", "0.1.0": released}.items()
        }
    print(f"{hardware()}, {Runtime.choose().dtype}. {len(videos)} videos, {running:.0f} s in all.\n")
    rows = [
        [name, f"{runs['0.1.0'][0] / seconds:.2f}×", f"{seconds / running:.2f}", f"{memory:.1f}"]
        for name, (seconds, memory) in runs.items()
    ]
    print_table(["", "Speed", "Share of the running time", "Peak memory, GB"], rows)


if __name__ == "__main__":
    main()
