"""Running transformers' image-text-to-text models on groups of frames."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import PIL.Image
import torch
from torch import Tensor

from vidpara.backbones import loading, smolvlm
from vidpara.backbones.chat import Answer, LocalChat, Message, check_refusals, render
from vidpara.errors import ModelError, reason
from vidpara.progress import track
from vidpara.records import Image
from vidpara.runtime import Runtime

View = tuple[int, ...]  # The keys of the frames behind one caption, in time order.

MAX_RESOLUTION = 768

# Models with no chat template were trained to caption after these words. The others of that kind need none.
_CAPTION_TASKS = {
    "florence2": "<CAPTION>",
    "paligemma": "<image>caption en",
    "instructblip": "A short image description:",
    "kosmos-2": "An image of",
}
# Image processors' settings that keep a frame in one piece. Left alone, InternVL cuts it into up to 12 tiles.
_ONE_TILE = {
    "do_image_splitting": False,  # SmolVLM, Idefics, LFM2-VL
    "crop_to_patches": False,  # InternVL, Aya Vision, Ovis2
    "do_pan_and_scan": False,  # Gemma 3
    "split_image": False,  # Aria
    "slice_mode": False,  # MiniCPM-V
    "max_crops": 1,  # Molmo
    "max_num_tiles": 1,  # PerceptionLM
}
_GEMMA_BUDGETS = (70, 140, 280)  # Gemma 4 scales a frame to fill a number of tokens. The last is its default.


class ChatBackend(LocalChat):
    """A vision-language model that has a chat template, through its own processor.

    Args:
        name: The model's name, for messages.
        model: An image-text-to-text model.
        processor: Its processor, which `limit_visual_tokens` changes.
        resolution: Frames are shrunk to at most this many pixels a side.
    """

    follows_prompts = True

    def __init__(self, name: str, model: Any, processor: Any, resolution: int | None = None) -> None:
        super().__init__(name, model, processor)
        self.resolution = resolution or MAX_RESOLUTION
        self.tokenizer.padding_side = "right" if model.config.is_encoder_decoder else "left"
        limit_visual_tokens(model, processor, self.resolution)

    @torch.inference_mode()
    def describe(
        self, images: Mapping[int, Image], views: Sequence[View], prompt: str, max_tokens: int, batch_size: int
    ) -> list[Answer]:
        """Answer the prompt about each view of `images`."""
        answers: list[Answer] = []
        for start in track(range(0, len(views), batch_size), "Writing captions"):
            batch = views[start : start + batch_size]
            chats = [[Message("user", [*(images[key] for key in view), prompt])] for view in batch]
            answers += self._generate(self._inputs(chats), max_tokens)
        return check_refusals(self.name, answers)

    def _inputs(self, chats: Sequence[Sequence[Message]]) -> Any:
        frames = [[_shrunk(frame, self.resolution) for frame in _frames_in(chat)] for chat in chats]
        try:
            return self._process(chats, frames).to(self.model.device, self.model.dtype)
        except (ValueError, TypeError, IndexError) as error:
            raise ModelError(
                f"{self.name}: its processor refused the frames ({reason(error)}). "
                "Show it one frame at a time, or try another model."
            ) from None

    def _process(self, chats: Sequence[Sequence[Message]], frames: list[list[Image]]) -> Any:
        return process(self.processor, [render(self.processor, chat) for chat in chats], frames)


class ImageCaptionBackend(ChatBackend):
    """A model with no chat template, such as BLIP, Florence-2 or PaliGemma. It captions a view's middle frame."""

    follows_prompts = False

    def _process(self, chats: Sequence[Sequence[Message]], frames: list[list[Image]]) -> Any:
        images = [PIL.Image.fromarray(shown[len(shown) // 2]) for shown in frames]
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
        frames, answers = self._encode(images, batch_size), []
        counts = set(map(len, views))
        ids = {count: self.inputs.token_ids(frames_prompt(self.processor, count, prompt)) for count in counts}
        for start in track(range(0, len(views), batch_size), "Writing captions"):
            batch = views[start : start + batch_size]
            rows = {"input_ids": [ids[len(view)] for view in batch]}
            inputs = self.tokenizer.pad(rows, return_tensors="pt").to(self.model.device)
            shown = torch.stack([frames[key] for view in batch for key in view])
            inputs["inputs_embeds"] = self.inputs.embed(inputs["input_ids"], shown)
            answers += self._generate(inputs, max_tokens)
        return check_refusals(self.name, answers)

    def _encode(self, images: Mapping[int, Image], batch_size: int) -> dict[int, Tensor]:
        """Return each frame's ``(tokens, width)`` visual tokens."""
        keys, size = list(images), 1 if self.model.device.type == "cpu" else batch_size  # A CPU gains nothing.
        frames: dict[int, Tensor] = {}
        for start in track(range(0, len(keys), size), "Looking at key frames"):
            batch = keys[start : start + size]
            frames.update(zip(batch, self.inputs.encode([images[key] for key in batch]), strict=True))
        return frames


def load_backend(name: str, runtime: Runtime, resolution: int | None = None) -> ChatBackend:
    """Load a model, by hub id or folder, with the backend that suits it."""
    model = loading.load_frozen("AutoModelForImageTextToText", name, runtime, runtime.device_map)
    processor = loading.load("AutoProcessor", name)
    if model.config.model_type in smolvlm.MODEL_TYPES:
        return SmolVLMBackend(name, model, processor, resolution)
    return (ChatBackend if processor.chat_template else ImageCaptionBackend)(name, model, processor, resolution)


def limit_visual_tokens(model: Any, processor: Any, resolution: int) -> None:
    """Make a frame of at most `resolution` pixels a side cost no more tokens than one tile, or than its own patches.

    Qwen-VL, GLM-4V and Pixtral need nothing: their tokens follow the frame's size.
    """
    images = processor.image_processor
    for name, value in _ONE_TILE.items():
        if hasattr(images, name):
            setattr(images, name, value)
    if hasattr(images, "crop_to_patches") or hasattr(images, "resize_to_max_canvas"):  # The latter is Llama 4's.
        images.max_patches = 1  # InternVL's processor turns cropping on again at each call.
    if model.config.model_type in smolvlm.MODEL_TYPES:
        images.size = dict(images.max_image_size)  # Or it would first enlarge the frame for tiling.
    if grids := getattr(images, "image_grid_pinpoints", None):  # LLaVA-NeXT and -OneVision always add a grid of tiles.
        images.image_grid_pinpoints = model.config.image_grid_pinpoints = [list(min(grids, key=math.prod))]
    if hasattr(images, "max_soft_tokens"):
        needed = (resolution / (images.patch_size * images.pooling_kernel_size)) ** 2
        images.max_soft_tokens = next((count for count in _GEMMA_BUDGETS if count >= needed), _GEMMA_BUDGETS[-1])


def frames_prompt(processor: Any, count: int, prompt: str) -> str:
    """Render one question that follows `count` frames."""
    return render(processor, [Message("user", [*np.zeros((count, 0, 0, 3), np.uint8), prompt])])


def process(processor: Any, prompts: list[str], frames: list[list[Image]]) -> Any:
    """Turn rendered prompts, and the frames of each, into a model's padded inputs."""
    bos = processor.tokenizer.bos_token
    return processor(
        text=prompts,
        images=frames,
        add_special_tokens=not (bos and prompts[0].startswith(bos)),  # Some templates write the BOS themselves.
        padding=True,
        return_tensors="pt",
        input_data_format="channels_last",
    )


def _frames_in(chat: Sequence[Message]) -> list[Image]:
    parts = (part for _, content in chat if not isinstance(content, str) for part in content)
    return [part for part in parts if not isinstance(part, str)]


def _shrunk(frame: Image, side: int) -> Image:
    image = PIL.Image.fromarray(frame)
    image.thumbnail((side, side))
    return np.array(image)
