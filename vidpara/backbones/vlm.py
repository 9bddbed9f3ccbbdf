"""Running transformers' image-text-to-text models on groups of frames."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from vidpara.backbones import loading, smolvlm
from vidpara.errors import ModelError, reason
from vidpara.progress import track
from vidpara.records import CLOSERS, Image
from vidpara.runtime import Runtime

View = tuple[int, ...]  # The keys of the frames behind one caption, in time order.

# Models with no chat template were trained to caption after these words. The others of that kind need none.
_CAPTION_TASKS = {
    "florence2": "<CAPTION>",
    "paligemma": "<image>caption en",
    "instructblip": "A short image description:",
    "kosmos-2": "An image of",
}


class Answer(NamedTuple):
    """A model's text, and whether it ended before the token limit."""

    text: str
    finished: bool


class ChatBackend:
    """Any model that has a chat template, through its own processor."""

    follows_prompts = True

    def __init__(self, name: str, model: Any, processor: Any) -> None:
        self.name, self.model, self.processor = name, model, processor
        processor.tokenizer.padding_side = "right" if model.config.is_encoder_decoder else "left"

    @torch.inference_mode()
    def describe(
        self, images: Mapping[int, Image], views: Sequence[View], prompt: str, max_tokens: int, batch_size: int
    ) -> list[Answer]:
        """Answer the prompt about each view of `images`."""
        answers: list[Answer] = []
        for start in track(range(0, len(views), batch_size), "Writing captions"):
            shown = [[images[key] for key in view] for view in views[start : start + batch_size]]
            try:
                inputs = self._inputs(shown, prompt).to(self.model.device, self.model.dtype)
            except (ValueError, TypeError, IndexError) as error:
                raise ModelError(
                    f"{self.name}: its processor refused the frames ({reason(error)}). "
                    "Try frames_per_caption=1, or another model."
                ) from None
            answers += self._generate(inputs, max_tokens)
        return answers

    def _inputs(self, shown: list[list[Image]], prompt: str) -> Any:
        chats = [self._chat(len(frames), prompt) for frames in shown]
        bos = self.processor.tokenizer.bos_token
        return self.processor(
            text=chats,
            images=shown,
            add_special_tokens=not (bos and chats[0].startswith(bos)),  # Some templates write the BOS themselves.
            padding=True,
            return_tensors="pt",
            input_data_format="channels_last",
        )

    def _chat(self, frames: int, prompt: str) -> str:
        for token in self.processor.tokenizer.get_added_vocab():  # "<image>" in a prompt is text, not an image slot.
            if token.strip() and not token.isalnum():
                prompt = prompt.replace(token, f"{token[0]} {token[1:]}")
        content = [*[{"type": "image"}] * frames, {"type": "text", "text": prompt}]
        return self.processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)

    def _generate(self, inputs: Mapping[str, Tensor], max_tokens: int) -> list[Answer]:
        tokens = self.model.generate(**inputs, max_new_tokens=max_tokens, do_sample=False, num_beams=1).cpu()
        if "input_ids" in inputs and not self.model.config.is_encoder_decoder:
            tokens = tokens[:, inputs["input_ids"].shape[1] :]
        special = set(self.processor.tokenizer.all_special_ids)
        texts = self.processor.batch_decode(tokens, skip_special_tokens=True)
        return [
            Answer(text, len(row) < max_tokens or row[-1] in special)
            for text, row in zip(texts, tokens.tolist(), strict=True)
        ]


class ImageCaptionBackend(ChatBackend):
    """A model with no chat template, such as BLIP, Florence-2 or PaliGemma. It captions a view's middle frame."""

    follows_prompts = False

    def _inputs(self, shown: list[list[Image]], prompt: str) -> Any:
        from PIL.Image import fromarray

        images = [fromarray(frames[len(frames) // 2]) for frames in shown]
        task = _CAPTION_TASKS.get(self.model.config.model_type)
        return self.processor(images=images, text=[task] * len(images) if task else None, return_tensors="pt")


class SmolVLMBackend(ChatBackend):
    """SmolVLM, whose vision tower takes most of the time: a frame that several views share is encoded once."""

    def __init__(self, name: str, model: Any, processor: Any, resolution: int | None = None) -> None:
        super().__init__(name, model, processor)
        self.inputs = smolvlm.SmolVLMInputs(model, processor, resolution, upsample=True)

    @torch.inference_mode()
    def describe(
        self, images: Mapping[int, Image], views: Sequence[View], prompt: str, max_tokens: int, batch_size: int
    ) -> list[Answer]:
        """Answer the prompt about each view of `images`."""
        batches = self._batches(self.encode(images, batch_size), views, prompt, "", batch_size)
        return [answer for inputs in batches for answer in self._generate(inputs, max_tokens)]

    @torch.inference_mode()
    def encode(self, images: Mapping[int, Image], batch_size: int) -> dict[int, Tensor]:
        """Return each frame's ``(tokens, width)`` visual tokens."""
        keys, size = list(images), 1 if self.model.device.type == "cpu" else batch_size  # A CPU gains nothing.
        frames: dict[int, Tensor] = {}
        for start in track(range(0, len(keys), size), "Looking at key frames"):
            batch = keys[start : start + size]
            frames.update(zip(batch, self.inputs.encode([images[key] for key in batch]), strict=True))
        return frames

    @torch.inference_mode()
    def sentences(
        self,
        frames: Mapping[int, Tensor],
        views: Sequence[View],
        prompt: str,
        opening: str = "",
        *,
        max_tokens: int,
        batch_size: int,
    ) -> list[tuple[Answer, float]]:
        """Answer the prompt about each view of the encoded `frames`, up to the first full stop.

        Returns:
            What the model wrote after the `opening`, which is written for it, and its confidence in that: the
            geometric mean of its tokens' probabilities.
        """
        options = {"do_sample": False, "num_beams": 1, "output_logits": True, "return_dict_in_generate": True}
        answers = []
        for inputs in self._batches(frames, views, prompt, opening, batch_size):
            output = self.model.generate(**inputs, **options, max_new_tokens=max_tokens)
            tokens = output.sequences[:, -len(output.logits) :]
            losses = F.cross_entropy(torch.stack(output.logits, 2).float(), tokens, reduction="none")
            for row, loss in zip(tokens.tolist(), losses.cpu(), strict=True):
                length = self._sentence_length(row)
                text = self.processor.tokenizer.decode(row[:length], skip_special_tokens=True)
                answers.append((Answer(text, length is not None), math.exp(-loss[:length].mean())))
        return answers

    def _sentence_length(self, tokens: list[int]) -> int | None:
        """Count the tokens of the first sentence, if it ends. The dot in "example.org" does not end one."""
        tokenizer = self.processor.tokenizer
        pieces = [tokenizer.decode([token], skip_special_tokens=True) for token in tokens]
        for length, (piece, following) in enumerate(pairwise([*pieces, ""]), 1):
            if not piece or (piece.rstrip(CLOSERS).endswith(".") and not following[:1].strip()):
                return length
        return None

    def _batches(
        self, frames: Mapping[int, Tensor], views: Sequence[View], prompt: str, opening: str, batch_size: int
    ) -> Iterator[dict[str, Tensor]]:
        ids = {count: self.inputs.token_ids(self._chat(count, prompt) + opening) for count in set(map(len, views))}
        for start in track(range(0, len(views), batch_size), "Writing captions"):
            batch = views[start : start + batch_size]
            rows = {"input_ids": [ids[len(view)] for view in batch]}
            inputs = self.processor.tokenizer.pad(rows, return_tensors="pt").to(self.model.device)
            shown = torch.stack([frames[key] for view in batch for key in view])
            yield {**inputs, "inputs_embeds": self.inputs.embed(inputs["input_ids"], shown)}


def load_backend(name: str, runtime: Runtime, resolution: int | None = None) -> ChatBackend:
    """Load a model, by hub id or folder, with the backend that suits it."""
    model = loading.load_frozen("AutoModelForImageTextToText", name, runtime)
    processor = loading.load("AutoProcessor", name)
    if model.config.model_type in smolvlm.MODEL_TYPES:
        return SmolVLMBackend(name, model, processor, resolution)
    return (ChatBackend if getattr(processor, "chat_template", None) else ImageCaptionBackend)(name, model, processor)
