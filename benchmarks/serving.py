"""Export a fine-tuned VLM, and count the sentences that stay the same without vidpara.

The first run fine-tunes on a few Cooking-mini videos, writes OUTPUT/merged and OUTPUT/adapter, and runs both through
plain transformers. Serve OUTPUT/merged, and run it again with --server to compare the server's sentences.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import lightning as L
from common import TRAINER, hardware, parser
from cooking import BATCH_SIZE, cooking_data
from peft import PeftModel
from transformers import AutoModelForImageTextToText, AutoProcessor

from vidpara import VLMParagraphCaptioner
from vidpara.backbones.server import ChatServer
from vidpara.records import Image


def plain_sentences(model: Any, folder: Path, frames: Sequence[Image], prompt: str) -> list[str]:
    processor, sentences = AutoProcessor.from_pretrained(folder), []
    for frame in frames:
        chat = [{"role": "user", "content": [{"type": "image", "image": frame}, {"type": "text", "text": prompt}]}]
        inputs = processor.apply_chat_template(
            chat, add_generation_prompt=True, tokenize=True, return_dict=True, return_tensors="pt"
        )
        tokens = model.generate(**inputs, max_new_tokens=64)[0, inputs["input_ids"].shape[1] :]
        sentences.append(processor.decode(tokens, skip_special_tokens=True).strip())
    return sentences


def compare(name: str, sentences: Sequence[str], expected: Sequence[str]) -> None:
    different = [(ours, theirs) for ours, theirs in zip(expected, sentences, strict=True) if ours != theirs]
    print(f"{name}: {len(expected) - len(different)} of {len(expected)} sentences are the same", flush=True)
    print(*(f"  {ours} | {theirs}\n" for ours, theirs in different), sep="", end="")


def main() -> None:
    flags = parser(__doc__, output=True)
    flags.add_argument("--videos", type=int, default=16, help="how many videos to train on")
    flags.add_argument("--scored", type=int, default=4, help="how many validation videos to caption")
    flags.add_argument("--server", help="the address of a server that runs OUTPUT/merged")
    flags.add_argument("--name", help="the model's name on that server")
    options = flags.parse_args()
    output, record = options.output, options.output / "sentences.json"
    data = cooking_data(options.data, options.videos, "val", batch_size=BATCH_SIZE)
    videos = [(data.video(e), [event.span for event in e.events]) for e in data.examples("test")[: options.scored]]
    frames = [frame for video, spans in videos for frame in video.frames([(a + b) / 2 for a, b, _ in spans], 768)]
    print(hardware())

    if not record.exists():
        L.seed_everything(0, verbose=False)
        model = VLMParagraphCaptioner.for_data(data, frames=1)
        L.Trainer(max_epochs=3, devices=1, enable_checkpointing=False, **TRAINER).fit(model, data)
        model.export(output / "merged", merge=True)
        model.export(output / "adapter")
        sentences = [caption.text for video, spans in videos for caption in model.caption(video, spans)]
        record.write_text(json.dumps([model.hparams.model, model.hparams.prompt, sentences]))
    base, prompt, expected = json.loads(record.read_text())

    if options.server:
        views = [(key,) for key in range(len(frames))]
        answers = ChatServer(options.server, options.name).describe(dict(enumerate(frames)), views, prompt, 64, 1)
        compare(options.server, [text for text, _ in answers], expected)
        return
    merged = AutoModelForImageTextToText.from_pretrained(output / "merged")
    compare("Merged", plain_sentences(merged, output / "merged", frames, prompt), expected)
    adapted = PeftModel.from_pretrained(AutoModelForImageTextToText.from_pretrained(base), output / "adapter")
    compare("Adapter", plain_sentences(adapted, output / "adapter", frames, prompt), expected)


if __name__ == "__main__":
    main()
