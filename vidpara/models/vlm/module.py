"""`VLMParagraphCaptioner`: a pretrained vision-language model, fine-tuned with LoRA."""

import math
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any, ClassVar, Self, overload

import numpy as np
import torch
from torch import Tensor

from vidpara.backbones.adapter import adapter_weights
from vidpara.data import Batch, Example, ParagraphDataModule
from vidpara.errors import DataError, first_few, known_options, require_choice, require_positive, warn
from vidpara.models.base import VidparaModule, inference, is_many
from vidpara.models.optimization import warmup_then
from vidpara.models.vlm.export import export_vlm
from vidpara.models.vlm.network import Clip, TrainableVLM, default_precision, encoded_frames
from vidpara.paths import PathLike
from vidpara.records import Caption, Paragraph, Segment
from vidpara.runtime import PRECISIONS
from vidpara.storage import hub
from vidpara.storage.caching import cache_folder
from vidpara.text.cleanup import joined_repeats
from vidpara.text.tokens import split_sentences
from vidpara.video.source import Video, VideoLike

PROMPTS = {"paragraph": "Describe what happens in this video.", "events": "Describe what happens in one sentence."}
SECONDS_PER_FRAME = 4.0  # `for_data` shows the model about this many seconds in each frame,
MAX_FRAMES = {"paragraph": 8, "events": 4}  # up to this many frames for one text.


class VLMParagraphCaptioner(VidparaModule):
    """Fine-tunes a pretrained vision-language model on videos and their captions, by training a LoRA adapter.

    It is the model for small data sets. It trains from ``VideoTextDataModule(videos=...)`` and extracts no
    features. In a `Pipeline` it can be the ``describer`` or the ``captioner``. Saves and checkpoints hold only
    the adapter, and name the base model and its revision.

    Build it with `for_data`, which sets `mode`, `frames`, `max_tokens`, `sentence_seconds` and `max_sentences`
    from the training split.

    Args:
        model: A decoder-only image-text-to-text model with a chat template: its Hugging Face id, or its folder.
            It may be a quantised checkpoint.
        revision: The model's branch, tag or commit. The commit that it resolves to is saved.
        mode: ``"paragraph"`` learns to write a whole paragraph from frames of the whole video. ``"events"``
            learns a sentence for each timed event, from frames of that event.
        prompt: The instruction that follows the frames. By default, a short one that suits the mode.
        frames: The number of evenly spaced frames behind each paragraph or sentence.
        resolution: The side of a frame in pixels. Other models than SmolVLM get frames of at most this size,
            and never cut them into more tiles than they must.
        max_tokens: The most tokens in one paragraph or sentence, in training and in writing.
        sentence_seconds: In ``"events"`` mode, `generate` writes one sentence for about this many seconds.
        max_sentences: In ``"events"`` mode, the most sentences that `generate` writes.
        beams: The beam width. 1 is greedy decoding.
        rank: The adapter's rank.
        targets: The names of the language model's linear layers to adapt. None means all of them.
        dropout: Dropout on the adapter's input.
        learning_rate: Adam's peak learning rate. It warms up, then falls to zero along a cosine.
        warmup_steps: The steps of warm-up, but no more than a tenth of the run.
        base_precision: The type of the frozen weights: ``"float32"``, ``"bfloat16"`` or ``"float16"``. ``"auto"``
            takes bfloat16 for a model of a billion parameters or more if there is a GPU. The choice is saved.
        gradient_checkpointing: Recompute activations in the backward pass, so that a large model fits in memory.

    Examples:
        >>> import lightning as L
        >>> from vidpara import VideoTextDataModule
        >>> data = VideoTextDataModule("train.csv", videos="clips/", batch_size=4)
        >>> model = VLMParagraphCaptioner.for_data(data)  # doctest: +SKIP
        >>> L.Trainer(max_epochs=3).fit(model, data)  # doctest: +SKIP
        >>> model.generate("clips/clip00.mp4").text  # doctest: +SKIP
        'A white cockatoo walks up to the camera. A fluffy dog lies on the floor.'
    """

    presets: ClassVar[dict[str, dict[str, Any]]] = {"small": {}}
    needs_features = False
    default_epochs = 3
    gradient_norm = 1.0

    def __init__(
        self,
        model: str = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct",
        *,
        revision: str | None = None,
        mode: str = "paragraph",
        prompt: str | None = None,
        frames: int = 6,
        resolution: int = 384,
        max_tokens: int = 256,
        sentence_seconds: float = 10.0,
        max_sentences: int = 12,
        beams: int = 1,
        rank: int = 8,
        targets: Sequence[str] | None = None,
        dropout: float = 0.0,
        learning_rate: float = 1e-3,
        warmup_steps: int = 100,
        base_precision: str = "auto",
        gradient_checkpointing: bool = False,
    ) -> None:
        super().__init__()
        require_choice("mode", mode, PROMPTS)
        require_choice("base_precision", base_precision, ["auto", *PRECISIONS])
        require_positive(frames=frames, resolution=resolution, max_tokens=max_tokens, beams=beams)
        require_positive(sentence_seconds=sentence_seconds, max_sentences=max_sentences, learning_rate=learning_rate)
        model = hub.portable_name(str(model))
        revision, prompt = hub.commit(model, revision=revision), PROMPTS[mode] if prompt is None else prompt
        if base_precision == "auto":
            base_precision = default_precision(model, revision)
        self.save_hyperparameters(logger=False)
        self.one_example_a_video = mode == "events"
        adapter = {"rank": rank, "targets": targets, "dropout": dropout}
        dtype = PRECISIONS[base_precision]
        self.vlm = TrainableVLM(
            model, revision, prompt, resolution, dtype, gradient_checkpointing=gradient_checkpointing, **adapter
        )

    @classmethod
    def for_data(cls, data: ParagraphDataModule, preset: str = "small", **hparams: Any) -> Self:
        """Load the base model, and add an untrained adapter that suits the training split.

        Args:
            data: A data module with ``videos=``. If all its training videos have timed sentences, the mode is
                ``"events"``, and otherwise ``"paragraph"``.
            preset: ``"small"``, the only one.
            **hparams: Constructor arguments. They override those that the data would set.

        Returns:
            The new module. Until it is trained, it writes what the base model writes.
        """
        _require_video_files(data)
        if "mode" not in hparams:
            hparams["mode"] = "events" if all(example.events for example in data.examples("train")) else "paragraph"
        model = super().for_data(data, preset, **hparams)
        if "max_tokens" not in hparams:  # It depends on the model's tokenizer.
            fitted = min(math.ceil(1.25 * max(model._token_counts(data))), model.hparams.max_tokens)
            model.hparams["max_tokens"] = fitted
        return model

    @classmethod
    def settings_from(cls, data: ParagraphDataModule, hparams: dict[str, Any]) -> dict[str, Any]:
        """Return the number of frames and the rate of sentences that suit `data` in the mode of `hparams`."""
        require_choice("mode", mode := hparams["mode"], PROMPTS)
        examples = data.examples("train")
        seconds = median(span.end - span.start for e in examples for span, _ in _targets(e, mode))
        counts = [len(e.spans) or len(split_sentences(e.references[0])) for e in examples]
        frames = max(round(seconds / SECONDS_PER_FRAME), 1 if mode == "events" else round(median(counts)))
        return {
            "frames": min(frames, MAX_FRAMES[mode]),
            "sentence_seconds": median((e.duration or 0.0) / count for e, count in zip(examples, counts, strict=True)),
            "max_sentences": max(*counts, hparams["max_sentences"]),
        }

    def check_data(self, data: ParagraphDataModule) -> None:
        """Raise a `DataError` if `data` has no video files, or lacks the times that ``"events"`` mode needs."""
        _require_video_files(data)
        if self.hparams.mode == "events" and (untimed := [e.id for e in data.examples("train") if not e.events]):
            raise DataError(
                f"mode='events' learns from timed sentences, and {len(untimed):,} training videos have none "
                f"({first_few(untimed)}). Give them a start and an end, or use mode='paragraph'."
            )

    @overload
    def generate(
        self, video: list[Any], *, sentences: int | None = ..., beams: int | None = ...
    ) -> list[Paragraph]: ...
    @overload
    def generate(self, video: VideoLike, *, sentences: int | None = ..., beams: int | None = ...) -> Paragraph: ...
    @known_options
    def generate(self, video: Any, *, sentences: int | None = None, beams: int | None = None) -> Any:
        """Describe a video in a paragraph. It needs no event times.

        In ``"events"`` mode the video is cut into equal parts, each gets a sentence, and neighbours that say the
        same are merged. In ``"paragraph"`` mode the sentences share the video equally, so their times are rough.

        Args:
            video: A video file or a `Video` that has one, or a list of them.
            sentences: The most sentences. By default their number follows the video's length or the model's text.
            beams: The beam width, in place of the model's setting.

        Returns:
            A `Paragraph` whose captions have times, or a list of them for a list of videos.
        """
        require_positive(sentences=sentences, beams=beams)
        videos = [self.open(one) for one in (video if is_many(video) else [video])]
        paragraphs = self._generate(videos, sentences, beams)
        return paragraphs if is_many(video) else paragraphs[0]

    @known_options
    def caption(self, video: VideoLike, segments: Sequence[Segment], *, beams: int | None = None) -> list[Caption]:
        """Describe given parts of a video.

        Args:
            video: A video file, or a `Video` that has one.
            segments: Each part's start and end, in seconds.
            beams: The beam width, in place of the model's setting.

        Returns:
            One `Caption` for each segment, with its times.
        """
        require_positive(beams=beams)
        spans = [Segment(*segment) for segment in segments]
        answers = self._write(self._clips(self.open(video), spans), beams)
        return [Caption(text, start=s.start, end=s.end) for (text, _), s in zip(answers, spans, strict=True)]

    @known_options
    def export(self, folder: PathLike, *, merge: bool = False) -> None:
        """Write the model for use without vidpara, with a processor that prepares frames as in training.

        The folder's ``README.md`` gives the prompt and the frames that the model expects.

        Args:
            folder: Where to write. An earlier export there is replaced, and no other file.
            merge: Write a whole transformers model, which any server can load, in place of a peft adapter.
        """
        export_vlm(self.vlm, self.hparams, folder, merge)

    def saved_weights(self) -> dict[str, Tensor]:
        """Return the adapter's weights, which are all that saves and checkpoints hold."""
        return adapter_weights(self)

    def setup(self, stage: str) -> None:
        """Check at any `stage` that the Trainer's data has video files, and before ``"fit"`` that its texts fit."""
        super().setup(stage)
        if not isinstance(data := getattr(self.trainer, "datamodule", None), ParagraphDataModule):
            return
        _require_video_files(data)
        limit = self.hparams.max_tokens
        if stage == "fit" and (long := sum(count > limit for count in self._token_counts(data))):
            warn(f"{long:,} training texts are longer than max_tokens={limit}, and are cut short. Raise it.")

    def training_step(self, batch: Batch, batch_idx: int = 0) -> Tensor:
        """Return the mean negative log-likelihood of the tokens in `batch`. `batch_idx` is not used."""
        losses, tokens = self._video_losses(batch)
        return self.log_losses(batch, losses.sum() / tokens.sum())

    def validation_loss(self, batch: Batch) -> Tensor:
        """Return the negative log-likelihood per token for each video of `batch`."""
        losses, tokens = self._video_losses(batch)
        return losses / tokens

    def predict_step(self, batch: Batch, batch_idx: int = 0) -> list[Paragraph]:
        """Describe the videos of `batch` as `generate` does, without their event times. `batch_idx` is not used."""
        return self._generate(batch.videos, store=True)

    def configure_optimizers(self) -> Any:
        """Return Adam on the adapter, with a warm-up and a cosine decay."""
        schedule = warmup_then("cosine", self.hparams.warmup_steps, self.total_steps)
        return self.adam(self.hparams.learning_rate, schedule)

    def _video_losses(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return each video's summed negative log-likelihood, and its number of tokens."""
        targets = [_targets(example, self.hparams.mode) for example in batch.examples]
        clips = [
            clip
            for video, own in zip(batch.videos, targets, strict=True)
            for clip in self._clips(video, [span for span, _ in own], store=True)
        ]
        losses, tokens = self.vlm(clips, [text for own in targets for _, text in own], self.hparams.max_tokens)
        counts = [len(own) for own in targets]
        return _sums(losses, counts), _sums(tokens, counts)

    def _generate(
        self, videos: Sequence[Video], sentences: int | None = None, beams: int | None = None, store: bool = False
    ) -> list[Paragraph]:
        parts = [_equal_parts(Segment(0.0, video.duration), self._part_count(video, sentences)) for video in videos]
        clips = [clip for video, spans in zip(videos, parts, strict=True) for clip in self._clips(video, spans, store)]
        answers, paragraphs = iter(self._write(clips, beams)), []
        for video, spans in zip(videos, parts, strict=True):
            if self.hparams.mode == "events":
                texts = [next(answers)[0] for _ in spans]
            else:
                texts = _whole_sentences(*next(answers))[:sentences]
                spans = _equal_parts(spans[0], len(texts))
            captions = [Caption(text, start=s.start, end=s.end) for text, s in zip(texts, spans, strict=True)]
            paragraphs.append(
                Paragraph(joined_repeats(captions), video_id=video.id, duration=video.duration, source=video.path)
            )
        return paragraphs

    def _part_count(self, video: Video, sentences: int | None) -> int:
        if self.hparams.mode == "paragraph":
            return 1
        return sentences or min(
            max(round(video.duration / self.hparams.sentence_seconds), 1), self.hparams.max_sentences
        )

    def _clips(self, video: Video, spans: Sequence[Segment], store: bool = False) -> list[Clip]:
        """Encode evenly spaced frames of each span. Only a Trainer's videos are stored in the cache."""
        count = self.hparams.frames
        times = [(part.start + part.end) / 2 for span in spans for part in _equal_parts(span, count)]
        data = getattr(self._trainer, "datamodule", None)
        cache = Path(getattr(data, "cache", None) or cache_folder(), "frames")
        frames = encoded_frames(self.vlm, video, times, cache, store)
        return [frames[start : start + count] for start in range(0, len(frames), count)]

    @inference
    def _write(self, clips: Sequence[Clip], beams: int | None) -> list[tuple[str, bool]]:
        answers = self.vlm.write(clips, self.hparams.max_tokens, num_beams=beams or self.hparams.beams)
        return [(" ".join(text.split()), finished) for text, finished in answers]

    def _token_counts(self, data: ParagraphDataModule) -> list[int]:
        examples = data.examples("train")
        if self.hparams.mode == "paragraph":
            return self.vlm.token_counts([text for example in examples for text in example.references])
        return self.vlm.token_counts([text for example in examples for _, text in _targets(example, "events")])


def _require_video_files(data: ParagraphDataModule) -> None:
    if not data.video_files:
        raise DataError(
            f"VLMParagraphCaptioner looks at frames, and this {type(data).__name__} has no video files. Use "
            "VideoTextDataModule(videos=...), or train MemoryParagraphCaptioner on features."
        )


def _targets(example: Example, mode: str) -> list[tuple[Segment, str]]:
    """List the texts to learn from one example, each with the span that it describes."""
    if mode == "events" and example.events:
        return [(event.span, Caption(event.text).sentence) for event in example.events]
    return [(Segment(0.0, example.duration or 0.0), example.references[0])]


def _equal_parts(span: Segment, count: int) -> list[Segment]:
    return [Segment(*edges) for edges in pairwise(np.linspace(span.start, span.end, count + 1).tolist())]


def _sums(values: Tensor, counts: list[int]) -> Tensor:
    return torch.stack([part.sum() for part in values.split(counts)])


def _whole_sentences(text: str, finished: bool) -> list[str]:
    """Split a paragraph, dropping repeated sentences, and the last if the token limit cut it off."""
    sentences = split_sentences(text)
    if not finished and len(sentences) > 1 and Caption(sentences[-1]).sentence != sentences[-1]:
        sentences.pop()
    return list(dict.fromkeys(sentences))
