"""Run the describer with a given model on a few development videos, and print what it wrote and what the check kept."""

import time

from common import hardware, parser, print_scores

from vidpara import Pipeline
from vidpara.errors import DataError
from vidpara.metrics import evaluate
from vidpara.readers.captions import read_references


def main() -> None:
    flags = parser(__doc__)
    flags.add_argument("--vlm", default="HuggingFaceTB/SmolVLM2-500M-Video-Instruct")
    flags.add_argument("--server", help="the address of a server that runs the model")
    flags.add_argument("--videos", type=int, default=6, help="how many of the Charades videos in DATA/videos to use")
    flags.add_argument("--max-frames", type=int)
    options = flags.parse_args()
    pipeline = Pipeline.from_pretrained(
        "vlm-describer", vlm=options.vlm, server=options.server, max_frames=options.max_frames
    )
    references = read_references([options.data / "videos/charades_references.json"])
    print(f"{hardware()}, {pipeline.runtime.dtype}")

    texts, start = {}, time.process_time()
    for path in sorted((options.data / "videos/charades").glob("*.mp4"))[: options.videos]:
        try:
            paragraph = pipeline(path)
        except DataError as error:
            texts[path.stem] = ""
            print(error, flush=True)
            continue
        texts[path.stem] = paragraph.text
        print(f"{path.stem}: {paragraph}")
        for caption in paragraph.candidates:
            print(f"  {caption.start:.1f} to {caption.end:.1f} s, {caption.confidence:.2f}: {caption}", flush=True)
    print(f"{(time.process_time() - start) / len(texts):.0f} s of CPU time a video\n")
    ids = list(texts)
    wrong = {video: texts[other] for video, other in zip(ids, ids[1:] + ids[:1], strict=True)}
    references = {video: references[video] for video in ids}
    print_scores({options.vlm: evaluate(texts, references), "The same, wrong videos": evaluate(wrong, references)})


if __name__ == "__main__":
    main()
