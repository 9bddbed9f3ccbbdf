"""An abstractive summarizer: it rewrites captions or a transcript as a paragraph."""

import copy
import json
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self, overload

import numpy as np
import torch
from torch import Tensor

from vidpara import zoo
from vidpara.backbones.adapter import adapter_weights, add_adapter, export_adapter
from vidpara.backbones.chat import Answer
from vidpara.data import Batch, Example, ParagraphDataModule
from vidpara.errors import DataError, SettingError, first_few, known_options, require_positive, warn
from vidpara.models.base import VidparaModule, inference
from vidpara.models.optimization import warmup_then
from vidpara.models.vpcsum.summarizer.module import CaptionSummarizer
from vidpara.models.vpcsum.summarizer.network import batches_by_length
from vidpara.models.writer.matching import consensus, divide_span, with_source_times
from vidpara.models.writer.seq2seq import Seq2Seq
from vidpara.paths import PathLike
from vidpara.records import Caption, Paragraph
from vidpara.runtime import Runtime
from vidpara.selection.selection import time_order
from vidpara.storage import hub
from vidpara.storage.saved_format import CONFIG
from vidpara.text.fragments import Document, as_sentences, is_batch
from vidpara.text.tokens import split_sentences, words

SUMMARIZER_FOLDER = "summarizer"
LONGEST_SENTENCE = 128  # In tokens. A longer one is split, so that the summarizer can keep a part of it.
MARKER_TOKENS = 2  # The start and end markers.
TOKENS_AT_ONCE = 32_768  # Input tokens in one batch, with padding, and counted again for each beam or sample.
CARD = """\
---
library_name: {library}
tags: [summarization, vidpara]
---

# A paragraph writer, fine-tuned with vidpara

Give it the instruction and then the sentences, in time order, with a space between each.

| | |
|---|---|
| Instruction | `{instruction}` |
| Input | {case}, and at most {max_input_tokens} tokens. vidpara thins a longer one with a summarizer |
| Decoding | `generation_config.json` has the beams and the limits. vidpara also adds {copy_bonus:g} to the log \
probability of each token of the input, as `sequence_bias` can |
"""


class _Sentence(NamedTuple):
    """An input sentence with its token ids."""

    caption: Caption
    tokens: list[int]


class ParagraphWriter(VidparaModule):
    """Rewrites captions or a transcript as a paragraph, with a fine-tuned sequence-to-sequence model.

    It trains on a `CandidateDataModule`, whose candidates are the input sentences. Unlike `CaptionSummarizer`,
    it writes new sentences, and so it can state things that its input does not.

    Args:
        model: A transformers sequence-to-sequence model: its id on the Hugging Face hub, or its folder.
        rank: The rank of the LoRA adapter, which is all that is trained and saved. Zero trains the whole model.
        instruction: Text that is put before the input.
        summarizer: The `CaptionSummarizer` that picks the sentences to read when the input is too long: a zoo name,
            a hub id, or a folder, which is copied into the saved writer. It is not trained.
        max_input_tokens: The most tokens that the model reads.
        max_output_tokens: The most tokens that it writes.
        lowercase: Lower-case the input. `for_data` turns this on if the training input is in lower case.
        beams: The width of the beam search, if `samples` is zero.
        samples: Sample this many paragraphs, and keep the one that agrees best with the others.
        temperature: The sampling temperature.
        block_ngrams: No run of this many tokens may appear twice in a paragraph. Zero allows any.
        copy_bonus: Added to the log probability of tokens that occur in the input, to discourage invention.
        dropout: Keep the base model's dropout. Without it a short run learns sooner, and a CPU trains faster.
        label_smoothing: The label smoothing of the training loss.
        learning_rate: The peak learning rate, after a warm-up. It then falls linearly to zero.
        gradient_checkpointing: Recompute activations in the backward pass of an adapter, to save memory.

    Examples:
        >>> writer = ParagraphWriter.from_pretrained("writer-youcook2")  # doctest: +SKIP
        >>> writer.write(["so now i'm just going to chop up an onion.", "then it goes in the pan."])  # doctest: +SKIP
    """

    presets: ClassVar[dict[str, dict[str, Any]]] = {"small": {}, "whole": {"rank": 0, "learning_rate": 5e-4}}
    monitor = "val/loss"
    predicts_during_fit = False
    needs_features = False
    needs_candidates = True
    gradient_norm = 1.0

    def __init__(
        self,
        *,
        model: str = "google/flan-t5-small",
        rank: int = 16,
        instruction: str = "Summarize what happens, step by step:",
        summarizer: str = zoo.TRANSCRIPT_SUMMARIZER,
        max_input_tokens: int = 768,
        max_output_tokens: int = 256,
        lowercase: bool = False,
        beams: int = 4,
        samples: int = 0,
        temperature: float = 0.8,
        block_ngrams: int = 6,
        copy_bonus: float = 0.0,
        dropout: bool = True,
        label_smoothing: float = 0.0,
        learning_rate: float = 1e-3,
        gradient_checkpointing: bool = False,
    ) -> None:
        super().__init__()
        self.save_hyperparameters(logger=False)
        require_positive(max_output_tokens=max_output_tokens, beams=beams, temperature=temperature)
        require_positive(samples=samples or None, block_ngrams=block_ngrams or None)
        self.hparams.update(model=hub.portable_name(str(model)), summarizer=_portable(str(summarizer)))
        self.seq2seq = Seq2Seq(self.hparams.model, dropout)
        if rank:
            add_adapter(self.seq2seq.network, rank, gradient_checkpointing=gradient_checkpointing)
        self._instruction = self.seq2seq.tokenize([instruction])[0]
        positions = getattr(self.seq2seq.network.config, "max_position_embeddings", max_input_tokens)
        self._budget = min(max_input_tokens, positions) - len(self._instruction) - MARKER_TOKENS
        if self._budget < 1:
            raise SettingError(f"max_input_tokens={max_input_tokens} leaves no room after the instruction. Raise it.")
        in_zoo = self.hparams.summarizer in zoo.list_pretrained()
        self._summarizer_folder = None if in_zoo else hub.local_folder(self.hparams.summarizer)
        self._summarizers: list[CaptionSummarizer] = []  # In a list, it is no sub-module, and so in no checkpoint.
        self._training_inputs: dict[str, list[int]] = {}

    @classmethod
    def settings_from(cls, data: ParagraphDataModule, hparams: dict[str, Any]) -> dict[str, Any]:
        """Return ``lowercase`` for the training split of `data`. It does not depend on the other `hparams`."""
        texts = [caption.text for example in data.examples("train") for caption in example.candidates]
        return {"lowercase": sum(text[:1].islower() for text in texts) > 0.9 * len(texts)}

    def check_data(self, data: ParagraphDataModule) -> None:
        """Refuse `data` if it has no input text, and warn of references that are too long to learn whole."""
        super().check_data(data)
        examples, limit = data.examples("train"), self.hparams.max_output_tokens
        if not any(caption.text.strip() for example in examples for caption in example.candidates):
            raise DataError("The candidates have no text. Give captions or a transcript, not bare proposals.")
        if long := [e.id for e in examples if max(map(len, self.seq2seq.tokenize(e.references))) >= limit]:
            warn(
                f"{len(long):,} training videos have references of {limit} tokens or more, whose endings are left out "
                f"({first_few(long)}). Raise max_output_tokens to learn them whole."
            )
        self._training_inputs = {}

    def saved_weights(self) -> dict[str, Tensor]:
        """Return the adapter's weights, or all of them if the whole model is trained."""
        return adapter_weights(self) if self.hparams.rank else super().saved_weights()

    @property
    def summarizer(self) -> CaptionSummarizer:
        """The summarizer that shortens long input. It is loaded on first use."""
        if not self._summarizers:
            self._summarizers.append(
                CaptionSummarizer.from_pretrained(self._summarizer_folder or self.hparams.summarizer)
            )
        return self._summarizers[0].to(self.device)

    def place(self, runtime: Runtime) -> None:
        """Move to the device of `runtime`, in eval mode. If it uses bfloat16, so do the frozen weights from now on."""
        self.to(runtime.device).eval()
        if runtime.dtype == torch.bfloat16:  # T5 overflows in float16.
            trained = self.saved_weights()
            for name, weight in self.named_parameters():
                weight.data = weight.data if name in trained else weight.data.bfloat16()

    @overload
    def write(self, captions: Document, speech: Document = ()) -> list[Caption]: ...
    @overload
    def write(self, captions: list[list[Any]]) -> list[list[Caption]]: ...
    @known_options
    def write(self, captions: Any, speech: Document = ()) -> list[Caption] | list[list[Caption]]:
        """Write a paragraph about one video, or one for each list in a list of lists, which is faster than a loop.

        If an input is longer than ``max_input_tokens``, the model reads the sentences that `summarizer` scores
        highest, and a warning says so.

        Args:
            captions: What `CaptionSummarizer.summarize` takes: strings, `Caption` objects or dicts, a string,
                or a speech recognizer's result.
            speech: One video's transcript, in the same forms. It is merged with the captions in time order.

        Returns:
            The new sentences, or a list of them for each video. Each sentence takes its times and ``heard`` from
            the input sentence that it matches best.

        Raises:
            DataError: If the input is in a script that the model cannot read.
        """
        heard = [replace(caption, heard=True) for caption in as_sentences(speech)]
        if not is_batch(captions):
            return self._write([as_sentences(captions) + heard])[0]
        if heard:
            raise SettingError("speech belongs to one video. In a batch, put it among each video's captions.")
        return self._write(list(map(as_sentences, captions)))

    @known_options
    def export(self, folder: PathLike, *, merge: bool = False) -> None:
        """Write the model and its tokenizer for use without vidpara. The folder's ``README.md`` gives the prompt.

        Args:
            folder: Where to write. An earlier export there is replaced, and no other file.
            merge: Write a whole transformers model, in place of a peft adapter.
        """
        hparams, network = self.hparams, copy.copy(self.seq2seq.network)
        network.generation_config = copy.deepcopy(network.generation_config)
        network.generation_config.update(
            max_new_tokens=hparams.max_output_tokens, num_beams=hparams.beams, no_repeat_ngram_size=hparams.block_ngrams
        )
        if hparams.rank:  # By the task, peft's auto classes know which kind of model to load.
            network.peft_config = {"default": replace(network.peft_config["default"], task_type="SEQ_2_SEQ_LM")}
        facts = {
            "library": "peft" if hparams.rank and not merge else "transformers",
            "instruction": json.dumps(hparams.instruction, ensure_ascii=False).replace("|", r"\|"),
            "case": "In lower case" if hparams.lowercase else "As written",
        }
        card = CARD.format_map(dict(hparams) | facts)
        export_adapter(network, folder, hparams.model, merge=merge, processor=self.seq2seq.tokenizer, card=card)

    def training_step(self, batch: Batch, batch_idx: int = 0) -> Tensor:
        """Return the cross-entropy of the first references of `batch`, whose position in the epoch is `batch_idx`."""
        return self.log_losses(batch, self._losses_of(batch.examples, self.hparams.label_smoothing).mean())

    def validation_loss(self, batch: Batch) -> Tensor:
        """Return the cross-entropy a token of each video in `batch`."""
        return self._losses_of(batch.examples, 0.0)

    def predict_step(self, batch: Batch, batch_idx: int = 0) -> list[Paragraph]:
        """Write a paragraph for each video in `batch`, whose position in the split is `batch_idx`."""
        written = self._write([example.candidates for example in batch.examples])
        return [
            Paragraph(captions, list(example.candidates), video_id=example.id)
            for captions, example in zip(written, batch.examples, strict=True)
        ]

    def configure_optimizers(self) -> Any:
        """Return Adam, with a warm-up and a linear decay."""
        return self.adam(self.hparams.learning_rate, warmup_then("linear", self.steps_per_epoch, self.total_steps))

    def _losses_of(self, examples: Sequence[Example], label_smoothing: float) -> Tensor:
        for example in examples:
            if example.id not in self._training_inputs:
                self._training_inputs[example.id] = self._prompt(self._read(example.candidates))
        sources = [self._training_inputs[example.id] for example in examples]
        targets = self.seq2seq.tokenize([example.references[0] for example in examples])
        losses = self.seq2seq.loss(
            sources, [row[: self.hparams.max_output_tokens - 1] for row in targets], label_smoothing
        )
        # A video with no input would teach the model to invent.
        return losses * losses.new_tensor([len(source) > len(self._instruction) for source in sources])

    @inference
    def _write(self, videos: Sequence[Sequence[Caption]]) -> list[list[Caption]]:
        inputs = [self._read(captions) for captions in videos]
        prompts = {number: self._prompt(sentences) for number, sentences in enumerate(inputs) if sentences}
        names = "beams", "samples", "temperature", "block_ngrams", "copy_bonus"
        options = {name: self.hparams[name] for name in names}
        written: list[list[Caption]] = [[] for _ in videos]
        numbers, budget = list(prompts), TOKENS_AT_ONCE // (self.hparams.samples or self.hparams.beams)
        for batch in batches_by_length(list(map(len, prompts.values())), budget):
            some = [numbers[position] for position in batch]
            drafts = self.seq2seq.generate([prompts[n] for n in some], self.hparams.max_output_tokens, **options)
            for number, own in zip(some, drafts, strict=True):
                written[number] = with_source_times(self._finish(own), [s.caption for s in inputs[number]])
        return written

    def _finish(self, drafts: Sequence[Answer]) -> list[str]:
        """Pick a draft, and return its complete sentences, capitalized and without exact repeats."""
        draft = drafts[consensus([draft.text for draft in drafts])]
        sentences = split_sentences(draft.text)
        if not draft.finished:
            warn(f"A paragraph stopped at max_output_tokens={self.hparams.max_output_tokens}. Raise it to get more.")
            sentences = sentences[:-1] or sentences
        return list(dict.fromkeys(text[:1].upper() + text[1:] for text in sentences if words(text)))

    def _prompt(self, sentences: Sequence[_Sentence]) -> list[int]:
        return self._instruction + [token for sentence in sentences for token in sentence.tokens]

    def _read(self, captions: Sequence[Caption]) -> list[_Sentence]:
        """Tokenize the input in time order. If it is too long, keep the best sentences that fit."""
        sentences = [piece for i in time_order(captions) for piece in self._pieces(captions[i])]
        tokens = [token for sentence in sentences for token in sentence.tokens]
        if tokens.count(self.seq2seq.tokenizer.unk_token_id) > 0.2 * len(tokens):
            raise DataError(
                f"{self.hparams.model} cannot read text such as {sentences[0].caption.text[:30]!r}. Train a writer "
                "on a model that knows its language, such as google/mt5-small, or use summarizer-multilingual."
            )
        if len(tokens) <= self._budget:
            return sentences
        warn(
            f"An input is longer than max_input_tokens={self.hparams.max_input_tokens}, so the writer reads only the "
            "sentences that its summarizer scores highest."
        )
        scores = self.summarizer.score([sentence.caption for sentence in sentences])
        kept: dict[tuple[int, ...], int] = {}
        room = self._budget
        for position in np.argsort(np.negative(scores), kind="stable").tolist():
            if len(key := tuple(sentences[position].tokens)) <= room and key not in kept:
                kept[key], room = position, room - len(key)
        return [sentences[position] for position in sorted(kept.values())]

    def _pieces(self, caption: Caption) -> Iterator[_Sentence]:
        """Tokenize a caption. Split a long one into its sentences, and a long sentence into halves."""
        if not (text := caption.sentence):
            return
        (tokens,) = self.seq2seq.tokenize([text.lower() if self.hparams.lowercase else text])
        if len(tokens) > min(LONGEST_SENTENCE, self._budget) and len(parts := _split(text)) > 1:
            for piece in divide_span(caption, parts):
                yield from self._pieces(piece)
        else:
            yield _Sentence(caption, tokens)

    def _identifying_settings(self) -> dict[str, Any]:
        """Identify a summarizer in a folder by its contents, since each save has its own copy."""
        if self._summarizer_folder is None:
            return super()._identifying_settings()
        return super()._identifying_settings() | {"summarizer": self.summarizer.fingerprint()}

    def _save(self, folder: Path) -> dict[str, Any]:
        if self._summarizer_folder:
            shutil.copytree(self._summarizer_folder, folder / SUMMARIZER_FOLDER)
            return super()._save(folder) | {"summarizer": SUMMARIZER_FOLDER}
        return super()._save(folder)

    @classmethod
    def _load(cls, folder: Path, settings: dict[str, Any], overrides: dict[str, Any]) -> Self:
        if settings.get("summarizer") == SUMMARIZER_FOLDER:
            settings["summarizer"] = str((folder / SUMMARIZER_FOLDER).resolve())
        return super()._load(folder, settings, overrides)


def _split(text: str) -> list[str]:
    """Split text into its sentences or, if it has only one, at its middle space."""
    if len(sentences := split_sentences(text)) > 1:
        return sentences
    parts = text.split()
    return [" ".join(half) for half in (parts[: len(parts) // 2], parts[len(parts) // 2 :]) if half]


def _portable(summarizer: str) -> str:
    """Name a folder by its contents. A zoo name stays as it is, unless a saved model in this folder has that name."""
    in_zoo = summarizer in zoo.list_pretrained() and not Path(summarizer, CONFIG).is_file()
    return summarizer if in_zoo else hub.portable_name(summarizer)
