"""SmolVLM, run so that each frame goes through the vision tower only once, however often it is asked about."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor

from vidpara.backbones.chat import Answer
from vidpara.errors import SettingError
from vidpara.records import Image
from vidpara.runtime import pad_rows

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
        positions = resize_grid(tower.embeddings.position_embedding.weight[None], patches.shape[-1], "bicubic")
        hidden = rearrange(patches, "frames width y x -> frames (y x) width") + positions
        hidden = tower.post_layernorm(tower.encoder(inputs_embeds=hidden).last_hidden_state)
        return self.model.model.connector(resize_grid(hidden, self._output_side, "bilinear"))

    def token_ids(self, chat: str) -> list[int]:
        """Tokenize the output of the chat template, with a slot for each visual token of each of its images."""
        text = chat.replace(_IMAGE, _FRAME.format(_IMAGE * self.tokens_per_frame))
        return self.processor.tokenizer(text, add_special_tokens=False)["input_ids"]

    def embed(self, input_ids: Tensor, frames: Tensor) -> Tensor:
        """Embed ``(batch, length)`` ids, filling their image slots in order from ``(frames, tokens, width)``."""
        embedded = self.model.get_input_embeddings()(input_ids)
        slots = input_ids == self.model.config.image_token_id
        return embedded.masked_scatter(slots[..., None], frames.to(embedded))


class Question(NamedTuple):
    """Something to ask about one frame.

    Attributes:
        frame: The frame's position in its batch.
        prompt: The user's turn.
        opening: The first words of the answer, which are written for the model.
        rank: The word after the opening is the model's first choice (0), its second (1), and so on. This gives
            different answers as sampling would, but likelier ones, and the same ones in every run.
    """

    frame: int
    prompt: str
    opening: str = ""
    rank: int = 0


class SmolVLMDecoder:
    """Answers many questions about each frame. The language model reads the frame once, too.

    Args:
        inputs: The model's input builder.
        chat: Gives the text of a chat about a number of frames and a prompt.
    """

    def __init__(self, inputs: SmolVLMInputs, chat: Callable[[int, str], str]) -> None:
        self.inputs, self.model, self.tokenizer, self._chat = inputs, inputs.model, inputs.processor.tokenizer, chat

    @torch.inference_mode()
    def look(self, images: Sequence[Image]) -> Any:
        """Read each frame, and return the keys and values of the chat up to its end. All questions share those."""
        from transformers import DynamicCache

        size = 1 if self.model.device.type == "cpu" else len(images)  # A CPU gains nothing from batches.
        frames = torch.cat([self.inputs.encode(images[start : start + size]) for start in range(0, len(images), size)])
        prefix = torch.tensor(self._split_chat("", "")[0], device=self.model.device).expand(len(images), -1)
        # The cache goes by position, since its keyword differs between releases of transformers.
        self.model.model.text_model(None, None, None, cache := DynamicCache(), self.inputs.embed(prefix, frames))
        return cache

    @torch.inference_mode()
    def ask(
        self, seen: Any, questions: Sequence[Question], max_tokens: int, end: Callable[[str], int | None]
    ) -> list[Answer]:
        """Answer questions about the frames that `look` has `seen`, greedily.

        An answer is finished as soon as `end` finds a position in its text at which to cut it.
        """
        if not questions:
            return []
        device, cache = self.model.device, copy.deepcopy(seen)
        distinct = list(dict.fromkeys(question[:3] for question in questions))  # Each is read once.
        cache.batch_select_indices(torch.tensor([frame for frame, _, _ in distinct], device=device))
        asked = [self._split_chat(prompt, opening)[1] for _, prompt, opening in distinct]
        # The padding goes between the frame and the question, so that every row ends with a real token.
        ids, real = (x.flip(1).to(device) for x in pad_rows([torch.tensor(row[::-1]) for row in asked]))
        mask = F.pad(real, (cache.get_seq_length(), 0), value=True)
        tokens: list[list[int]] = [[] for _ in questions]
        special = set(self.tokenizer.all_special_ids)
        answers = [Answer("", False) for _ in questions]
        rows = {number: distinct.index(question[:3]) for number, question in enumerate(questions)}  # In the batch.
        for step in range(max_tokens):
            positions = (mask.cumsum(1) - 1)[:, -ids.shape[1] :]
            hidden = self.model.model.text_model(ids, mask, positions, cache).last_hidden_state
            ranks = 1 if step else 1 + max(question.rank for question in questions)
            best = self.model.lm_head(hidden[:, -1]).float().topk(ranks).indices.tolist()
            for number, row in list(rows.items()):
                tokens[number].append(best[row][0 if step else questions[number].rank])
                text = self.tokenizer.decode(tokens[number], skip_special_tokens=True)
                cut = end(text)
                answers[number] = Answer(text[:cut], cut is not None or tokens[number][-1] in special)
                if answers[number].finished:
                    del rows[number]
            if not rows:
                break
            if (going := list(rows.values())) != list(range(len(ids))):
                cache.batch_select_indices(torch.tensor(going, device=device))
            ids = torch.tensor([tokens[number][-1:] for number in rows], device=device)
            rows, mask = {number: row for row, number in enumerate(rows)}, F.pad(mask[going], (0, 1), value=True)
        return answers

    def _split_chat(self, prompt: str, opening: str) -> tuple[list[int], list[int]]:
        """Tokenize a chat about one frame, and cut it after the frame's last visual token."""
        ids = self.inputs.token_ids(self._chat(1, prompt) + opening)
        end = len(ids) - ids[::-1].index(self.model.config.image_token_id)
        return ids[:end], ids[end:]


def resize_grid(patches: Tensor, side: int, mode: str) -> Tensor:
    """Interpolate ``(frames, patches, width)`` vectors from their square grid to one of `side` by `side`."""
    if patches.shape[1] == side**2:
        return patches
    grid = rearrange(patches, "frames (y x) width -> frames width y x", y=round(patches.shape[1] ** 0.5))
    resized = F.interpolate(grid.float(), side, mode=mode).to(patches)
    return rearrange(resized, "frames width y x -> frames (y x) width").contiguous()
