"""A pretrained sequence-to-sequence model, such as T5 or BART, with text in and text out."""

from collections.abc import Callable, Sequence
from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from vidpara.backbones import loading
from vidpara.backbones.chat import Answer
from vidpara.runtime import pad_rows

# Not cuDNN's, which builds a new plan for every length of sequence.
ATTENTION_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
MIN_PROBABILITY = 0.05  # Sampling ignores tokens that are less likely than this share of the likeliest one.


class Seq2Seq(nn.Module):
    """A transformers encoder-decoder with its tokenizer.

    Args:
        name: The model's id on the Hugging Face hub, or its folder.
        dropout: Keep the model's own dropout.
    """

    def __init__(self, name: str, dropout: bool = True) -> None:
        super().__init__()
        self.network = loading.load("AutoModelForSeq2SeqLM", name, dtype=torch.float32, use_safetensors=True)
        for module in [] if dropout else self.network.modules():
            for rate in ("p", "dropout", "activation_dropout"):  # nn.Dropout's, and those of transformers' layers.
                if isinstance(getattr(module, rate, None), float):
                    setattr(module, rate, 0.0)
        for module in self.network.modules():
            if type(getattr(module, "act", None)).__name__ == "NewGELUActivation":  # The same, in one kernel for eight.
                module.act = nn.GELU("tanh")
        self.tokenizer = loading.load("AutoTokenizer", name)
        self._markers = set(self.tokenizer.all_special_ids) - {self.tokenizer.unk_token_id}

    def tokenize(self, texts: Sequence[str]) -> list[list[int]]:
        """Return each text's token ids. Text that spells a control token, such as ``</s>``, never becomes one."""
        rows = self.tokenizer([f" {text}" for text in texts], add_special_tokens=False, verbose=False).input_ids
        return [[token for token in row if token not in self._markers] for row in rows]

    @sdpa_kernel(ATTENTION_KERNELS)
    def loss(self, sources: Sequence[list[int]], targets: Sequence[list[int]], label_smoothing: float = 0.0) -> Tensor:
        """Return each target's mean cross-entropy a token, given its source. Both come from `tokenize`."""
        labels, mask = self._pad(targets)
        previous = self.network.prepare_decoder_input_ids_from_labels(labels)
        logits = self.network(*self._pad(sources), decoder_input_ids=previous, use_cache=False).logits
        losses = F.cross_entropy(
            logits.flatten(0, 1).float(), labels.flatten(), reduction="none", label_smoothing=label_smoothing
        )
        return (losses.view_as(mask) * mask).sum(1) / mask.sum(1)

    @sdpa_kernel(ATTENTION_KERNELS)
    def generate(
        self,
        sources: Sequence[list[int]],
        max_tokens: int,
        *,
        beams: int = 1,
        samples: int = 0,
        temperature: float = 1.0,
        block_ngrams: int = 0,
        copy_bonus: float = 0.0,
    ) -> list[list[Answer]]:
        """Generate from each source. The result depends neither on the batch nor on the random state.

        Args:
            sources: Token ids from `tokenize`.
            max_tokens: The longest output.
            beams: The width of the beam search, if `samples` is zero.
            samples: How many texts to sample for each source.
            temperature: The sampling temperature.
            block_ngrams: No run of this many tokens may appear twice. Zero allows any.
            copy_bonus: Added to the log probability of the tokens that occur in the source.

        Returns:
            For each source, its samples, or else the result of the beam search alone.
        """
        from transformers import GenerationConfig
        from transformers.modeling_outputs import BaseModelOutput

        tokens, mask = self._pad(sources)
        copies = max(samples, 1)
        at_once = 1 if tokens.is_cpu else len(tokens)  # More would leave a CPU's cache.
        parts = zip(tokens.split(at_once), mask.split(at_once), strict=True)
        states = torch.cat([self.network.get_encoder()(*part).last_hidden_state for part in parts])
        processors = [_copy_bonus(tokens, copy_bonus)] if copy_bonus else []
        processors += [_sampler(samples, temperature)] if samples else []
        config = GenerationConfig(
            max_new_tokens=max_tokens,
            num_beams=1 if samples else beams,
            no_repeat_ngram_size=block_ngrams,
            do_sample=False,
            min_length=0,
        )
        rows = self.network.generate(
            encoder_outputs=BaseModelOutput(states.repeat_interleave(copies, 0)),
            attention_mask=mask.repeat_interleave(copies, 0),
            generation_config=config,
            logits_processor=processors,
        ).tolist()
        texts = self.tokenizer.batch_decode(rows, skip_special_tokens=True)
        drafts = [Answer(text, self.tokenizer.eos_token_id in row[1:]) for text, row in zip(texts, rows, strict=True)]
        each = len(drafts) // len(sources)
        return [drafts[start : start + each] for start in range(0, len(drafts), each)]

    def _pad(self, rows: Sequence[list[int]]) -> tuple[Tensor, Tensor]:
        """Add the model's start and end markers, and pad to ``(rows, tokens)`` ids and their mask."""
        *start, end = self.tokenizer("").input_ids
        tokens, mask = pad_rows([torch.tensor([*start, *row, end]) for row in rows], self.tokenizer.pad_token_id)
        return tokens.to(self.network.device), mask.to(self.network.device)


def _copy_bonus(sources: Tensor, bonus: float) -> Callable[[Tensor, Tensor], Tensor]:
    def process(_: Tensor, scores: Tensor) -> Tensor:
        absent = scores.new_ones(len(sources), scores.shape[1]).scatter(1, sources, 0)
        return scores - bonus * absent.repeat_interleave(len(scores) // len(sources), 0)

    return process


def _sampler(samples: int, temperature: float) -> Callable[[Tensor, Tensor], Tensor]:
    """Turn greedy search into sampling by the Gumbel-max trick, with the same noise for every source."""

    def process(written: Tensor, scores: Tensor) -> Tensor:
        probabilities = (scores / temperature).softmax(1)
        likely = probabilities >= MIN_PROBABILITY * probabilities.amax(1, keepdim=True)
        noise = _gumbel_noise(samples, scores.shape[1], scores.device).roll(7919 * written.shape[1])
        return (scores / temperature + noise.repeat(len(scores) // samples, 1)).masked_fill(~likely, -torch.inf)

    return process


@lru_cache(maxsize=1)
def _gumbel_noise(rows: int, columns: int, device: torch.device) -> Tensor:
    return -torch.empty(rows, columns).exponential_(generator=torch.Generator().manual_seed(0)).log().to(device)
