"""VPCSum's second stage: a sentence for each segment, by TSRM-RNN, VTransformer, MART or Transformer-XL."""

from collections.abc import Container, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal

import lightning as L
import torch
from torch import Tensor, nn

from vidpara.data import Batch, Event, Example, ParagraphDataModule
from vidpara.errors import DataError, SettingError, reason, require_choice, require_heads_divide, require_positive
from vidpara.models.base import inference, without_dropout
from vidpara.models.captioning import CaptioningModule
from vidpara.models.layers import Standardize
from vidpara.models.losses import self_critical_loss, token_loss
from vidpara.models.optimization import AveragedWeights, step_decay, warmup_then
from vidpara.models.search import Search, token_tensor, unpadded
from vidpara.models.vpcsum.proposal_captioner.recurrent import Mart, RecurrentNetwork, TransformerXL
from vidpara.models.vpcsum.proposal_captioner.segments import SegmentBatch, SegmentNetwork, gather_events, on_proposals
from vidpara.models.vpcsum.proposal_captioner.tsrm import TsrmRnn
from vidpara.models.vpcsum.proposal_captioner.vtransformer import VTransformer
from vidpara.paths import PathLike
from vidpara.records import Caption, Paragraph, Segment
from vidpara.spans import rows_within
from vidpara.video.source import Video, VideoLike

_LEI_SETTINGS = {  # What Lei et al. publish for all three of their transformers.
    "width": 768, "heads": 12, "dropout": 0.1, "stride": 1, "max_words": 20, "min_count": 5, "max_events": 6,
    "label_smoothing": 0.1, "schedule": "linear", "weight_decay": 0.01, "average_weights": True,
}  # fmt: skip


class ProposalCaptioner(CaptioningModule):
    """Writes one sentence for each segment of a video: VPCSum's second stage.

    The defaults are TSRM-RNN's published settings. ``for_data(data, "paper", architecture=...)`` takes the
    published settings of any architecture, and ``for_data(data)`` builds a model that trains on a CPU.

    Args:
        features: The `FeatureSpec` of the input features, as a dict. `for_data` sets it.
        vocabulary: The words that the model can write. `for_data` sets it.
        architecture: ``"tsrm"`` (Wang et al. 2020) or ``"vtransformer"`` (Zhou et al. 2018), which caption all of a
            video's segments in one batch; or ``"mart"`` or ``"transformer_xl"`` (Lei et al. 2020), which carry a
            memory from each segment to the next, and so suit a few selected events.
        max_clips: The most feature rows read for a segment. A longer segment is sampled evenly.
        stride: Read every `stride`-th feature row of a segment.
        max_words: The longest sentence, in tokens.
        min_count: How often a word must occur in training for `for_data` to put it in the vocabulary.
        max_events: The most segments of one video in a training step: its first events, or random proposals.
        segments: Train on the ``"true"`` events, or on the ``"predicted"`` candidates that overlap them.
        width: The size of the hidden states.
        heads: The number of attention heads. It must divide `width`.
        layers: The number of transformer layers. TSRM-RNN ignores it.
        feedforward: The hidden size of the feed-forward layers of VTransformer and Transformer-XL.
        dropout: The dropout probability inside the network.
        feature_dropout: The dropout probability on the input features, which helps on small data sets.
        word_vectors: A GloVe text file that initialises the word embeddings of MART or Transformer-XL.
        word_width: The size of those two architectures' word embeddings.
        objective: ``"likelihood"``, or ``"reinforce"`` to fine-tune a trained model on CIDEr by self-critical training.
        label_smoothing: The label smoothing of the cross-entropy.
        learning_rate: The peak learning rate.
        schedule: ``"halving"`` halves the learning rate every 3 epochs after the 8th. ``"linear"`` and ``"cosine"``
            warm up for a tenth of the run, and then decay to zero.
        weight_decay: Decoupled weight decay, applied to matrices only.
        average_weights: Validate and save an exponential moving average of the weights.
        beams: The beam size in validation, tests and pipelines. 1 is greedy search.
        block_ngrams: Above 0, a sentence never repeats an n-gram of this length.
        frozen: Names of submodules that do not train, such as ``"network.project"``.

    Examples:
        >>> import numpy as np
        >>> untrained = ProposalCaptioner({"width": 8}, ["a", "dog", "runs"], architecture="transformer_xl", width=32)
        >>> captions = untrained.caption(np.eye(8), [(0, 3), (3, 8)])
        >>> [(caption.start, caption.end) for caption in captions]
        [(0, 3), (3, 8)]
    """

    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "paper": {},
        "small": {
            "architecture": "vtransformer",
            "width": 128,
            "heads": 4,
            "layers": 1,
            "feedforward": 256,
            "word_width": 64,
            "dropout": 0.1,
            "feature_dropout": 0.3,
            "stride": 1,
            "max_clips": 16,
            "min_count": 1,
            "label_smoothing": 0.1,
            "learning_rate": 2e-3,
            "schedule": "cosine",
            "weight_decay": 0.05,
        },
    }
    default_epochs = 25
    one_example_a_video = needs_events = True
    gradient_norm = 1.0

    def __init__(
        self,
        features: dict[str, Any],
        vocabulary: list[str],
        *,
        architecture: Literal["tsrm", "vtransformer", "mart", "transformer_xl"] = "tsrm",
        max_clips: int = 100,
        stride: int = 2,
        max_words: int = 30,
        min_count: int = 4,
        max_events: int = 24,
        segments: Literal["true", "predicted"] = "true",
        width: int = 512,
        heads: int = 16,
        layers: int = 2,
        feedforward: int = 768,
        dropout: float = 0.5,
        feature_dropout: float = 0.0,
        word_vectors: str | None = None,
        word_width: int = 300,
        objective: Literal["likelihood", "reinforce"] = "likelihood",
        label_smoothing: float = 0.0,
        learning_rate: float = 1e-4,
        schedule: Literal["halving", "linear", "cosine"] = "halving",
        weight_decay: float = 0.0,
        average_weights: bool = False,
        beams: int = 1,
        block_ngrams: int = 0,
        frozen: Sequence[str] = (),
    ) -> None:
        super().__init__(vocabulary)
        self.save_hyperparameters(logger=False)
        require_choice("architecture", architecture, ["tsrm", "vtransformer", "mart", "transformer_xl"])
        require_choice("segments", segments, ["true", "predicted"])
        require_choice("objective", objective, ["likelihood", "reinforce"])
        require_choice("schedule", schedule, ["halving", "linear", "cosine"])
        require_positive(max_clips=max_clips, stride=stride, max_words=max_words, max_events=max_events)
        require_positive(width=width, heads=heads, layers=layers, feedforward=feedforward, word_width=word_width)
        require_heads_divide(width, heads)
        if word_vectors and architecture not in ("mart", "transformer_xl"):
            raise SettingError(f"'{architecture}' takes no word_vectors. Omit them, or use 'mart' or 'transformer_xl'.")
        self.standardize, self.feature_dropout = Standardize(features["width"]), nn.Dropout(feature_dropout)
        sizes = features["width"], len(self.vocabulary), width, heads
        self.network: SegmentNetwork
        if architecture == "tsrm":
            self.network = TsrmRnn(*sizes, dropout)
        elif architecture == "vtransformer":
            self.network = VTransformer(*sizes, layers, feedforward, dropout)
        elif architecture == "mart":
            self.network = Mart(*sizes, layers, dropout, word_width, max_clips)
        else:
            self.network = TransformerXL(*sizes, layers, feedforward, dropout, word_width)

    @classmethod
    def preset(cls, name: str, hparams: dict[str, Any]) -> dict[str, Any]:
        """Return the arguments of the preset `name`. The paper's depend on the architecture in `hparams`."""
        published = name == "paper" and hparams.get("architecture", "tsrm") != "tsrm"
        return _LEI_SETTINGS if published else super().preset(name, hparams)

    @classmethod
    def texts_of(cls, data: ParagraphDataModule) -> list[list[str]]:
        """List the sentence of each training event in `data`, each as a group of one reference."""
        texts = [[event.text] for example in data.examples("train") for event in example.events if event.text]
        if not texts:
            raise DataError("The events have times but no sentences to learn. Use annotations with timed sentences.")
        return texts

    @classmethod
    def clip_counts(cls, data: ParagraphDataModule, hparams: dict[str, Any]) -> list[int]:
        """Count the feature rows of each training event in `data`, at the stride in `hparams`."""
        rows = [rows_within(data.row_times(e), span) for e in data.examples("train") for span in e.spans]
        return [len(range(inside.start, inside.stop, hparams["stride"])) for inside in rows]

    @property
    def needs_candidates(self) -> bool:  # type: ignore[override]
        """Whether training reads proposals, and not only the true events."""
        return self.hparams.segments == "predicted"

    def calibrate(self, data: ParagraphDataModule) -> None:
        """Take the feature statistics from `data`, and load any pretrained word vectors."""
        super().calibrate(data)
        if self.hparams.word_vectors and isinstance(self.network, RecurrentNetwork):
            ids = {self.vocabulary[index].lower(): index for index in range(len(self.vocabulary))}
            vectors = read_word_vectors(self.hparams.word_vectors, ids, self.hparams.word_width)
            self.network.embedding.weight.data[[ids[word] for word in vectors]] = torch.tensor(list(vectors.values()))

    def fine_tuning_settings(self, same_features: bool) -> dict[str, Any]:
        """Return the settings that `adapt` changes. They do not depend on `same_features`."""
        return {"objective": "likelihood", "schedule": "cosine", "word_vectors": None}

    def stale_parts(self, same_features: bool) -> tuple[str, ...]:
        """Name the submodules that `adapt` reinitialises: the input layers, unless it has the `same_features`."""
        return () if same_features else ("standardize", "network.project")

    def caption(
        self,
        video: VideoLike,
        segments: Sequence[Sequence[Any]],
        *,
        beams: int | None = None,
        temperature: float | None = None,
        block_ngrams: int | None = None,
        seed: int | None = None,
        **unknown: Any,
    ) -> list[Caption]:
        """Write one caption for each segment. An option left at None takes the model's own setting.

        Args:
            video: A video file, a feature file or a ``(rows, width)`` array.
            segments: ``(start, end)`` pairs, in seconds.
            beams: Above 1, use beam search with this many beams.
            temperature: Above 0, sample at this temperature.
            block_ngrams: Above 0, never write an n-gram of this length twice in a sentence.
            seed: Makes sampling repeatable.
            **unknown: Any other keyword raises a `SettingError` that suggests the right name.

        Returns:
            The captions, with their segments' times, in the order of `segments`.
        """
        search = self.search(beams=beams, temperature=temperature, block_ngrams=block_ngrams, seed=seed, **unknown)
        if search.rerank:
            raise SettingError("ProposalCaptioner cannot rerank. Omit that option, or use beams.")
        return self._caption([self.open(video)], [[Segment(*segment) for segment in segments]], search)[0]

    def training_step(self, batch: Batch, batch_idx: int = 0) -> Tensor:
        """Return the loss of the chosen objective on `batch`."""
        chosen = [self._training_events(example) for example in batch.examples]
        weight = float(any(chosen))
        if not weight:  # Take a step with zero weight: under DDP the other ranks wait for one.
            chosen[0] = [Event("", 0, 0)]
        loss = self._self_critical_loss if self.hparams.objective == "reinforce" else self._likelihood_loss
        return self.log_losses(batch, weight * loss(*self._events_and_texts(batch, chosen)))

    def validation_loss(self, batch: Batch) -> Tensor | None:
        """Return the cross-entropy of the true events' sentences in `batch`, or None if it has none."""
        chosen = [[event for event in example.events if event.text] for example in batch.examples]
        return self._likelihood_loss(*self._events_and_texts(batch, chosen)) if any(chosen) else None

    def predict_step(self, batch: Batch, batch_idx: int = 0) -> list[Paragraph]:
        """Return a paragraph for each video of `batch`, from its true events, as in the papers' starred rows."""
        captions = self._caption(batch.videos, [example.spans for example in batch.examples], self.search())
        return [Paragraph(some, video_id=video.id) for some, video in zip(captions, batch.videos, strict=True)]

    def configure_optimizers(self) -> Any:
        """Return AdamW with the chosen learning-rate schedule."""
        if self.hparams.schedule == "halving":
            schedule = step_decay(0.5, 11, 3, self.steps_per_epoch)
        else:
            schedule = warmup_then(self.hparams.schedule, 10_000, self.total_steps)
        groups = self.decaying_matrices(self.hparams.weight_decay)
        return self.adam(self.hparams.learning_rate, schedule, groups, eps=1e-6, decoupled_weight_decay=True)

    def configure_callbacks(self) -> list[L.Callback]:
        """Return the callback that averages the weights, if `average_weights` is set."""
        return [AveragedWeights(0.9999)] if self.hparams.average_weights else []

    def _training_events(self, example: Example) -> list[Event]:
        if self.hparams.segments == "predicted":
            return on_proposals(example, self.hparams.max_events)
        return list(example.events[: self.hparams.max_events])

    def _events(self, features: Tensor, videos: Sequence[Video], segments: Sequence[Sequence[Segment]]) -> SegmentBatch:
        return gather_events(self.standardize(features), videos, segments, self.hparams.stride, self.hparams.max_clips)

    def _events_and_texts(self, batch: Batch, chosen: list[list[Event]]) -> tuple[SegmentBatch, list[list[int]]]:
        events = self._events(batch.features, batch.videos, [[event.span for event in some] for some in chosen])
        texts = [self.vocabulary.encode(event.text, self.hparams.max_words) for some in chosen for event in some]
        return events, texts

    def _likelihood_loss(self, events: SegmentBatch, texts: list[list[int]]) -> Tensor:
        events = events._replace(features=self.feature_dropout(events.features))
        targets = token_tensor(texts, self.device)
        return token_loss(self.network(events, targets), targets, self.hparams.label_smoothing)

    def _self_critical_loss(self, events: SegmentBatch, texts: list[list[int]]) -> Tensor:
        samples, greedy = (self._write(events, Search(temperature=temperature)) for temperature in (1.0, 0.0))
        with without_dropout(self):
            logits = self.network(events, samples)
        return self_critical_loss(logits, samples, greedy, [[text] for text in texts], self.rewards())

    @inference
    def _write(self, events: SegmentBatch, search: Search) -> Tensor:
        steps = self.hparams.max_words + 1
        return self.network.write(events, lambda start, rows: search(start, rows, steps).tokens, steps)

    @inference
    def _caption(
        self, videos: Sequence[Video], segments: Sequence[Sequence[Segment]], search: Search
    ) -> list[list[Caption]]:
        distinct = [sorted({Segment(span.start, span.end) for span in spans}) for spans in segments]
        if not any(distinct):
            return [[] for _ in videos]
        written = iter(unpadded(self._write(self._events(self.stack(videos), videos, distinct), search)))
        texts = [
            {span[:2]: Caption(self.vocabulary.decode(next(written))).sentence for span in spans} for spans in distinct
        ]
        return [
            [Caption(text[span[:2]], start=span.start, end=span.end, index=index) for index, span in enumerate(spans)]
            for text, spans in zip(texts, segments, strict=True)
        ]


def read_word_vectors(path: PathLike, wanted: Container[str], width: int) -> dict[str, list[float]]:
    """Return the vectors of the wanted words. The file is streamed, since the usual ones run to gigabytes."""
    vectors = {}
    try:
        with Path(path).open(encoding="utf-8-sig") as file:
            for line in file:
                word, _, numbers = line.partition(" ")
                if word in wanted and word not in vectors:
                    vectors[word] = [float(number) for number in numbers.split()]
    except (OSError, ValueError) as error:
        raise DataError(f"{path}: not readable as word vectors ({reason(error)}). Give a GloVe text file.") from None
    if (widths := set(map(len, vectors.values()))) != {width}:
        found = f"its vectors are {max(widths)} wide" if widths else "it has none of the training words"
        raise DataError(f"{path}: {found}. Give a GloVe text file, and set word_width to its width.")
    return vectors
