"""A vision-language model with a LoRA adapter, and the cache on disk of the frames that it has encoded."""

from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import torch.nn.functional as F
from einops import rearrange
from safetensors import SafetensorError
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from vidpara.backbones import loading
from vidpara.backbones.adapter import AdaptedModule, add_adapter
from vidpara.backbones.chat import Answer, end_token_ids
from vidpara.backbones.smolvlm import MODEL_TYPES, SmolVLMInputs
from vidpara.backbones.vlm import frames_prompt, limit_visual_tokens, process
from vidpara.errors import ModelError, SettingError
from vidpara.records import Image
from vidpara.storage import hub
from vidpara.storage.atomic import atomic_file
from vidpara.storage.caching import digest, file_fingerprint
from vidpara.video.source import Video

Clip = Sequence[Tensor]  # The encoded frames behind one text.

DECODED_SIDE = 768  # SmolVLM stretches a frame to a square, so its short side needs pixels too.
CPU_TOKENS_PER_PASS = 1500  # Their activations take about 2.5 GB in SmolVLM2-256M.
CLIPS_PER_GENERATION = 64
LARGE_MODEL = 10**9  # Parameters.
_IGNORED = -100


class TrainableVLM(AdaptedModule):
    """A frozen image-text-to-text model whose language model has an adapter.

    `encode` does the part of the work on a frame that training never changes, so that it can be cached. For
    SmolVLM that is the whole vision tower. Other models lay out their visual tokens each in its own way, so
    for them it is only the decoding, and their processor and tower run in every pass.

    Args:
        name: The model's id on the Hugging Face hub, or its folder.
        revision: The commit on the hub, or None for a folder.
        prompt: The instruction that follows the frames.
        resolution: The side of a frame in pixels: for SmolVLM exactly, and for other models at most.
        dtype: The type of the frozen weights.
        **adapter: Arguments of `add_adapter`.
    """

    def __init__(
        self, name: str, revision: str | None, prompt: str, resolution: int, dtype: torch.dtype, **adapter: Any
    ) -> None:
        super().__init__()
        model = loading.load("AutoModelForImageTextToText", name, revision=revision, dtype=dtype)
        self.processor = loading.load("AutoProcessor", name, revision=revision)
        if model.config.is_encoder_decoder or not getattr(self.processor, "chat_template", None):
            raise ModelError(f"{name}: not a decoder-only model with a chat template. Choose an instruction-tuned VLM.")
        self.tokenizer = self.processor.tokenizer
        self.tokenizer.padding_side = "left"
        if special := [token for token in self.tokenizer.all_special_tokens if token in prompt]:
            raise SettingError(f"The prompt contains {special[0]}, which {name} reserves. Give plain text.")
        self.model = add_adapter(model, within=model.get_decoder(), **adapter)
        self.prompt, self.end_ids = prompt, end_token_ids(model, self.processor)
        greedy = {"do_sample": False, "temperature": None, "top_k": None, "top_p": None}
        model.generation_config.update(eos_token_id=self.end_ids, pad_token_id=self.tokenizer.pad_token_id, **greedy)
        limit_visual_tokens(model, self.processor, resolution)
        is_smolvlm = model.config.model_type in MODEL_TYPES
        self.smolvlm = SmolVLMInputs(model, self.processor, resolution) if is_smolvlm else None
        self.max_side = max(DECODED_SIDE, resolution) if is_smolvlm else resolution
        self._identity = revision or hub.fingerprint(name), resolution

    def fingerprint(self) -> str:
        """Return a cache key for what `encode` computes."""
        return digest(self._identity, self.model.dtype)

    def encode(self, images: Sequence[Image]) -> list[Tensor]:
        """Encode RGB frames that were decoded at `max_side`. The results are on the CPU."""
        if self.smolvlm is None:
            return [torch.from_numpy(image) for image in images]
        self.model.model.vision_model.eval()
        with torch.autocast(self.model.device.type, enabled=False):  # The cache must not depend on the Trainer.
            return [self.smolvlm.encode([image])[0].cpu() for image in images]

    def token_counts(self, texts: Sequence[str]) -> list[int]:
        """Count the tokens that the model must write for each text, including the one that ends it."""
        return [len(ids) for ids in self._answer_ids(texts)]

    def forward(self, clips: Sequence[Clip], texts: Sequence[str], max_tokens: int) -> tuple[Tensor, Tensor]:
        """Return each text's summed negative log-likelihood given its clip, and the number of its tokens."""
        answers = [ids[:max_tokens] for ids in self._answer_ids(texts)]
        size = len(clips)
        if self.model.device.type == "cpu":
            length = self._prompts(clips[:1])["input_ids"].shape[1] + max(map(len, answers))
            size = max(CPU_TOKENS_PER_PASS // length, 1)
        # All parts but the last are computed again in the backward pass, so memory does not grow with the batch.
        *first, last = [(clips[i : i + size], answers[i : i + size]) for i in range(0, len(clips), size)]
        losses = [*(checkpoint(self._losses, *part, use_reentrant=False) for part in first), self._losses(*last)]
        return torch.cat(losses), torch.tensor([len(ids) for ids in answers], device=self.model.device)

    @torch.no_grad()
    def write(self, clips: Sequence[Clip], max_tokens: int, **options: Any) -> list[Answer]:
        """Write a text of at most `max_tokens` for each clip. `options` go to transformers' ``generate``."""
        answers = []
        for start in range(0, len(clips), CLIPS_PER_GENERATION):
            inputs = self._prompts(clips[start : start + CLIPS_PER_GENERATION])
            tokens = self.model.generate(**inputs, max_new_tokens=max_tokens, **options)
            for ids in tokens[:, inputs["input_ids"].shape[1] :].tolist():
                written = list(takewhile(lambda token: token not in self.end_ids, ids))
                answers.append(Answer(self.tokenizer.decode(written, skip_special_tokens=True), written != ids))
        return answers

    def _losses(self, clips: Sequence[Clip], answers: list[list[int]]) -> Tensor:
        """Run the prompts, padded on the left, followed by the answers, padded on the right."""
        labels = nn.utils.rnn.pad_sequence([torch.tensor(ids) for ids in answers], True, _IGNORED).to(self.model.device)
        shown = labels[:, :-1].masked_fill(labels[:, :-1] == _IGNORED, self.tokenizer.pad_token_id)
        inputs = self._prompts(clips)
        shape = inputs["input_ids"].shape
        for name, value in inputs.items():
            if name == "input_ids":
                inputs[name] = torch.cat([value, shown], 1)
            elif name == "inputs_embeds":
                inputs[name] = torch.cat([value, self.model.get_input_embeddings()(shown)], 1)
            elif isinstance(value, Tensor) and value.shape[:2] == shape:  # Masks and token types go on as they end.
                inputs[name] = torch.cat([value, value[:, [-1] * shown.shape[1]]], 1)
        if "inputs_embeds" in inputs:
            del inputs["input_ids"]
        logits = self.model(**inputs, use_cache=False, logits_to_keep=labels.shape[1]).logits[:, -labels.shape[1] :]
        flat = rearrange(logits.float(), "batch tokens vocabulary -> (batch tokens) vocabulary")
        return F.cross_entropy(flat, labels.flatten(), ignore_index=_IGNORED, reduction="none").view_as(labels).sum(1)

    def _prompts(self, clips: Sequence[Clip]) -> dict[str, Any]:
        """Build the model's inputs up to the start of its answer."""
        by_count = {count: frames_prompt(self.processor, count, self.prompt) for count in set(map(len, clips))}
        chats, device = [by_count[len(clip)] for clip in clips], self.model.device
        if self.smolvlm is None:
            inputs = process(self.processor, chats, [[frame.numpy() for frame in clip] for clip in clips])
            return dict(inputs.to(device, self.model.dtype))
        ids = {chat: self.smolvlm.token_ids(chat) for chat in by_count.values()}
        inputs = dict(self.tokenizer.pad({"input_ids": [ids[chat] for chat in chats]}, return_tensors="pt").to(device))
        frames = torch.stack([frame for clip in clips for frame in clip])
        return inputs | {"inputs_embeds": self.smolvlm.embed(inputs["input_ids"], frames)}

    def _answer_ids(self, texts: Sequence[str]) -> list[list[int]]:
        """Tokenize answers as they follow the prompt. Text that spells a special token stays text."""
        space = " " if frames_prompt(self.processor, 1, self.prompt).endswith(":") else ""
        encoded = self.tokenizer([space + text for text in texts], add_special_tokens=False, split_special_tokens=True)
        return [[*ids, self.end_ids[0]] for ids in encoded["input_ids"]]


def default_precision(name: str, revision: str | None) -> str:
    """Choose the type of a model's frozen weights: bfloat16 for a large one if there is a GPU, and else float32."""
    if not torch.cuda.device_count():  # Other queries start CUDA, after which a notebook cannot fork for DDP.
        return "float32"
    with torch.device("meta"):
        config = loading.load("AutoConfig", name, revision=revision)
        size = loading.build("AutoModelForImageTextToText", config.to_dict()).num_parameters()
    return "bfloat16" if size >= LARGE_MODEL else "float32"


def encoded_frames(vlm: TrainableVLM, video: Video, times: Sequence[float], cache: Path, store: bool) -> list[Tensor]:
    """Return the encoded frame at each time, from the cache where it is there.

    Args:
        vlm: The model that encodes the frames.
        video: A video that has a file.
        times: Seconds from the start of the video.
        cache: The cache's folder. It has one file for each model, video and time.
        store: Whether to add newly encoded frames to the cache.
    """
    folder = cache / vlm.fingerprint() / (file_fingerprint(video.path) if video.path else "")
    files = [folder / f"{video.offset + time:.3f}.safetensors" for time in times]
    found = {file: frame for file in set(files) if (frame := _read(file)) is not None}
    if missing := {file: time for file, time in zip(files, times, strict=True) if file not in found}:
        for file, frame in zip(missing, vlm.encode(video.frames(missing.values(), vlm.max_side)), strict=True):
            found[file] = frame
            if store:
                with atomic_file(file) as opened:
                    opened.write(safetensors.torch.save({"frame": frame.contiguous()}))
    return [found[file] for file in files]


def _read(file: Path) -> Tensor | None:
    try:
        return safetensors.torch.load(file.read_bytes())["frame"]
    except (OSError, SafetensorError):  # Missing or damaged, so it is encoded again.
        return None
