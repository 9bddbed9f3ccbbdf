"""Song, Chen and Jin, "Towards Diverse Paragraph Captioning for Untrimmed Videos" (CVPR 2021)."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, Self, overload

import lightning as L
import numpy as np
import torch
from torch import Tensor, nn

from vidpara.data import Batch, Example, ParagraphDataModule, TextOnlyDataModule
from vidpara.errors import ModelError, SettingError, require_choice, require_heads_divide, require_positive
from vidpara.models.base import inference, is_many, without_dropout
from vidpara.models.captioning import CaptioningModule
from vidpara.models.layers import Standardize
from vidpara.models.losses import self_critical_loss, token_loss
from vidpara.models.memory.alignment import Seen, timed_paragraph
from vidpara.models.memory.cuda_graphs import GraphedDecoder
from vidpara.models.memory.decoder import DecoderRun, MemoryDecoder
from vidpara.models.memory.encoder import AnchorInput, Clips, JointEmbedding, KeyframeEncoder
from vidpara.models.memory.losses import reconstruction_loss, retrieval_scores, sparsity_loss, triplet_loss
from vidpara.models.memory.original import read_original
from vidpara.models.memory.reranking import Reranker, draw_samples
from vidpara.models.memory.video_memory import VideoMemory
from vidpara.models.optimization import AveragedWeights, warmup_then
from vidpara.models.search import Decoded, Search, decode, shifted, token_tensor, unbatched, unpadded
from vidpara.paths import PathLike
from vidpara.progress import track
from vidpara.records import Paragraph
from vidpara.runtime import pad_rows
from vidpara.spans import spread
from vidpara.text.vocabulary import END, PAD
from vidpara.video.source import Video, VideoLike

GRAPH_DEVICES = {"cuda"}
MAX_ANCHORS = 2048
POLICY_WEIGHT = 2.0  # As in the authors' code.


class ForwardPass(NamedTuple):
    """A training batch and what the network made of it: the input of `MemoryParagraphCaptioner.loss_terms`.

    Attributes:
        examples: The videos' ids and text.
        features: ``(batch, clips, feature width)``, within the clip limit.
        mask: ``(batch, clips)``, true at real rows of `features`.
        targets: ``(batch, words)``, the token ids of the paragraphs to learn, padded with PAD.
        clips: The encoder's output.
        logits: ``(batch, words, vocabulary)``, the decoder's prediction of each target.
    """

    examples: list[Example]
    features: Tensor
    mask: Tensor
    targets: Tensor
    clips: Clips
    logits: Tensor


class MemoryParagraphCaptioner(CaptioningModule):
    """Writes a whole paragraph in one pass, with no event detection. The defaults are the paper's.

    Build one with `for_data`, or load one with `from_pretrained` and call `adapt` to fine-tune it.
    Both take any of the arguments below, and set `features`, `vocabulary` and the limits from the data.

    A subclass adds to the loss in `loss_terms`. It may replace ``self.encoder`` by any module that maps
    ``(batch, clips, width)`` vectors and their ``(batch, clips)`` mask to vectors of the same shape, or to `Clips`.

    Args:
        features: The `FeatureSpec` of its input, as a dict.
        vocabulary: The words that it can write.
        max_clips: The most feature rows that it reads. A longer video is sampled evenly.
        max_words: The longest paragraph, in tokens.
        min_count: How often a word must occur for `for_data` to put it in the vocabulary.
        width: The hidden size of the encoder and the decoder.
        heads: The number of attention heads.
        encoder_layers: The number of encoder layers.
        decoder_layers: The number of decoder layers.
        feedforward: The hidden size of the feed-forward layers.
        dropout: The dropout rate inside the network.
        feature_dropout: The dropout rate on the input features, which helps on small data sets.
        anchors: The number of anchor sentences. Each row is also read as a mean of its nearest anchors, which
            carries over from sentence embeddings to frames. A `TextOnlyDataModule` sets it.
        text_only: Whether it has trained on sentence embeddings alone, and so reads frames only through the
            anchors. A `TextOnlyDataModule` sets it, and `adapt` to real video clears it.
        exposure: Whether to use progressive memory exposure (Eq. 11-17).
        decay: Whether to use over-accessed memory decay (Eq. 18-21).
        start_window: S of Eq. 12: the number of clips exposed at the start or, below 1, a fraction of them.
        history: W of Eq. 9: how many earlier words the memory update looks back on.
        keyframes: Which clips the decoder sees: the ``"learned"`` keyframes, a ``"uniform"`` sample, or ``"all"``.
        keyframe_ratio: δ of Eq. 8: the fraction of clips kept.
        reconstruction_weight: λ₁ of Eq. 25, the weight of the reconstruction loss.
        sparsity_weight: λ₂ of Eq. 25, the weight of the sparsity loss.
        embedding_width: The hidden size of the joint embedding behind the reconstruction loss. Unless the
            ``"embedding"`` objective has pretrained it, the embedding trains alongside the captioner.
        objective: What ``fit`` trains: the joint ``"embedding"``, the ``"likelihood"`` (Eq. 25) or,
            from a trained model, ``"reinforce"`` (Eq. 23).
        unlikelihood: Whether to penalise the words already written (Eq. 22).
        label_smoothing: The label smoothing of the word loss.
        diversity_weight: β of Eq. 23, the weight of the diversity reward.
        learning_rate: The peak learning rate.
        warmup_steps: The number of steps in which the learning rate rises to its peak.
        schedule: How the learning rate falls after the warm-up.
        weight_decay: AdamW's weight decay, for matrices only.
        beams: The beam size for validation, tests and pipelines. See `generate`.
        block_ngrams: Above 0, no n-gram of this length is written twice. See `generate`.
        cuda_graphs: On a GPU, run the word loop as a CUDA graph, in training and in generation.
        frozen: Names of parts that do not train, such as ``"encoder"``.
        rerank: Above 0, draw this many samples and keep the one with the highest predicted CIDEr, in place of
            beam search. The reranker that predicts it is fitted to the training videos, and is saved with
            the model. It holds none of their text. The zoo's models use their `beams` until `adapt` fits one.
        average_weights: Validate and save an exponential moving average of the weights.
        likelihood_weight: The weight of the word loss during ``"reinforce"``. At 0 the loss is Eq. 23 alone.
        count_unseen_ngrams: Whether k of Eq. 24 also counts the n-grams that never occur in training.
        renormalize_history: Whether Eq. 10's weights are rescaled to sum to 1 during the first `history` words.
        relevance_width: Above 0, ``f_vis`` (Eq. 15) has a hidden layer of this size. At 0 it is linear.
        keyframe_contrast: The standard deviation given to each video's keyframe logits, so that the scores cannot
            settle on a constant. At 0 they are Eq. 5 as written.
        max_generated: Above 0, it stops writing after this many tokens and, as the authors' code does, keeps a sentence
            that this cuts short. At 0 the limit is `max_words`, and such a sentence is dropped. `adapt` resets it.
        original: Whether to compute as the authors' code does, where that differs in small ways from the
            paper. `from_original` sets it.

    Examples:
        >>> model = MemoryParagraphCaptioner({"width": 16}, ["a", "dog", "runs", "."], width=32, max_words=8)
        >>> paragraphs = model.generate(torch.rand(2, 10, 16), beams=2)  # Two videos of ten rows. It is untrained.
        >>> len(paragraphs), paragraphs[0].captions[0].start
        (2, 0.0)
    """

    embedding_pretrained: Tensor

    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "paper": {},
        "small": {
            "width": 128,
            "heads": 4,
            "encoder_layers": 1,
            "decoder_layers": 2,
            "feedforward": 256,
            "dropout": 0.1,
            "feature_dropout": 0.3,
            "start_window": 1 / 3,
            "history": 10,
            "keyframes": "all",
            "embedding_width": 64,
            "learning_rate": 3e-3,
            "warmup_steps": 200,
            "schedule": "cosine",
            "weight_decay": 0.05,
            "rerank": 64,
        },
    }
    default_epochs = 50
    gradient_norm = 2.0

    def __init__(
        self,
        features: dict[str, Any],
        vocabulary: list[str],
        *,
        max_clips: int = 150,
        max_words: int = 150,
        min_count: int = 1,
        width: int = 512,
        heads: int = 8,
        encoder_layers: int = 3,
        decoder_layers: int = 3,
        feedforward: int = 2048,
        dropout: float = 0.2,
        feature_dropout: float = 0.0,
        anchors: int = 0,
        text_only: bool = False,
        exposure: bool = True,
        decay: bool = True,
        start_window: float = 50,
        history: int = 20,
        keyframes: Literal["learned", "uniform", "all"] = "learned",
        keyframe_ratio: float = 0.5,
        reconstruction_weight: float = 0.5,
        sparsity_weight: float = 0.5,
        embedding_width: int = 512,
        objective: Literal["embedding", "likelihood", "reinforce"] = "likelihood",
        unlikelihood: bool = True,
        label_smoothing: float = 0.1,
        diversity_weight: float = 0.3,
        learning_rate: float = 4.94e-4,  # (512 × 8000)^-0.5
        warmup_steps: int = 8000,
        schedule: Literal["inverse_sqrt", "cosine", "linear", "constant"] = "inverse_sqrt",
        weight_decay: float = 0.0,
        beams: int = 1,
        block_ngrams: int = 0,
        cuda_graphs: bool = False,
        frozen: Sequence[str] = (),
        rerank: int = 0,
        average_weights: bool = False,
        likelihood_weight: float = 0.1,
        count_unseen_ngrams: bool = False,
        renormalize_history: bool = True,
        relevance_width: int = 0,
        keyframe_contrast: float = 2.0,
        max_generated: int = 0,
        original: bool = False,
    ) -> None:
        super().__init__(vocabulary)
        self.save_hyperparameters(logger=False)
        require_choice("keyframes", keyframes, ["learned", "uniform", "all"])
        require_choice("objective", objective, ["embedding", "likelihood", "reinforce"])
        require_positive(max_clips=max_clips, max_words=max_words, start_window=start_window, history=history)
        require_positive(heads=heads, rerank=rerank or None, relevance_width=relevance_width or None)
        require_positive(keyframe_contrast=keyframe_contrast or None, max_generated=max_generated or None)
        if not 0 < keyframe_ratio <= 1:
            raise SettingError(f"keyframe_ratio cannot be {keyframe_ratio}. Give a fraction above 0 and at most 1.")
        require_heads_divide(width, heads)
        words, gated = len(self.vocabulary), keyframes == "learned"
        self.standardize = Standardize(features["width"])
        self.feature_dropout = nn.Dropout(feature_dropout)
        self.project = nn.Linear(features["width"], width)
        self.anchor_input = AnchorInput(features["width"], width, anchors) if anchors else None
        if anchors:  # Fine-tuning starts from what the anchors alone give.
            nn.init.zeros_(self.project.weight)
            nn.init.zeros_(self.project.bias)
        self.encoder: nn.Module = KeyframeEncoder(
            width, heads, encoder_layers, feedforward, dropout, gated, keyframe_contrast, original
        )
        memory = None
        if exposure or decay:
            memory = VideoMemory(
                width, exposure, decay, start_window, history, renormalize_history, relevance_width, original
            )
        self.decoder = MemoryDecoder(words, width, heads, decoder_layers, feedforward, dropout, memory, original)
        reconstructs = gated and reconstruction_weight > 0
        self.embedding = JointEmbedding(features["width"], words, embedding_width) if reconstructs else None
        self.register_buffer("embedding_pretrained", torch.tensor(False))
        self.reranker = Reranker()
        self._graphed: GraphedDecoder | None = None
        self.monitor = "val/recall" if objective == "embedding" else "val/cider"
        if objective == "embedding" and not reconstructs:
            raise SettingError(
                "There is no joint embedding to train. Set keyframes='learned' and a reconstruction_weight above 0."
            )

    @classmethod
    def from_original(cls, checkpoint: PathLike, vocabulary: PathLike, heads: int = 8, **hparams: Any) -> Self:
        """Load a model that the authors' own code trained, to score, save or fine-tune like any other.

        Args:
            checkpoint: An ``epoch.N.th`` of their main model. Their keyframe variant is refused.
            vocabulary: The ``int2word.json`` of its data set.
            heads: The number of attention heads, which the file does not record. The released models have 8.
            **hparams: Other constructor arguments, such as ``beams``.

        Returns:
            The model, on the CPU and in eval mode.
        """
        cls.check_hparams(hparams)
        found, weights = read_original(Path(checkpoint).expanduser(), Path(vocabulary).expanduser())
        model = cls._build(found | hparams | {"heads": heads})
        try:
            model.load_state_dict(weights)
        except RuntimeError as error:
            cause = str(error).splitlines()[1].strip()[:160]
            raise ModelError(f"{checkpoint}: it does not fit the model ({cause}). Check the keywords.") from None
        return model.eval()

    @overload
    def generate(self, videos: list[Any], **options: Any) -> list[Paragraph]: ...
    @overload
    def generate(self, videos: VideoLike, **options: Any) -> Paragraph: ...
    def generate(
        self,
        videos: Any,
        *,
        beams: int | None = None,
        temperature: float | None = None,
        block_ngrams: int | None = None,
        rerank: int | None = None,
        seed: int | None = None,
        batch_size: int = 32,
        **unknown: Any,
    ) -> Paragraph | list[Paragraph]:
        """Describe one video, or several. An option left at None takes the model's own setting.

        Args:
            videos: A video file, a feature file or a ``(rows, width)`` array; a list of those; or a
                ``(batch, rows, width)`` array or tensor, in which each video's trailing rows of zeros are padding.
            beams: Above 1, use beam search with this many beams.
            temperature: Above 0, sample at this temperature. With `rerank` it is that of the samples, 0.4 by default.
            block_ngrams: Above 0, never write an n-gram of this length twice.
            rerank: Above 0, draw this many samples, and return whichever of them or of the greedy paragraph has
                the highest predicted CIDEr. Giving `beams` or `temperature` without it turns reranking off.
            seed: Makes sampling repeatable. Reranking is always repeatable.
            batch_size: How many videos to decode at once.
            **unknown: Any other keyword raises a `SettingError` that lists the real ones.

        Returns:
            A `Paragraph` with timed sentences, or a list of them for a list or a batch.
        """
        require_positive(batch_size=batch_size)
        search = self.search(
            beams=beams, temperature=temperature, block_ngrams=block_ngrams, rerank=rerank, seed=seed, **unknown
        )
        if isinstance(videos, Tensor | np.ndarray) and videos.ndim == 3:
            videos = unbatched(videos)
        if not is_many(videos):
            return self._describe([self.open(videos)], search)[0]
        paragraphs = []
        for start in range(0, len(videos), batch_size):
            paragraphs += self._describe([self.open(video) for video in videos[start : start + batch_size]], search)
        return paragraphs

    def search(self, **options: Any) -> Search:
        """Combine the `options` of `generate` with the model's own settings, and return the resulting `Search`."""
        given = {name: value for name, value in options.items() if value is not None}
        awaits_reranker = not self.reranker.fitted and (self.hparams.text_only or self.hparams.beams > 1)
        if not (given.keys() & {"beams", "temperature", "rerank"} or awaits_reranker):
            given["rerank"] = self.hparams.rerank
        if given.get("rerank"):
            given.setdefault("beams", 1)
        return super().search(**options | given)

    def encode(self, features: Tensor, mask: Tensor, select: bool = False) -> Clips:
        """Run the keyframe-aware encoder.

        Args:
            features: ``(batch, clips, width)`` input features.
            mask: ``(batch, clips)``, true at real clips.
            select: Whether to keep only the keyframes, as inference does. Training weights all clips softly.

        Returns:
            The encoded clips, with their mask, positions and keyframe scores.
        """
        return self._select(self._encode(features, mask), keyframes=select)

    def forward(self, clips: Clips, targets: Tensor) -> Tensor:
        """Run the decoder with teacher forcing.

        Args:
            clips: The output of `encode`.
            targets: ``(batch, words)`` token ids.

        Returns:
            The ``(batch, words, vocabulary)`` logits for each target.
        """
        graphed = self._graphs() if torch.is_grad_enabled() and self.decoder.memory else None
        read = graphed.hidden if graphed else self.decoder
        return self.decoder.logits(read(shifted(targets), clips.vectors, clips.mask))

    # Training.

    @torch.compiler.disable  # A batch holds text, so the compiler would trace each one anew. `forward` is compiled.
    def training_step(self, batch: Batch, batch_idx: int = 0) -> Tensor:
        """Log the terms of the objective's loss on `batch`, number `batch_idx` of the epoch, and return their sum."""
        if self.hparams.objective == "embedding":
            self.embedding_pretrained.fill_(True)
            return self.log_losses(batch, self._triplet_loss(batch.examples, *self._inputs(batch)))
        if self.hparams.objective == "reinforce":
            step, policy = self._self_critical_pass(batch)
            terms = {"policy": POLICY_WEIGHT * policy} | self.loss_terms(step)
        else:
            terms = self.loss_terms(self._forward_pass(batch))
        return self.log_losses(batch, torch.stack(list(terms.values())).sum(), **terms)

    def loss_terms(self, step: ForwardPass) -> dict[str, Tensor]:
        """Compute the weighted terms of Eq. 25. Override this to add a term, with no second pass of the network.

        Args:
            step: The batch, its encoded clips and the decoder's logits.

        Returns:
            Scalars by name. The loss is their sum, with the policy's loss under ``"reinforce"``, and each is
            logged as ``train/NAME``.
        """
        hparams, scores = self.hparams, step.clips.scores
        terms = {"words": token_loss(step.logits, step.targets, hparams.label_smoothing, hparams.unlikelihood)}
        if hparams.objective == "reinforce":
            return {"words": hparams.likelihood_weight * terms["words"]}
        if hparams.keyframes == "learned":
            terms["sparsity"] = hparams.sparsity_weight * sparsity_loss(scores, step.mask, hparams.keyframe_ratio)
        if self.embedding is not None:
            whole, embed = self.standardize(step.features), self.embedding.video.fixed
            distance = reconstruction_loss(embed(whole * scores[..., None], step.mask), embed(whole, step.mask))
            terms["reconstruction"] = hparams.reconstruction_weight * distance
            if self.embedding.words.weight.requires_grad:
                terms["triplet"] = self._triplet_loss(step.examples, step.features, step.mask, step.targets)
        return terms

    def validation_loss(self, batch: Batch) -> Tensor:
        """Return the cross-entropy a token on `batch`, or the triplet loss under the ``"embedding"`` objective."""
        if self.hparams.objective == "embedding":
            return self._triplet_loss(batch.examples, *self._inputs(batch))
        step = self._forward_pass(batch)
        return token_loss(step.logits, step.targets)

    @torch.compiler.disable
    def predict_step(self, batch: Batch, batch_idx: int = 0) -> list[Any]:
        """Return a `Paragraph` for each video of `batch`, or its two embeddings under the ``"embedding"`` objective."""
        if self.hparams.objective == "embedding":
            return torch.stack(self._embed(*self._inputs(batch)), 1).tolist()
        return self._describe(batch.videos, self.search())

    def scores(self, results: dict[str, Any], final: bool) -> dict[str, float]:
        """Score `results` as `VidparaModule.scores` does, or by retrieval under the ``"embedding"`` objective."""
        if self.hparams.objective == "embedding":
            return retrieval_scores(*torch.tensor([result["output"] for result in results.values()]).unbind(1))
        return super().scores(results, final)

    def configure_optimizers(self) -> Any:
        """Return AdamW with the transformer's usual betas, and the learning-rate schedule."""
        hparams = self.hparams
        schedule = warmup_then(hparams.schedule, hparams.warmup_steps, self.total_steps)
        groups = self.decaying_matrices(hparams.weight_decay)
        return self.adam(
            hparams.learning_rate, schedule, groups, betas=(0.9, 0.98), eps=1e-9, decoupled_weight_decay=True
        )

    def configure_callbacks(self) -> list[L.Callback]:
        """Return the weight-averaging callback, if `average_weights` is on."""
        return [AveragedWeights(0.9999)] if self.hparams.average_weights else []

    def idle_parts(self) -> list[nn.Module]:
        """List the parts that the objective does not train."""
        unused: list[nn.Module] = [self.project] if self.hparams.text_only else []
        if self.hparams.objective == "embedding":
            return [part for part in self.children() if part is not self.embedding]
        if self.embedding is not None and (self.embedding_pretrained or self.hparams.objective == "reinforce"):
            unused.append(self.embedding)
        return unused

    # Fitting the model to a data set.

    @classmethod
    def texts_of(cls, data: ParagraphDataModule) -> list[list[str]]:
        """List the reference paragraphs of each training video of `data`."""
        return [list(example.references) for example in data.examples("train")]

    @classmethod
    def clip_counts(cls, data: ParagraphDataModule, hparams: dict[str, Any]) -> list[int]:
        """Count the feature rows of each training video of `data`. No `hparams` affect that."""
        return list(data.feature_stats.rows.values())

    @classmethod
    def settings_from(cls, data: ParagraphDataModule, hparams: dict[str, Any]) -> dict[str, Any]:
        """Return the vocabulary, limits and text-only arguments for `data`, given the other `hparams`."""
        found = super().settings_from(data, hparams) | {"text_only": isinstance(data, TextOnlyDataModule)}
        if isinstance(data, TextOnlyDataModule):
            found["anchors"] = hparams["anchors"] or min(MAX_ANCHORS, len(data.sentence_vectors))
        return found

    def calibrate(self, data: ParagraphDataModule) -> None:
        """Fit what needs no gradient to the training split of `data`: feature statistics, anchors and the reranker."""
        super().calibrate(data)
        if self.anchor_input and isinstance(data, TextOnlyDataModule):
            self.anchor_input.calibrate(torch.from_numpy(data.sentence_vectors))
        if self.hparams.rerank and not self.hparams.text_only:
            examples = data.examples("train")
            features = (data.video(example).features.rows for example in track(examples, "Fitting the reranker"))
            references = [
                [self.vocabulary.content(self.vocabulary.encode(text)) for text in e.references] for e in examples
            ]
            self.reranker.fit(features, references)
            self.reranker.to(self.device)

    def fine_tuning_settings(self, same_features: bool) -> dict[str, Any]:
        """Return the settings that `adapt` changes. The anchors are kept only with the `same_features`."""
        anchors = self.hparams.anchors if same_features else 0
        return {
            "objective": "likelihood",
            "schedule": "cosine",
            "warmup_steps": 200,
            "max_generated": 0,
            "anchors": anchors,
        }

    def stale_parts(self, same_features: bool) -> tuple[str, ...]:
        """Name the parts that `adapt` starts afresh. Without the `same_features`, that is all that reads them."""
        if not same_features:
            return "reranker", "standardize", "project", "anchor_input", "embedding.video", "embedding_pretrained"
        # A text-only model's statistics are those of sentences, not of frames.
        return ("reranker", "standardize") if self.hparams.text_only else ("reranker",)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_graphed": None}

    # The passes of a training step.

    def _forward_pass(self, batch: Batch) -> ForwardPass:
        features, mask, targets = self._inputs(batch)
        clips = self.encode(features, mask)
        return ForwardPass(batch.examples, features, mask, targets, clips, self(clips, targets))

    def _self_critical_pass(self, batch: Batch) -> tuple[ForwardPass, Tensor]:
        """Return the pass over the references, and the loss of Eq. 23 on one sampled paragraph for each video."""
        (features, mask, targets), size = self._inputs(batch), len(batch.examples)
        with without_dropout(self):  # The policy that is updated must be the one that was sampled.
            clips = self.encode(features, mask)
            # Each pair of passes runs as one batch: a step's cost is mostly that of reading the weights.
            twice = clips.take(torch.arange(size, device=self.device).repeat(2))
            with torch.no_grad():
                temperatures = torch.tensor([1.0, 0.0], device=self.device).repeat_interleave(size)
                drawn, greedy = self._decode(twice, temperatures).tokens.split(size)
            both = token_tensor(unpadded(drawn) + unpadded(targets), self.device)
            (samples, targets), (sample_logits, logits) = both.split(size), self(twice, both).split(size)
        references = [list(map(self.vocabulary.encode, example.references)) for example in batch.examples]
        policy = self_critical_loss(
            sample_logits, samples, greedy, references, self.rewards(), self.hparams.diversity_weight
        )
        return ForwardPass(batch.examples, features, mask, targets, clips, logits), policy

    def _encode(self, features: Tensor, mask: Tensor) -> Clips:
        rows = 0 if self.hparams.text_only else self.project(self.feature_dropout(self.standardize(features)))
        encoded = self.encoder(rows + self.anchor_input(features) if self.anchor_input else rows, mask)
        if isinstance(encoded, Clips):
            return encoded
        if self.hparams.keyframes == "learned":
            raise SettingError("This encoder scores no keyframes. Return Clips from it, or set keyframes='all'.")
        return Clips.of(encoded, mask)

    def _select(self, clips: Clips, keyframes: bool) -> Clips:
        if self.hparams.keyframes == "uniform":
            return clips.evenly(self.hparams.keyframe_ratio)
        learned = keyframes and self.hparams.keyframes == "learned"
        return clips.keyframes(self.hparams.keyframe_ratio) if learned else clips

    def _embed(self, features: Tensor, mask: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        assert self.embedding is not None
        return self.embedding(self.feature_dropout(self.standardize(features)), mask, targets, targets != PAD)

    def _triplet_loss(self, examples: Sequence[Example], features: Tensor, mask: Tensor, targets: Tensor) -> Tensor:
        same_video = torch.tensor([[a.id == b.id for a in examples] for b in examples], device=self.device)
        return triplet_loss(*self._embed(features, mask, targets), same_video)

    def _inputs(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """Return the features, their mask, and the token ids of each example's first paragraph."""
        features, mask, _ = self._within_limit(batch.features.to(self.standardize.mean.dtype), batch.videos)
        encoded = [self.vocabulary.encode(example.references[0], self.hparams.max_words) for example in batch.examples]
        return features, mask, token_tensor(encoded, self.device)

    def _within_limit(self, features: Tensor, videos: Sequence[Video]) -> tuple[Tensor, Tensor, Tensor]:
        """Sample long videos evenly. Return the features, their mask, and the indices of the rows kept."""
        kept = [torch.from_numpy(spread(len(video.features.rows), self.hparams.max_clips)) for video in videos]
        rows, mask = (tensor.to(self.device) for tensor in pad_rows(kept))
        if features.shape[1] > self.hparams.max_clips:
            features = features.take_along_dim(rows[..., None], 1)
        return features, mask, rows

    # Decoding.

    @inference
    def _describe(self, videos: Sequence[Video], search: Search) -> list[Paragraph]:
        features, mask, rows = self._within_limit(self.stack(videos), videos)
        encoded = self._encode(features, mask)
        clips = self._select(encoded, keyframes=True)
        tokens, attention = self._rerank(clips, videos, search) if search.rerank else self._search(clips, search)
        attention, rows, positions, scores = (x.cpu() for x in (attention, rows, clips.positions, encoded.scores))
        lengths, counts = mask.sum(1).tolist(), clips.mask.sum(1).tolist()
        paragraphs = []
        for index, (video, ids) in enumerate(zip(videos, unpadded(tokens), strict=True)):
            if self.hparams.max_generated and END not in ids:
                ids.append(END)
            length, count = lengths[index], counts[index]
            seen = Seen(
                video.features.times[rows[index, :length].numpy()],
                positions[index, :count].numpy(),
                scores[index, :length].float().numpy() if self.hparams.keyframes == "learned" else None,
            )
            weights = attention[index, :, :count].float().numpy()
            paragraphs.append(timed_paragraph(ids, weights, seen, self.vocabulary, video))
        return paragraphs

    @property
    def _steps(self) -> int:
        return self.hparams.max_generated or self.hparams.max_words + 1  # One more for END.

    def _search(self, clips: Clips, search: Search) -> Decoded:
        if search.beams == 1 and search.seed is None:
            return self._decode(clips, search.temperatures(clips.mask), search.block_ngrams)
        everything = torch.arange(len(clips.mask), device=self.device)
        return search(lambda rows: self._start(clips.take(rows)), everything, self._steps)

    def _rerank(self, clips: Clips, videos: Sequence[Video], search: Search) -> Decoded:
        if not self.reranker.fitted:
            raise ModelError("This model has no reranker. Fit one with adapt(data, rerank=64), or set rerank=0.")
        everything, steps = torch.arange(len(videos), device=self.device), self._steps
        drawn = draw_samples(lambda rows: self._start(clips.take(rows)), everything, steps, search)
        chosen = []
        for video, (tokens, attention) in zip(videos, drawn, strict=True):
            texts = [self.vocabulary.content(self.vocabulary.finished(ids)) for ids in unpadded(tokens)]
            best = self.reranker.choose(video.features.rows, texts)
            chosen.append((tokens[best], attention[best].clone()))
        return Decoded(*(pad_rows(column)[0] for column in zip(*chosen, strict=True)))

    def _decode(self, clips: Clips, temperatures: Tensor | None, block_ngrams: int = 0) -> Decoded:
        steps = self._steps
        if graphed := self._graphs():
            return graphed.decode(clips.vectors, clips.mask, steps, temperatures, block_ngrams)
        return decode(self._start(clips), clips.mask, steps, temperatures, block_ngrams)

    def _start(self, clips: Clips) -> DecoderRun:
        return DecoderRun(self.decoder, clips.vectors, clips.mask, self._steps)

    def _graphs(self) -> GraphedDecoder | None:
        if not (self.hparams.cuda_graphs and self.device.type in GRAPH_DEVICES):
            return None
        self._graphed = self._graphed or GraphedDecoder(self.decoder)
        return self._graphed
