"""VPCSum's summarizer (Liu and Wan 2021): it selects the captions that belong in the paragraph."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import fields, replace
from typing import Any, ClassVar, Literal, NamedTuple, overload

import numpy as np
import regex
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from vidpara.backbones import loading
from vidpara.data import Batch, Example, ParagraphDataModule
from vidpara.errors import (
    DataError,
    SettingError,
    known_options,
    require_choice,
    require_heads_divide,
    require_known,
    require_positive,
    warn,
)
from vidpara.models.base import VidparaModule, inference
from vidpara.models.optimization import warmup_then
from vidpara.models.vpcsum.summarizer import features
from vidpara.models.vpcsum.summarizer.labels import hard_labels, precision_labels, soft_labels
from vidpara.models.vpcsum.summarizer.network import (
    POSITION_SLACK,
    CaptionEncoder,
    SentenceScorer,
    batches_by_length,
    describe_encoder,
)
from vidpara.records import Caption, Paragraph
from vidpara.runtime import PRECISIONS, Runtime, pad_rows
from vidpara.selection.selection import Selection, time_order
from vidpara.storage import hub
from vidpara.text.fragments import MAX_CAPTIONS, Captions, Document, as_captions, as_sentences, is_batch
from vidpara.text.tokens import split_sentences, words

WINDOW_CAPTIONS = 128  # How many captions attend to each other when each is read alone.
QUERY_WEIGHT = 0.6  # The share of a score that comes from the query, if there is one.
MIN_RELEVANCE = 0.5  # With no limit, an answer has only sentences that are nearer the best match than the worst.
MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
# How many captions one pass takes, with padding. Those that are read alone are batched again for the encoder.
CAPTIONS_AT_ONCE = {"alone": 8192, "together": 128}
UNREADABLE_SHARE = 0.3  # A caption is unreadable if more of its letters than this are in scripts the encoder lacks.


class _Window(NamedTuple):
    """Some of one list's captions, in time order, with their positions in that list."""

    owner: int
    positions: list[int]
    captions: list[Caption]


class CaptionSummarizer(VidparaModule):
    """Scores candidate captions, or the sentences of a transcript, and selects a paragraph.

    The defaults are the paper's. The preset ``"small"`` is for captions, and ``"transcripts"`` for speech and prose.

    Args:
        encoder: A transformers text encoder: its id on the Hugging Face hub, or its folder.
        encoder_mode: A ``"frozen"`` encoder is loaded by name. A ``"fine_tuned"`` one starts from the published
            weights and an ``"untrained"`` one from random weights, and both are saved with the model.
        reads: Whether the encoder reads the captions ``"together"``, as one document, or each ``"alone"``.
        max_tokens: The longest document. Longer input is scored in overlapping windows.
        width: The width of the inter-sentence layers. By default it is the encoder's.
        heads: Their number of attention heads.
        layers: Their number.
        feedforward: The width of their feed-forward blocks.
        dropout: Their dropout rate.
        times: Also give those layers each caption's position in time.
        agreement: Also give them each caption's length and its similarity to the others.
        salience: Also give them measures of how much each sentence says, and of how central it is.
        embeddings: Give them the encoder's vectors. Without those the model cannot learn a subject's words, and so
            does better on subjects that it was not trained on.
        lead_bias: Add this, divided by √position, to the logits of prose: untimed text that seldom says "I", "you"
            or "we", and has few questions or very short sentences. Other text gets an eighth of it.
        time_dropout: The share of training videos shown without times, so that the model also works without them.
            Set it to 1 if the training captions have no times, and the model will ignore any that it is given.
        labels: ``"soft"`` labels (the paper's Eq. 2), the usual greedy ``"hard"`` ones, or each sentence's
            ``"precision"`` against the whole reference, which suits summaries that reword.
        sentences: The most hard labels a video, and the length of the paragraphs that validation scores and that
            answer a query. `for_data` sets it to the median of the training references.
        selection: The arguments of the `Selection` that `summarize` uses by default.
        keep_distinct: Never treat different events as repeats. This is the default for that key of `selection`.
        cover_timeline: With a limit, prefer a paragraph that describes every part of the video. This too is
            a default for `selection`.
        skip_unreadable: Do not score captions in a script that the encoder does not know. They get the mean
            score of the other captions.
        learning_rate: The peak learning rate, reached after at most one epoch of warm-up.
        schedule: How the learning rate falls after the warm-up.
        encoder_width: The encoder's hidden size. `for_data` sets it.
        encoder_config: The configuration of an encoder that is not frozen. `for_data` sets it.
        vocabulary: The tokenizer of an encoder that is not frozen. `for_data` sets it.

    Attributes:
        selection: The `Selection` that `summarize` uses by default.

    Examples:
        >>> summarizer = CaptionSummarizer.from_pretrained("summarizer-activitynet")  # doctest: +SKIP
        >>> captions = ["A man walks in.", "A man enters.", "He sits down."]
        >>> summarizer.summarize(captions, max_sentences=2).text  # doctest: +SKIP
        'A man walks in. He sits down.'
    """

    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "paper": {},
        "small": {
            "encoder": "sentence-transformers/all-MiniLM-L6-v2",
            "encoder_mode": "frozen",
            "reads": "alone",
            "width": 128,
            "heads": 4,
            "feedforward": 256,
            "times": True,
            "agreement": True,
            "selection": {"blocking": "content", "trust_times": True, "sentence_words": 11},
            "keep_distinct": True,
            "cover_timeline": True,
            "skip_unreadable": True,
            "learning_rate": 1e-3,
            "schedule": "cosine",
        },
        "transcripts": {
            "encoder": "sentence-transformers/all-MiniLM-L6-v2",
            "encoder_mode": "frozen",
            "reads": "alone",
            "width": 32,
            "layers": 0,
            "salience": True,
            "labels": "precision",
            "selection": {
                "blocking": "content",
                "trust_times": True,
                "diversity": 0.1,
                "small_talk": 0.45,
                "auto_limit": True,
            },
            "keep_distinct": True,
            "learning_rate": 3e-3,
            "schedule": "cosine",
        },
    }
    default_epochs = 10
    one_example_a_video = needs_candidates = True
    needs_features = False

    def __init__(
        self,
        *,
        encoder: str = "google-bert/bert-base-uncased",
        encoder_mode: Literal["fine_tuned", "frozen", "untrained"] = "fine_tuned",
        reads: Literal["together", "alone"] = "together",
        max_tokens: int = 1700,
        width: int | None = None,
        heads: int = 8,
        layers: int = 2,
        feedforward: int = 2048,
        dropout: float = 0.1,
        times: bool = False,
        agreement: bool = False,
        salience: bool = False,
        embeddings: bool = True,
        lead_bias: float = 0.0,
        time_dropout: float = 0.25,
        labels: Literal["soft", "hard", "precision"] = "soft",
        sentences: int = 3,
        selection: dict[str, Any] | None = None,
        keep_distinct: bool = False,
        cover_timeline: bool = False,
        skip_unreadable: bool = False,
        learning_rate: float = 1.9e-5,  # 6e-4 / √1001: the paper's base rate, after ActivityNet's one epoch.
        schedule: Literal["inverse_sqrt", "cosine", "linear", "constant"] = "inverse_sqrt",
        encoder_width: int | None = None,
        encoder_config: dict[str, Any] | None = None,
        vocabulary: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        self.save_hyperparameters(logger=False)
        require_choice("encoder_mode", encoder_mode, ["fine_tuned", "frozen", "untrained"])
        require_choice("reads", reads, ["together", "alone"])
        require_choice("labels", labels, ["soft", "hard", "precision"])
        require_positive(max_tokens=max_tokens, sentences=sentences)
        if encoder_width is None or (encoder_mode == "frozen") != (encoder_config is None):
            raise SettingError(
                "The encoder's description is missing. Build this module with for_data or from_pretrained."
            )
        if salience and (reads, encoder_mode) != ("alone", "frozen"):
            raise SettingError("salience needs sentence embeddings. Set reads='alone' and encoder_mode='frozen'.")
        if not embeddings and not (encoder_mode == "frozen" and width and (times or agreement or salience)):
            raise SettingError("embeddings=False needs a frozen encoder, a width, and times, agreement or salience.")
        if layers:
            require_heads_divide(width or encoder_width, heads)
        defaults: dict[str, Any] = {"keep_distinct": keep_distinct, "cover_timeline": cover_timeline}
        self.selection = Selection(**defaults | (selection or {"blocking": "trigram", "max_sentences": sentences}))
        self.encoder = CaptionEncoder(encoder, encoder_config, vocabulary)
        extras = times * features.TIME_FEATURES + agreement * features.AGREEMENT_FEATURES
        extras += salience * features.SALIENCE_FEATURES
        self.scorer = SentenceScorer(embeddings * encoder_width, width, extras, heads, layers, feedforward, dropout)
        self._labels: dict[str, list[float]] = {}

    @classmethod
    def settings_from(cls, data: ParagraphDataModule, hparams: dict[str, Any]) -> dict[str, Any]:
        """Describe the encoder that `hparams` name, and count the sentences in the references of `data`."""
        name = hub.portable_name(str(hparams["encoder"]))
        config = loading.load("AutoConfig", name)
        counts = [len(split_sentences(text)) for example in data.examples("train") for text in example.references]
        found = {"encoder": name, "encoder_width": config.hidden_size, "sentences": statistics.median_low(counts)}
        return found if hparams["encoder_mode"] == "frozen" else found | describe_encoder(name, hparams["max_tokens"])

    def calibrate(self, data: ParagraphDataModule) -> None:
        """Load the published weights of an encoder that will be fine-tuned. `data` is not used."""
        self.hparams["encoder"] = self.encoder.name = hub.portable_name(str(self.hparams.encoder))
        if self.hparams.encoder_mode == "fine_tuned":
            self.encoder.load_pretrained()

    def check_data(self, data: ParagraphDataModule) -> None:
        """Raise a `DataError` if the candidates in `data` have no text that the encoder can read."""
        super().check_data(data)
        texts = [text for example in data.examples("train") for c in example.candidates if (text := c.sentence)]
        if not texts:
            raise DataError("The candidates have no text. Give captions, not bare proposals.")
        if self.hparams.skip_unreadable and 2 * sum(map(self._is_unreadable, texts)) > len(texts):
            raise DataError(
                f"{self.encoder.name} cannot read the script of most of the candidates. Choose another encoder, "
                f"such as {MULTILINGUAL_ENCODER}."
            )
        self._labels = {}

    def place(self, runtime: Runtime) -> None:
        """Move to the device of `runtime`, in eval mode, and run a frozen encoder in its precision."""
        self.encoder.precision = next(name for name, dtype in PRECISIONS.items() if dtype == runtime.dtype)
        self.to(runtime.device).eval()

    @known_options
    def score(self, captions: Captions) -> list[float]:
        """Score how much each caption belongs in the paragraph.

        Args:
            captions: One video's strings, `Caption` objects, or dicts with ``text``, ``start`` and ``end``.

        Returns:
            A score from 0 to 1 for each caption. An empty caption scores 0.
        """
        return self._score([as_captions(captions)])[0]

    @known_options
    def embed(self, captions: Captions) -> NDArray[np.float32] | None:
        """Compute the sentence embeddings by which `selection` recognizes paraphrases.

        Args:
            captions: As for `score`.

        Returns:
            ``(captions, width)`` unit vectors, with a zero vector for a caption that has letters which the encoder
            cannot read. None if there are no captions, or if the encoder is not a frozen one that reads each
            caption alone: fine-tuned vectors no longer measure similarity of meaning.
        """
        texts = [caption.sentence for caption in as_captions(captions)]
        if not texts or not self._embeds:
            return None
        vectors = np.zeros((len(texts), self.hparams.encoder_width), np.float32)
        if readable := [i for i, text in enumerate(texts) if not self.encoder.unreadable_share(text)]:
            found = self.encoder.alone([texts[i] for i in readable], self._budget, self.device)
            vectors[readable] = F.normalize(found).cpu().numpy()
        return vectors

    @overload
    def summarize(
        self, captions: Document, max_sentences: int | None = None, *, query: str | None = None, **selection: Any
    ) -> Paragraph: ...
    @overload
    def summarize(
        self, captions: list[list[Any]], max_sentences: int | None = None, *, query: str | None = None, **selection: Any
    ) -> list[Paragraph]: ...
    def summarize(
        self, captions: Any, max_sentences: int | None = None, *, query: str | None = None, **selection: Any
    ) -> Paragraph | list[Paragraph]:
        """Select a paragraph from one document, or one from each list in a list of lists.

        Args:
            captions: A list of strings, `Caption` objects, or dicts with ``text``, ``start`` and ``end``. Or a string,
                which is split into sentences. Or the whole result of a speech recognizer, whose ``segments`` or
                ``chunks`` are joined into sentences.
            max_sentences: The largest number of sentences. With no limit, only repeats are left out, unless the
                selection has ``auto_limit``, as that of ``summarizer-transcripts`` has.
            query: A question or a topic, which the chosen sentences should be about. With no limit, it is answered
                in up to the model's usual number of ``sentences``.
            **selection: Other settings of `Selection`, such as ``max_words=50``, or ``blocking="trigram"`` for
                the paper's rule.

        Returns:
            The paragraph, or a list of them. Its ``captions`` keep their text exactly, and its ``candidates`` are
            all the captions with their scores.
        """
        known = [*(field.name for field in fields(Selection)), "query"]
        require_known("CaptionSummarizer.summarize", selection, known)
        captions = list(captions) if isinstance(captions, Iterator) else captions
        if not is_batch(captions):
            return self.summarize([as_sentences(captions)], max_sentences, query=query, **selection)[0]
        if max_sentences is not None:
            selection["max_sentences"] = max_sentences
        limited = selection.get("max_sentences") or selection.get("max_words")
        if query is not None:  # An answer is in one place, and as long as it needs to be.
            limit = {} if limited else {"max_sentences": self.hparams.sentences}
            selection = {"cover_timeline": False, "sentence_words": None} | limit | selection
        choose, topic = replace(self.selection, **selection), None if query is None else self._embed_query(query)

        documents, paragraphs = list(map(as_captions, captions)), []
        for document, text_scores in zip(documents, self._score(documents), strict=True):
            vectors, eligible = self.embed(document), list(range(len(document)))
            candidates = [
                replace(caption, index=index, score=score, text_score=score)
                for index, (caption, score) in enumerate(zip(document, text_scores, strict=True))
            ]
            if topic is not None and vectors is not None:
                order = time_order(document)
                relevance = features.relevance(vectors[order], topic)[np.argsort(order)]
                for candidate, score, rating in zip(candidates, text_scores, relevance.tolist(), strict=True):
                    candidate.score = score + QUERY_WEIGHT * (rating - score)
                if not limited:
                    close = np.flatnonzero(relevance >= MIN_RELEVANCE * relevance.max()).tolist()
                    eligible = [i for i in close if i == relevance.argmax() or not choose.is_small_talk(candidates[i])]
            chosen = choose([candidates[i] for i in eligible], None if vectors is None else vectors[eligible])
            paragraphs.append(Paragraph(chosen, candidates))
        return paragraphs

    def training_step(self, batch: Batch, batch_idx: int = 0) -> Tensor:
        """Return the loss of the paper's Eq. 3 on `batch`, whose position in the epoch is `batch_idx`."""
        return self.log_losses(batch, self.validation_loss(batch))

    def validation_loss(self, batch: Batch) -> Tensor:
        """Return the mean binary cross-entropy between the scores and the labels of the captions in `batch`."""
        windows = self._windows([example.candidates for example in batch.examples])
        labels = [[self._labels_of(batch.examples[w.owner])[i] for i in w.positions] for w in windows]
        # A batch with no captions still needs a loss with a gradient: under DDP the other ranks wait for it.
        logits, mask = self([window.captions for window in windows] or [[Caption("-")]])
        targets = pad_rows([torch.tensor(row) for row in labels or [[0.0]]])[0].to(logits)
        losses = F.binary_cross_entropy_with_logits(logits, targets, reduction="none")
        return bool(windows) * (losses * mask).sum() / mask.sum()

    def predict_step(self, batch: Batch, batch_idx: int = 0) -> list[Paragraph]:
        """Select a paragraph for each video in `batch`, whose position in the split is `batch_idx`."""
        videos = [list(example.candidates) for example in batch.examples]
        paragraphs = self.summarize(videos, self.selection.max_sentences or self.hparams.sentences)
        return [replace(paragraph, video_id=e.id) for paragraph, e in zip(paragraphs, batch.examples, strict=True)]

    def configure_optimizers(self) -> Any:
        """Return Adam, with a warm-up and then `schedule`."""
        schedule = warmup_then(self.hparams.schedule, self.steps_per_epoch, self.total_steps)
        return self.adam(self.hparams.learning_rate, schedule, eps=1e-9)

    def forward(self, documents: Sequence[Sequence[Caption]]) -> tuple[Tensor, Tensor]:
        """Compute the logits of the paper's Eq. 1.

        Args:
            documents: Lists of captions in time order. Each is read whole, where `score` cuts a long one into windows.

        Returns:
            ``(documents, captions)`` logits, and a mask that is true at real captions.
        """
        texts = [[caption.sentence for caption in captions] for captions in documents]
        if self.hparams.reads == "together":
            vectors = self.encoder.together([self.encoder.tokenize(some, self._budget) for some in texts], self.device)
            padded, mask = pad_rows(vectors)
        else:
            flat = self.encoder.alone([text for some in texts for text in some], self._budget, self.device)
            vectors = list(flat.split(list(map(len, texts))))
            padded, mask = pad_rows(vectors)
            padded = F.layer_norm(padded, padded.shape[2:])
        extras = pad_rows(list(map(self._caption_features, documents, vectors)))[0]
        logits = self.scorer(padded.to(self.scorer.out.weight), extras.to(self.scorer.out.weight), mask)
        if self.hparams.lead_bias:
            priors = pad_rows([torch.from_numpy(features.lead_prior(captions)) for captions in documents])[0]
            logits = logits + self.hparams.lead_bias * priors.to(logits)
        return logits, mask

    @property
    def _embeds(self) -> bool:
        """Whether the encoder gives general sentence embeddings, which one that was trained to score does not."""
        return (self.hparams.reads, self.hparams.encoder_mode) == ("alone", "frozen")

    @property
    def _compares_pairs(self) -> bool:
        """Whether scoring costs the square of a list's length, so that a long one must be cut into windows."""
        return bool(self.hparams.layers or self.hparams.times or self.hparams.agreement)

    @property
    def _for_other_scripts(self) -> str:
        if self.hparams.embeddings:
            return "Use the model summarizer-multilingual."
        return f"Load this model with encoder={MULTILINGUAL_ENCODER!r}."  # It has learned no encoder's vectors.

    def _embed_query(self, query: str) -> NDArray[np.float32]:
        if not isinstance(query, str) or not words(query):
            raise SettingError(f"query cannot be {query!r}. Give a question or a topic, in words.")
        if not self._embeds:
            raise SettingError("This summarizer has no sentence embeddings for a query. Use summarizer-transcripts.")
        if self._is_unreadable(query):
            raise DataError(f"{self.encoder.name} cannot read the query's script. {self._for_other_scripts}")
        return F.normalize(self.encoder.alone([query], self._budget, self.device))[0].cpu().numpy()

    @property
    def _budget(self) -> int:
        positions = getattr(self.encoder.config, "max_position_embeddings", self.hparams.max_tokens + POSITION_SLACK)
        return min(self.hparams.max_tokens, positions - POSITION_SLACK)

    def _is_unreadable(self, text: str) -> bool:
        return self.encoder.unreadable_share(text) > UNREADABLE_SHARE

    def _windows(self, lists: Sequence[Sequence[Caption]]) -> list[_Window]:
        windows = []
        for owner, captions in enumerate(lists):
            order = [i for i in time_order(captions) if captions[i].sentence]
            if self.hparams.skip_unreadable:
                order = [i for i in order if not self._is_unreadable(captions[i].text)]
            if self.hparams.reads == "together":
                sizes = list(map(len, self.encoder.tokenize([captions[i].sentence for i in order], self._budget)))
                runs = overlapping_windows(sizes, self._budget)
            else:
                runs = overlapping_windows([1] * len(order), WINDOW_CAPTIONS if self._compares_pairs else MAX_CAPTIONS)
            windows += [_Window(owner, [order[i] for i in run], [captions[order[i]] for i in run]) for run in runs]
        return windows

    def _caption_features(self, captions: Sequence[Caption], vectors: Tensor) -> Tensor:
        columns = [np.zeros((len(captions), 0), np.float32)]
        if self.hparams.times:
            dropout = self.hparams.time_dropout
            hidden = torch.rand(()) < dropout if self.training else dropout >= 1  # At 1, it has never seen times.
            columns.append(features.time_features(captions, not hidden))
        if self.hparams.agreement:
            columns.append(features.agreement_features(captions))
        if self.hparams.salience:
            texts = [caption.sentence for caption in captions]
            columns.append(features.salience_features(texts, self.encoder.token_ranks(texts), vectors.cpu().numpy()))
        return torch.from_numpy(np.hstack(columns))

    def _labels_of(self, example: Example) -> list[float]:
        if example.id not in self._labels:
            captions = [words(caption.text) for caption in example.candidates]
            if self.hparams.labels == "hard":
                labels = hard_labels(captions, words(example.references[0]), self.hparams.sentences)
            elif self.hparams.labels == "precision":
                labels = precision_labels(captions, list(map(words, example.references)))
            else:
                labels = soft_labels(captions, [words(s) for text in example.references for s in split_sentences(text)])
            self._labels[example.id] = labels
        return self._labels[example.id]

    @inference
    def _score(self, lists: Sequence[Sequence[Caption]]) -> list[list[float]]:
        """Average each caption's score over the windows that it is in."""
        if self.hparams.encoder_mode == "frozen" and any(self._is_unreadable(c.text) for some in lists for c in some):
            warn(
                f"{self.encoder.name} cannot read the script of some captions, so it can neither rank them nor "
                f"recognize their paraphrases. {self._for_other_scripts}"
            )
        totals = [np.zeros((len(captions), 2)) for captions in lists]
        windows = self._windows(lists)
        for batch in batches_by_length([len(w.captions) for w in windows], CAPTIONS_AT_ONCE[self.hparams.reads]):
            some = [windows[i] for i in batch]
            logits, _ = self([window.captions for window in some])
            for window, scores in zip(some, logits.sigmoid().tolist(), strict=True):
                totals[window.owner][window.positions] += [(score, 1) for score in scores[: len(window.positions)]]
        return [_mean_scores(captions, *total.T) for captions, total in zip(lists, totals, strict=True)]


def needs_multilingual(captions: Sequence[Caption]) -> bool:
    """Tell whether over a fifth of the letters are in scripts other than Latin, which English encoders cannot read."""
    letters = regex.sub(r"\P{L}+", "", "".join(caption.text for caption in captions))
    return len(regex.sub(r"\p{Latin}+", "", letters)) > len(letters) / 5


def _mean_scores(captions: Sequence[Caption], sums: NDArray[np.float64], counts: NDArray[np.float64]) -> list[float]:
    """Divide the sums by the counts. A caption that has text but was not scored gets the mean of the others."""
    scores, scored = sums / counts.clip(1), counts > 0
    scores[~scored & np.array([bool(caption.sentence) for caption in captions], bool)] = (
        scores[scored].mean() if scored.any() else 0.5
    )
    return scores.tolist()


def overlapping_windows(sizes: Sequence[int], budget: int) -> list[range]:
    """Cover items of these sizes with runs of at most `budget`, each beginning half-way through the last."""
    windows, start = [], 0
    while start < len(sizes):
        stop, used = start + 1, sizes[start]
        while stop < len(sizes) and used + sizes[stop] <= budget:
            stop, used = stop + 1, used + sizes[stop]
        windows.append(range(start, stop))
        start = stop if stop == len(sizes) else (start + stop + 1) // 2
    return windows
