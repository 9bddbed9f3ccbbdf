"""SmolVLM's input, built in two steps so that each frame goes through the vision tower only once."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor

from vidpara.errors import SettingError
from vidpara.records import Image

MODEL_TYPES = {"smolvlm", "idefics3"}
_IMAGE = "<image>"
_FRAME = "<fake_token_around_image><global-img>{}<fake_token_around_image>"  # The processor's layout for one tile.


class SmolVLMInputs:
    """Encodes frames as visual tokens, and puts those tokens into prompts.

    Args:
        model: A SmolVLM or Idefics3 model for conditional generation.
        processor: Its processor.
        resolution: The side, in pixels, at which the tower sees a frame. By default it is the tower's own (512).
            A smaller one is faster, and interpolates the position embeddings.
        upsample: Interpolate the tower's output back to its own grid, so that the language model gets as many
            tokens as it was trained on. Given fewer, a model that is not fine-tuned describes scenes that it invents.
    """

    def __init__(self, model: Any, processor: Any, resolution: int | None = None, upsample: bool = False) -> None:
        self.model, self.processor = model, processor
        vision = model.config.vision_config
        self.resolution = resolution or vision.image_size
        token_side = vision.patch_size * model.config.scale_factor
        if self.resolution // vision.patch_size % model.config.scale_factor or self.resolution < token_side:
            raise SettingError(f"resolution cannot be {resolution} for this model. Give a multiple of {token_side}.")
        self._output_side = (vision.image_size if upsample else self.resolution) // vision.patch_size
        self.tokens_per_frame = (self._output_side // model.config.scale_factor) ** 2

    @torch.no_grad()
    def encode(self, images: Sequence[Image]) -> Tensor:
        """Encode ``(height, width, 3)`` RGB frames as ``(frames, tokens_per_frame, width)`` visual tokens."""
        size = {"longest_edge": self.resolution}
        pixels = self.processor.image_processor(
            [list(images)],
            do_image_splitting=False,
            size=size,
            max_image_size=size,
            return_tensors="pt",
            input_data_format="channels_last",
        )["pixel_values"][0]
        tower = self.model.model.vision_model
        patches = tower.embeddings.patch_embedding(pixels.to(self.model.device, self.model.dtype))
        positions = _resize_grid(tower.embeddings.position_embedding.weight[None], patches.shape[-1], "bicubic")
        hidden = rearrange(patches, "frames width y x -> frames (y x) width") + positions
        hidden = tower.post_layernorm(tower.encoder(inputs_embeds=hidden).last_hidden_state)
        return self.model.model.connector(_resize_grid(hidden, self._output_side, "bilinear"))

    def token_ids(self, chat: str) -> list[int]:
        """Tokenize the output of the chat template, with a slot for each visual token of each of its images."""
        text = chat.replace(_IMAGE, _FRAME.format(_IMAGE * self.tokens_per_frame))
        return self.processor.tokenizer(text, add_special_tokens=False)["input_ids"]

    def embed(self, input_ids: Tensor, frames: Tensor) -> Tensor:
        """Embed ``(batch, length)`` ids, filling their image slots in order from ``(frames, tokens, width)``."""
        embedded = self.model.get_input_embeddings()(input_ids)
        slots = input_ids == self.model.config.image_token_id
        return embedded.masked_scatter(slots[..., None], frames.to(embedded))


def _resize_grid(patches: Tensor, side: int, mode: str) -> Tensor:
    """Interpolate ``(frames, patches, width)`` vectors from their square grid to one of `side` by `side`."""
    if patches.shape[1] == side**2:
        return patches
    grid = rearrange(patches, "frames (y x) width -> frames width y x", y=round(patches.shape[1] ** 0.5))
    resized = F.interpolate(grid.float(), side, mode=mode).to(patches)
    return rearrange(resized, "frames width y x -> frames (y x) width").contiguous()
