"""Fine-tune the small VLM on half of the Charades development videos, and score it on the other half.

Charades' licence forbids passing on the weights that this writes.
"""

import json
from pathlib import Path
from typing import Any

from common import hardware, parser
from cooking import BATCH_SIZE, caption, fine_tune, report

from vidpara import Pipeline, VideoTextDataModule, VLMParagraphCaptioner
from vidpara.readers.captions import read_predictions, read_references


def charades_data(folder: Path, **options: Any) -> VideoTextDataModule:
    """Of the sorted ids, those at even positions train and those at odd positions are scored."""
    references = read_references([folder / part / "charades_references.json" for part in ("videos", "dev")])
    ids = sorted(references)
    train, test = (
        [{"video": v, "sentence": text} for v in half for text in references[v]] for half in (ids[::2], ids[1::2])
    )
    return VideoTextDataModule(train, None, test, videos=folder, untimed_rows="references", **options)


def main() -> None:
    flags = parser(__doc__, output=True)
    flags.add_argument("--epochs", type=int, default=VLMParagraphCaptioner.default_epochs)
    flags.add_argument("--seed", type=int, default=0)
    flags.add_argument("--settings", type=json.loads, default={}, help="constructor arguments, as JSON")
    flags.add_argument("--no-zero-shot", action="store_true", help="do not score vpcsum-zeroshot")
    options = flags.parse_args()
    output = options.output

    data = charades_data(options.data, batch_size=BATCH_SIZE, seed=options.seed)
    fine_tune(data, output, options.epochs, **options.settings)
    systems = {"The base model": read_predictions(output / "base.json")}
    if not options.no_zero_shot:
        systems["vpcsum-zeroshot"] = caption(Pipeline.from_pretrained(), data, output / "zero-shot.json")
    tuned = caption(Pipeline.from_pretrained(output / "pipeline"), data, output / "fine-tuned.json")
    systems[f"Fine-tuned on {len(data.examples('train'))} videos"] = tuned

    print(f"{hardware()}; {len(tuned)} videos\n")
    report(systems, {example.id: example.references for example in data.examples("test")})


if __name__ == "__main__":
    main()
