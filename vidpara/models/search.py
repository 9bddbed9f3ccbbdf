"""Greedy decoding, sampling and beam search, for any decoder that runs one word at a time."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import torch
from torch import Tensor

from vidpara.errors import SettingError, require_positive
from vidpara.models.layers import at_least_float32
from vidpara.runtime import pad_rows
from vidpara.text.vocabulary import END, PAD, START, UNKNOWN

_TRANSFORMERS_NAMES = {  # What to do in place of the options of transformers' ``generate``.
    "num_beams": "Use beams",
    "no_repeat_ngram_size": "Use block_ngrams",
    "repetition_penalty": "Use block_ngrams",
    "do_sample": "To sample, give a temperature",
    "max_length": "The length limit is the model's max_words",
    "max_new_tokens": "The length limit is the model's max_words",
}


class Stepper(Protocol):
    def step(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Read ``(rows,)`` tokens. Return ``(rows, vocabulary)`` logits and ``(rows, clips)`` attention."""

    def select(self, rows: Tensor, same_inputs: bool = False) -> None:
        """Continue with only these rows. With `same_inputs`, each replaces a row that had the same input."""


class Decoded(NamedTuple):
    """``(rows, words)`` tokens, padded after END, and the ``(rows, words, clips)`` attention behind each."""

    tokens: Tensor
    attention: Tensor


@torch.compiler.disable  # The compiler would trace the loop again for each word.
def decode(
    stepper: Stepper,
    like: Tensor,
    steps: int,
    temperatures: Tensor | None = None,
    block_ngrams: int = 0,
    generator: torch.Generator | None = None,
    drop_finished: bool | None = None,
) -> Decoded:
    """Search greedily, or sample each row at its own temperature, where zero is greedy.

    Args:
        like: A tensor with one row for each input, on the stepper's device.
        drop_finished: Whether finished rows leave the batch. By default they do on a CPU.
            Elsewhere, asking which they are would stall the device, so all rows take all the steps.
    """
    rows, device = len(like), like.device
    drop_finished = like.is_cpu if drop_finished is None else drop_finished
    tokens = torch.full((rows, steps), PAD, device=device)
    active = torch.arange(rows, device=device)
    last, finished = torch.full_like(active, START), torch.zeros_like(active, dtype=torch.bool)
    for step in range(steps):
        logits, attention = stepper.step(last)
        if step == 0:
            attentions = attention.new_zeros(rows, steps, attention.shape[1])
        logits = forbid(logits, first=step == 0)
        if block_ngrams:
            logits = _block_repeats(logits, tokens[active, :step], block_ngrams)
        chosen = logits.argmax(1) if temperatures is None else _sample(logits, temperatures[active], generator)
        last = chosen.masked_fill(finished, PAD)
        tokens[active, step], attentions[active, step] = last, attention
        finished = finished | (last == END)
        if drop_finished and 2 * int(finished.sum()) >= len(active):
            if finished.all():
                return Decoded(tokens[:, : step + 1], attentions[:, : step + 1])
            keep = (~finished).nonzero()[:, 0]
            stepper.select(keep)
            active, last, finished = active[keep], last[keep], finished[keep]
    return Decoded(tokens, attentions)


@torch.compiler.disable
def beam_search(stepper: Stepper, like: Tensor, beams: int, steps: int, block_ngrams: int = 0) -> Decoded:
    """Keep the `beams` likeliest texts of each input, and return the one that is likeliest per word.

    Args:
        stepper: It holds each input `beams` times in a row.
        like: A tensor with one row for each input, on the stepper's device.
    """
    inputs, device = len(like), like.device
    first_rows = torch.arange(inputs, device=device) * beams
    scores = torch.full((inputs, beams), -math.inf, device=device)
    scores[:, 0] = 0  # The beams start out the same, so only one may count.
    tokens = torch.full((inputs * beams, 1), START, device=device)
    for step in range(steps):
        logits, attention = stepper.step(tokens[:, -1])
        if step == 0:
            attentions = attention.new_zeros(len(tokens), 0, attention.shape[1])
        log_probabilities = forbid(logits, first=step == 0).log_softmax(1)
        if block_ngrams:
            log_probabilities = _block_repeats(log_probabilities, tokens[:, 1:], block_ngrams)
        finished = (tokens == END).any(1)
        log_probabilities = log_probabilities.masked_fill(finished[:, None], -math.inf)
        log_probabilities[:, PAD] = torch.where(finished, 0, -math.inf)  # A finished text is padded at no cost.
        scores, best = (scores.view(-1, 1) + log_probabilities).view(inputs, -1).topk(beams)
        origins = (first_rows[:, None] + best // logits.shape[1]).flatten()
        tokens = torch.cat([tokens[origins], best.view(-1, 1) % logits.shape[1]], 1)
        attentions = torch.cat([attentions, attention[:, None]], 1)[origins]
        stepper.select(origins, same_inputs=True)
        if device.type == "cpu" and (tokens == END).any(1).all():
            break
    lengths = (tokens[:, 1:] != PAD).sum(1).view(inputs, beams)
    winners = first_rows + (scores / lengths).argmax(1)
    return Decoded(tokens[winners, 1:], attentions[winners])


def shifted(targets: Tensor) -> Tensor:
    """Return the decoder's input for these ``(..., words)`` targets."""
    return torch.cat([torch.full_like(targets[..., :1], START), targets[..., :-1]], -1)


def forbid(logits: Tensor, first: bool) -> Tensor:
    """Mask, in place, the special tokens that are never generated and, at the `first` word, END."""
    logits = at_least_float32(logits)
    for token in (PAD, START, UNKNOWN, *[END] * first):
        logits[..., token] = -math.inf
    return logits


def _sample(logits: Tensor, temperatures: Tensor, generator: torch.Generator | None) -> Tensor:
    cumulative = (logits / temperatures.clamp(min=1e-6)[:, None]).softmax(1).cumsum(1)
    draws = torch.rand(len(logits), 1, generator=generator, device=logits.device) * cumulative[:, -1:]
    sampled = torch.searchsorted(cumulative, draws, right=True)[:, 0].clamp(max=logits.shape[1] - 1)
    return torch.where(temperatures > 0, sampled, logits.argmax(1))


def _block_repeats(logits: Tensor, written: Tensor, n: int) -> Tensor:
    """Rule out each word that would complete an n-gram already in ``(rows, words)`` `written`."""
    if written.shape[1] < n:
        return logits
    grams = written.unfold(1, n, 1)
    continues = (grams[..., :-1] == written[:, None, written.shape[1] - n + 1 :]).all(-1)
    return logits.scatter(1, grams[..., -1].masked_fill(~continues, PAD), -math.inf)


def token_tensor(encoded: Sequence[Sequence[int]], device: torch.device) -> Tensor:
    """Pad id lists to ``(texts, words)``."""
    return pad_rows([torch.tensor(ids) for ids in encoded], PAD)[0].to(device)


def unpadded(tokens: Tensor) -> list[list[int]]:
    """Turn ``(texts, words)`` tokens into id lists, without their padding."""
    return [[token for token in row if token != PAD] for row in tokens.tolist()]


def unbatched(features: Tensor | np.ndarray) -> list[Any]:
    """Split ``(batch, rows, width)`` features into videos, each without its trailing rows of zeros."""
    used = [[index for index, real in enumerate((rows != 0).any(1).tolist()) if real] for rows in features]
    return [rows[: indices[-1] + 1] if indices else rows for rows, indices in zip(features, used, strict=True)]


@dataclass(frozen=True)
class Search:
    """How words are chosen. The defaults are greedy search. `MemoryParagraphCaptioner.generate` explains each."""

    beams: int = 1
    temperature: float = 0.0
    block_ngrams: int = 0
    seed: int | None = None
    rerank: int = 0

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Self:
        """Build one from a caller's `options`, leaving out any that are None. An unknown name is refused."""
        names = [field.name for field in fields(cls)]
        for name in options:
            if name not in names:
                advice = f" {_TRANSFORMERS_NAMES[name]}." if name in _TRANSFORMERS_NAMES else ""
                raise SettingError(f"There is no option {name}.{advice} The options are: {', '.join(names)}.")
        return cls(**{name: value for name, value in options.items() if value is not None})

    def __post_init__(self) -> None:
        require_positive(beams=self.beams, temperature=self.temperature or None, block_ngrams=self.block_ngrams or None)
        require_positive(rerank=self.rerank or None)
        if self.beams > 1 and (self.temperature or self.rerank):
            other = "rerank" if self.rerank else "a temperature"
            raise SettingError(f"Beam search does not sample. Give beams or {other}, not both.")

    def __call__(self, start: Callable[[Tensor], Stepper], inputs: Tensor, steps: int) -> Decoded:
        """Decode each of `inputs`, which are row numbers. ``start(rows)`` begins a decoder on those rows."""
        stepper = start(inputs.repeat_interleave(self.beams))
        if self.beams > 1:
            return beam_search(stepper, inputs, self.beams, steps, self.block_ngrams)
        generator = None if self.seed is None else torch.Generator(inputs.device).manual_seed(self.seed)
        return decode(stepper, inputs, steps, self.temperatures(inputs), self.block_ngrams, generator)

    def temperatures(self, like: Tensor) -> Tensor | None:
        """Return the temperature once for each row of `like`, or None for greedy search."""
        return torch.full((len(like),), float(self.temperature), device=like.device) if self.temperature else None
