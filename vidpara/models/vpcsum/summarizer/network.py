"""The summarizer's network: a pretrained sentence encoder, and inter-sentence layers (after Liu and Lapata 2019)."""

import json
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from vidpara.backbones import loading
from vidpara.errors import ModelError
from vidpara.models.layers import EncoderLayer, at_least_float32, masked_mean, sinusoids, xavier
from vidpara.runtime import Runtime, pad_rows

CAPTION_TOKENS = 128  # A longer caption is scored by its first tokens, and kept whole if it is chosen.
POSITION_SLACK = 2  # RoBERTa's positions begin at 2.
CACHED_CAPTIONS = 200_000
CPU_TOKENS, ACCELERATOR_TOKENS = 1024, 16_384  # In one pass of the encoder. On a CPU, more would leave the cache.
# An encoder knows a script if this many of its tokens, or a tenth of them, are in it. An English BERT has fewer
# for any other script: only enough to spell a name letter by letter.
SCRIPT_TOKENS = 600


def describe_encoder(name: str, max_tokens: int) -> dict[str, Any]:
    """Return the configuration and tokenizer of an encoder as plain JSON, with room for `max_tokens` positions."""
    config = json.loads(loading.load("AutoConfig", name).to_json_string(use_diff=False))
    if config.get("max_position_embeddings", max_tokens + POSITION_SLACK) < max_tokens + POSITION_SLACK:
        config["max_position_embeddings"] = max_tokens + POSITION_SLACK
    return {"encoder_config": config | {"dtype": "float32", "_name_or_path": ""}, "vocabulary": _tokenizer_of(name)}


def _tokenizer_of(name: str) -> dict[str, Any]:
    tokenizer = loading.load("AutoTokenizer", name)
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise ModelError(f"{name}: it has no fast tokenizer. Choose an encoder with a tokenizer.json.")
    return json.loads(tokenizer.backend_tokenizer.to_str())


def batches_by_length(lengths: Sequence[int], budget: int) -> Iterator[list[int]]:
    """Group positions, longest first, so that each group, padded to its longest, holds at most `budget`."""
    order, start = sorted(range(len(lengths)), key=lambda position: -lengths[position]), 0
    while start < len(order):
        size = max(budget // max(lengths[order[start]], 1), 1)
        yield order[start : start + size]
        start += size


@lru_cache(maxsize=2)
def _known_vectors(name: str, limit: int, dtype: torch.dtype) -> dict[str, Tensor]:
    """Return the cache of a frozen encoder's embeddings, which all the summarizers that use it share."""
    return {}


@lru_cache(maxsize=2**16)
def _script(letter: str) -> str:
    """Name a letter's script, such as ``LATIN``, ``CYRILLIC`` or ``CJK``."""
    return unicodedata.name(unicodedata.normalize("NFKC", letter)[0], "").partition(" ")[0].partition("-")[0]


class CaptionEncoder(nn.Module):
    """A text encoder that is either trained and saved with its module, or frozen and loaded by name on first use.

    Args:
        name: The encoder's id on the Hugging Face hub, or its folder.
        config: Its transformers configuration, if it is trained. None makes it frozen.
        tokenizer: The contents of its ``tokenizer.json``, if it is trained.

    Attributes:
        precision: That of a frozen encoder, as `Runtime.choose` takes it.
    """

    def __init__(self, name: str, config: dict[str, Any] | None, tokenizer: dict[str, Any] | None) -> None:
        super().__init__()
        self.name, self._tokenizer_json = name, tokenizer
        self.trained: Any = loading.build("AutoModel", config) if config else None
        if self.trained and getattr(self.trained, "pooler", None) is not None:
            self.trained.pooler = None  # It would get no gradient, which DDP does not allow.
        self.precision = "auto"
        self._frozen: dict[Runtime, Any] = {}  # Not a sub-module, and so in no checkpoint.

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_frozen": {}}

    @cached_property
    def config(self) -> Any:
        """The encoder's transformers configuration."""
        return self.trained.config if self.trained else loading.load("AutoConfig", self.name)

    def load_pretrained(self) -> None:
        """Copy in the published weights. Positions past the last published one start as copies of it."""
        published = loading.load("AutoModel", self.name, use_safetensors=True).state_dict()
        for name, tensor in self.trained.state_dict().items():
            source = published[name]
            tensor.copy_(
                source if source.shape == tensor.shape else source[torch.arange(len(tensor)).clamp(max=len(source) - 1)]
            )

    def tokenize(self, texts: Sequence[str], limit: int) -> list[list[int]]:
        """Wrap each caption in the encoder's own markers, such as [CLS] and [SEP]."""
        keep = min(limit, CAPTION_TOKENS)
        encodings = (encoding.ids for encoding in self._tokenizer.encode_batch_fast(list(texts)))
        return [ids if len(ids) <= keep else [*ids[: keep - 1], ids[-1]] for ids in encodings]

    def token_ranks(self, texts: Sequence[str]) -> list[NDArray[np.float64]]:
        """Give each text's distinct tokens their places in the vocabulary, from just above 0 to 1."""
        size = self._tokenizer.get_vocab_size(with_added_tokens=False)
        encodings = self._tokenizer.encode_batch_fast(list(texts), add_special_tokens=False)
        return [(np.array(sorted(set(encoding.ids))) + 1) / size for encoding in encodings]

    def unreadable_share(self, text: str) -> float:
        """Return the share of a text's letters that are in scripts which the vocabulary barely covers."""
        if text.isascii():
            return 0.0
        scripts = [_script(letter) for letter in text if letter.isalpha()]
        return sum(script != "LATIN" and script not in self._scripts for script in scripts) / max(len(scripts), 1)

    def together(self, documents: Sequence[Sequence[list[int]]], device: torch.device) -> list[Tensor]:
        """Read each document as one sequence, in alternating segments. Return each caption's first vector."""
        ids = [[token for caption in document for token in caption] for document in documents]
        types = [[number % 2 for number, caption in enumerate(document) for _ in caption] for document in documents]
        hidden, _ = self._run(ids, device, types if getattr(self.config, "type_vocab_size", 0) > 1 else None)
        starts = (torch.tensor([0, *map(len, document[:-1])]).cumsum(0) for document in documents)
        return [states[first] for states, first in zip(hidden, starts, strict=True)]

    def alone(self, texts: Sequence[str], limit: int, device: torch.device) -> Tensor:
        """Embed each caption by itself, as the mean of its tokens. A frozen encoder caches its results."""
        known = {} if self.trained else _known_vectors(self.name, limit, Runtime.choose(device, self.precision).dtype)
        if len(known) > CACHED_CAPTIONS:
            known.clear()
        new = sorted({text for text in texts if text not in known})
        ids = self.tokenize(new, limit)
        for batch in batches_by_length(list(map(len, ids)), CPU_TOKENS if device.type == "cpu" else ACCELERATOR_TOKENS):
            vectors = masked_mean(*self._run([ids[i] for i in batch], device))
            known.update(zip((new[i] for i in batch), vectors if self.trained else vectors.cpu(), strict=True))
        return torch.stack([known[text] for text in texts]).to(device)

    def _run(
        self, ids: list[list[int]], device: torch.device, types: list[list[int]] | None = None
    ) -> tuple[Tensor, Tensor]:
        tokens, mask = pad_rows([torch.tensor(row) for row in ids], self.config.pad_token_id or 0)
        inputs = {"input_ids": tokens.to(device), "attention_mask": mask.to(device)}
        if types:
            inputs["token_type_ids"] = pad_rows([torch.tensor(row) for row in types])[0].to(device)
        if self.trained:
            return self.trained(**inputs).last_hidden_state, inputs["attention_mask"]
        with torch.inference_mode(False), torch.no_grad(), torch.autocast(device.type, enabled=False):
            if (runtime := Runtime.choose(device, self.precision)) not in self._frozen:
                self._frozen = {runtime: loading.load_frozen("AutoModel", self.name, runtime)}
            return self._frozen[runtime](**inputs).last_hidden_state.float(), inputs["attention_mask"]

    @cached_property
    def _scripts(self) -> set[str]:
        tokens = self._tokenizer.decode_batch([[token] for token in range(self._tokenizer.get_vocab_size())])
        counts = Counter(_script(token[-1]) for token in tokens if token[-1:].isalpha())
        return {script for script, count in counts.items() if count >= min(SCRIPT_TOKENS, len(tokens) / 10)}

    @cached_property
    def _tokenizer(self) -> Any:
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_str(json.dumps(self._tokenizer_json or _tokenizer_of(self.name)))
        tokenizer.no_padding()
        tokenizer.no_truncation()
        return tokenizer


class SentenceScorer(nn.Module):
    """Scores each caption in the context of the others.

    Args:
        in_width: The width of the captions' vectors. With 0 they are not read, and only the extras count.
        width: With None, the layers are as wide as the encoder, as in the paper.
        extras: How many numbers come with each caption's vector, such as its times.
    """

    def __init__(
        self,
        in_width: int,
        width: int | None,
        extras: int,
        heads: int,
        layers: int,
        feedforward: int,
        dropout: float,
    ) -> None:
        super().__init__()
        self.project: nn.Module | None = None
        if in_width:
            self.project = nn.Sequential(nn.Dropout(dropout), nn.Linear(in_width, width)) if width else nn.Identity()
        width = width or in_width
        # Saved weights fix this layer's name.
        self.from_clues = (
            nn.Sequential(nn.Linear(extras, width), nn.GELU(), nn.Linear(width, width)) if extras else None
        )
        stack = [EncoderLayer(width, heads, feedforward, dropout, gelu=True) for _ in range(layers)]
        for first in stack[:1]:
            first.attention_norm = nn.Identity()  # The encoder has just normalised.
        self.layers, self.norm, self.out = nn.ModuleList(stack), nn.LayerNorm(width, eps=1e-6), nn.Linear(width, 1)
        xavier(self)

    def forward(self, vectors: Tensor, extras: Tensor, mask: Tensor) -> Tensor:
        """Map ``(batch, captions, in_width)`` and ``(batch, captions, extras)`` to ``(batch, captions)`` logits."""
        x = self.project(vectors) if self.project else vectors.new_zeros(())
        # The extras include each caption's relative position, which generalises to lists of any length.
        x = x + (self.from_clues(extras) if self.from_clues else sinusoids(x.shape[1], x))
        for layer in self.layers:
            x = layer(x, mask)
        return at_least_float32(self.out(self.norm(x))[..., 0])  # Eq. 1, before the sigmoid
