"""A fine-tuned VLM as peft, transformers and servers read it."""

import copy
import json
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from vidpara.backbones.adapter import export_adapter
from vidpara.backbones.smolvlm import resize_grid
from vidpara.errors import SettingError
from vidpara.models.vlm.network import TrainableVLM
from vidpara.paths import PathLike

CARD = """\
---
library_name: {library}
pipeline_tag: image-text-to-text
tags: [video-captioning, vidpara]
---

# A video captioner, fine-tuned with vidpara

Ask it as it was trained: one user message that holds the frames as images, in time order, and then the prompt.

| | |
|---|---|
| It writes | {writes} |
| Frames | {frames}, from the middles of equal parts of the {span} |
| Frame size | At most {side} pixels a side. The processor in this folder does the rest |
| Prompt | `{prompt}` |
| Decoding | {decoding}, up to {max_tokens} tokens, with no thinking |
"""
_POSITIONS = "model.vision_model.embeddings.position_embedding"
_NO_THINKING = "{%- set enable_thinking = enable_thinking | default(false) -%}"


def export_vlm(vlm: TrainableVLM, hparams: Any, folder: PathLike, merge: bool) -> None:
    """Write `vlm` so that transformers alone shows it what it saw in training.

    vidpara runs SmolVLM's tower at `resolution`, with interpolated position embeddings, which transformers would
    not do. So those embeddings are written too, and the processor makes frames of that size.
    """
    processor = copy.deepcopy(vlm.processor)
    if isinstance(template := processor.chat_template, str) and "enable_thinking" in template:
        processor.chat_template = _NO_THINKING + template
    resized: dict[str, Any] = {}
    if vlm.smolvlm and hparams.resolution != vlm.model.config.vision_config.image_size:
        size = {"longest_edge": hparams.resolution}
        processor.image_processor.size = processor.image_processor.max_image_size = size
        processor.image_seq_len = vlm.smolvlm.tokens_per_frame
        if merge:
            resized["edit_merged"] = partial(_resize_tower, resolution=hparams.resolution)
        else:
            resized["layers"] = {_POSITIONS: _position_table(vlm.model, hparams.resolution)}
    card = CARD.format(
        library="transformers" if merge else "peft",
        writes="A sentence about one event" if hparams.mode == "events" else "A paragraph about a whole video",
        frames=hparams.frames,
        span="event" if hparams.mode == "events" else "video",
        side=vlm.max_side,
        prompt=json.dumps(hparams.prompt, ensure_ascii=False).replace("|", r"\|"),
        decoding="Greedy" if hparams.beams == 1 else f"{hparams.beams} beams",
        max_tokens=hparams.max_tokens,
    )
    source = {"base": hparams.model, "revision": hparams.revision}
    export_adapter(vlm.model, folder, merge=merge, processor=processor, card=card, **source, **resized)


def _interpolated_positions(model: Any, resolution: int) -> Tensor:
    table = model.get_submodule(_POSITIONS).weight.detach()
    return resize_grid(table[None], resolution // model.config.vision_config.patch_size, "bicubic")[0]


def _resize_tower(model: Any, resolution: int) -> None:
    """Make `resolution` the tower's own."""
    model.get_submodule(_POSITIONS).weight = nn.Parameter(_interpolated_positions(model, resolution))
    model.config.vision_config.image_size = resolution


@torch.no_grad()
def _position_table(model: Any, resolution: int) -> Tensor:
    """Put the interpolated embeddings in the rows that transformers looks up, since an adapter changes no shape."""
    vision = model.config.vision_config
    if resolution > vision.image_size:
        raise SettingError(
            f"An adapter cannot hold resolution={resolution}, above the model's own {vision.image_size}. "
            "Export it with merge=True."
        )
    embeddings, side = model.model.vision_model.embeddings, resolution // vision.patch_size
    table, rows = embeddings.position_embedding.weight.clone(), []
    with embeddings.position_embedding.register_forward_pre_hook(lambda _, inputs: rows.append(inputs[0][0])):
        embeddings(table.new_zeros(1, 3, resolution, resolution), table.new_ones(1, side, side).bool())
    table[rows[0]] = _interpolated_positions(model, resolution)
    return table
