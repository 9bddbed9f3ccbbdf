"""SmolVLM, run so that each frame goes through the vision tower only once, however often it is asked about."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor

from vidpara.errors import SettingError
from vidpara.records import Image
from vidpara.runtime import pad_rows
from vidpara.text.tokens import split_sentences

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
        forced: Words that follow the opening, and count as the model's own in the answer and its likelihood.
    """

    frame: int
    prompt: str
    opening: str = ""
    rank: int = 0
    forced: str = ""


class Sentence(NamedTuple):
    """What the model wrote after an opening, whether it reached a full stop, and each token's log-probability."""

    text: str
    finished: bool
    log_probs: list[float]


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
        size = 1 if self.model.device.type == "cpu" else len(images)  # A CPU gains nothing from batches.
        frames = torch.cat([self.inputs.encode(images[start : start + size]) for start in range(0, len(images), size)])
        prefix = torch.tensor(self._split_chat("", "")[0], device=self.model.device).expand(len(images), -1)
        return self.model.model.text_model(
            inputs_embeds=self.inputs.embed(prefix, frames), use_cache=True
        ).past_key_values

    @torch.inference_mode()
    def ask(self, seen: Any, questions: Sequence[Question], max_tokens: int) -> list[Sentence]:
        """Answer questions about the frames that `look` has `seen`, greedily and up to the first full stop."""
        if not questions:
            return []
        device, cache = self.model.device, copy.deepcopy(seen)
        cache.batch_select_indices(torch.tensor([question.frame for question in questions], device=device))
        asked = [self._split_chat(question.prompt, question.opening)[1] for question in questions]
        forced = [self.inputs.token_ids(question.forced) for question in questions]
        # The padding goes between the frame and the question, so that every row ends with a real token.
        ids, real = (x.flip(1).to(device) for x in pad_rows([torch.tensor(row[::-1]) for row in asked]))
        mask = F.pad(real, (cache.get_seq_length(), 0), value=True)
        tokens: list[list[int]] = [[] for _ in questions]
        log_probs: list[list[float]] = [[] for _ in questions]
        lengths: dict[int, int] = {}
        active = list(range(len(questions)))
        for step in range(max_tokens):
            positions = (mask.cumsum(1) - 1)[:, -ids.shape[1] :]
            hidden = self.model.model.text_model(ids, mask, positions, cache, use_cache=True).last_hidden_state
            scores = self.model.lm_head(hidden[:, -1]).float().log_softmax(-1)
            ranks = [0 if step else questions[row].rank for row in active]
            best = scores.topk(max(ranks) + 1).indices.tolist()
            for row, choices, rank in zip(active, best, ranks, strict=True):
                tokens[row].append(forced[row][step] if step < len(forced[row]) else choices[rank])
                if (length := self._sentence_length(tokens[row])) is not None:
                    lengths[row] = length
            ids = torch.tensor([tokens[row][-1:] for row in active], device=device)
            for row, score in zip(active, scores.gather(1, ids)[:, 0].tolist(), strict=True):
                log_probs[row].append(score)
            going = [position for position, row in enumerate(active) if row not in lengths]
            if not going:
                break
            if len(going) < len(active):
                cache.batch_select_indices(torch.tensor(going, device=device))
            active, ids, mask = [active[i] for i in going], ids[going], F.pad(mask[going], (0, 1), value=True)
        decode = self.tokenizer.decode
        return [
            Sentence(decode(tokens[row][:end], skip_special_tokens=True), end is not None, log_probs[row][:end])
            for row in range(len(questions))
            for end in [lengths.get(row)]
        ]

    def _split_chat(self, prompt: str, opening: str) -> tuple[list[int], list[int]]:
        """Tokenize a chat about one frame, and cut it after the frame's last visual token."""
        ids = self.inputs.token_ids(self._chat(1, prompt) + opening)
        end = len(ids) - ids[::-1].index(self.model.config.image_token_id)
        return ids[:end], ids[end:]

    def _sentence_length(self, tokens: list[int]) -> int | None:
        """Count the tokens of the first sentence, if the last token shows that it has ended."""
        if tokens[-1] in self.tokenizer.all_special_ids:
            return len(tokens)
        text = self.tokenizer.decode(tokens)
        return len(tokens) - 1 if "\n" in text.lstrip() or len(split_sentences(text)) > 1 else None


def resize_grid(patches: Tensor, side: int, mode: str) -> Tensor:
    """Interpolate ``(frames, patches, width)`` vectors from their square grid to one of `side` by `side`."""
    if patches.shape[1] == side**2:
        return patches
    grid = rearrange(patches, "frames (y x) width -> frames width y x", y=round(patches.shape[1] ** 0.5))
    resized = F.interpolate(grid.float(), side, mode=mode).to(patches)
    return rearrange(resized, "frames width y x -> frames (y x) width").contiguous()
