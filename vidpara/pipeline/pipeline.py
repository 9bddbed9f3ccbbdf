"""From a video to a paragraph, through interchangeable stages."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, overload

import torch

from vidpara import zoo
from vidpara.backbones.image_encoder import SIGLIP
from vidpara.backbones.video_opener import VideoOpener
from vidpara.errors import DataError, ModelError, VideoError, VidparaError
from vidpara.paths import PathLike
from vidpara.pipeline import saving
from vidpara.pipeline.fingerprints import fingerprint
from vidpara.pipeline.roles import ROLES, check_roles
from vidpara.pipeline.steering import BRIEF_SENTENCES, steer
from vidpara.records import Caption, Detail, FeatureSpec, Paragraph, Segment
from vidpara.runtime import Runtime
from vidpara.selection.key_speech import with_key_speech
from vidpara.selection.selection import Selection, weighted
from vidpara.spans import shifted, spread
from vidpara.storage import hub
from vidpara.storage.caching import digest
from vidpara.storage.pretrained import Pretrained, class_name, is_checkpoint, locate
from vidpara.storage.saved_format import read_config
from vidpara.video.source import Video, VideoLike

if TYPE_CHECKING:
    from vidpara.data import ParagraphDataModule


class Pipeline(Pretrained):
    """Describes a video in a paragraph, with VPCSum's four stages or with one describer.

    Each stage is an object that follows its protocol in `vidpara.pipeline`, the name or folder of a saved one, or
    a module for `fit` to build: its class, ``(class, preset)`` or ``(class, preset, settings)``.

    Args:
        proposer: Finds the segments that may hold an event.
        captioner: Writes a caption for each segment.
        summarizer: Gives each caption a text score. With neither scorer, captions keep their proposals' scores.
        visual_scorer: Gives each caption a visual score, in place of any that the captioner gave it.
        describer: Writes the whole paragraph, in place of the four stages above.
        transcriber: Transcribes the speech, which then enters the paragraph.
        writer: Rewrites the selected captions, and any speech, as prose.
        visual_weight: λ in ``text_score + λ * visual_score`` (VPCSum, Eq. 4).
        event_sequence: Caption only the events that the visual scorer's ``select`` picks, not every proposal.
        selection: How the paragraph is chosen from the scored captions. By default, the summarizer's own way.
        use_embeddings: Let the selection recognise paraphrases by the summarizer's sentence embeddings.
            By default it does so when no `selection` is given.
        max_sentences: The most sentences in a paragraph. By default the length follows the content.
        vlm: Another image-text-to-text model for a `VLMCaptioner`: a hub id, a folder, or its name on the `server`.
        server: The address of an OpenAI-compatible server, on which the `vlm` runs.
        prompt: What the VLM is asked about each segment.
        language: The language to write in, such as ``"French"``. The VLM or the writer must know it.
        detail: ``"brief"``, ``"normal"`` or ``"full"``.
        max_frames: The most frames of one video that the VLM sees.
        extractor: The image encoder for stages that read features. By default, the one that they were trained on,
            or SigLIP.
        step: Seconds between feature rows, likewise.
        device: Where to run. ``"auto"`` takes the accelerator if there is one.
        precision: The precision of the pretrained backbones. ``"auto"`` takes bfloat16 where the hardware has it.

    Example:
        Any objects with the right methods make a pipeline. `from_pretrained` loads one that is ready to use.

        >>> from vidpara import Caption, Pipeline, Segment
        >>> class Halves:
        ...     def propose(self, video):
        ...         return [Segment(0, video.duration / 2), Segment(video.duration / 2, video.duration)]
        >>> class Clock:
        ...     def caption(self, video, segments):
        ...         return [Caption(f"It is {segment.start:g} s") for segment in segments]
        >>> Pipeline(proposer=Halves(), captioner=Clock(), selection={"blocking": "none"})("clips/clip00.mp4").text
        'It is 0 s. It is 1.5 s.'
    """

    proposer: Any
    captioner: Any
    summarizer: Any
    visual_scorer: Any
    describer: Any
    transcriber: Any
    writer: Any

    def __init__(
        self,
        *,
        proposer: Any = None,
        captioner: Any = None,
        summarizer: Any = None,
        visual_scorer: Any = None,
        describer: Any = None,
        transcriber: Any = None,
        writer: Any = None,
        visual_weight: float = 1.0,
        event_sequence: bool = False,
        selection: Selection | dict[str, Any] | None = None,
        use_embeddings: bool | None = None,
        max_sentences: int | None = None,
        vlm: str | None = None,
        server: str | None = None,
        prompt: str | None = None,
        language: str | None = None,
        detail: Detail | None = None,
        max_frames: int | None = None,
        extractor: str | None = None,
        step: float | None = None,
        device: str | torch.device = "auto",
        precision: str = "auto",
    ) -> None:
        arguments = locals()
        stages = {role: saving.as_stage(arguments[role]) for role in ROLES}
        stages = steer(
            stages, vlm=vlm, server=server, prompt=prompt, language=language, detail=detail, max_frames=max_frames
        )
        for role, stage in stages.items():
            setattr(self, role, stage)
        self.visual_weight, self.event_sequence = visual_weight, event_sequence
        self.extractor, self.step = extractor, step
        self.use_embeddings = selection is None if use_embeddings is None else use_embeddings
        self._selection = Selection(**selection) if isinstance(selection, dict) else selection
        self._max_sentences = BRIEF_SENTENCES if max_sentences is None and detail == "brief" else max_sentences
        _ = self.selection  # Refuse a bad limit now.
        self.runtime = Runtime.choose(device, precision)
        self._openers: dict[tuple[Any, ...], VideoOpener] = {}
        check_roles(self.stages, event_sequence)

    @classmethod
    def from_pretrained(
        cls,
        source: PathLike | None = None,
        *,
        revision: str | None = None,
        token: hub.Token = None,
        cache_dir: PathLike | None = None,
        **overrides: Any,
    ) -> Self:
        """Load a pipeline, or a lone describer.

        Args:
            source: A zoo name, a folder, a Hugging Face repo id, or a describer's ``.ckpt`` file.
                By default, ``"vpcsum-zeroshot"``.
            revision: The branch, tag or commit of a repo on the hub.
            token: A Hugging Face access token, for the repo and its backbones. It is never saved.
            cache_dir: Where the repo and its backbones are downloaded. By default, huggingface_hub's cache.
            **overrides: Arguments of `Pipeline`, which replace the saved stages and settings. A stage of your
                own class must be passed again this way.

        Returns:
            The pipeline.
        """
        source = source or zoo.DEFAULTS["Pipeline"]
        with hub.access(token, cache_dir):
            for name in cls._backbones({"model": overrides.get("vlm"), "extractor": overrides.get("extractor")}):
                hub.register(name)
            path = Path(source) if is_checkpoint(source) else locate(source, revision)
            if is_checkpoint(source) or "stages" not in read_config(path)[1]:
                return cls(describer=overrides.pop("describer", path), **overrides)
            return super().from_pretrained(path, **overrides)

    @property
    def stages(self) -> dict[str, Any]:
        """The stages that this pipeline has, by role."""
        return {role: stage for role in ROLES if (stage := getattr(self, role)) is not None}

    @property
    def selection(self) -> Selection:
        """How the paragraph is chosen: the `Selection` that was given, or else the summarizer's own."""
        selection = self._selection or _own_selection(self.summarizer) or Selection()
        return selection if self._max_sentences is None else replace(selection, max_sentences=self._max_sentences)

    @selection.setter
    def selection(self, selection: Selection) -> None:
        self._selection, self._max_sentences = selection, None

    @property
    def feature_spec(self) -> FeatureSpec | None:
        """The features that the trained stages need."""
        specs = [spec for stage in self.stages.values() if (spec := getattr(stage, "feature_spec", None))]
        best = max(specs, key=lambda spec: spec.extractor is not None, default=None)
        for spec in specs:
            if best and not best.accepts(spec):
                raise ModelError(f"One stage needs {best} and another {spec}. Train them on the same features.")
        return best

    @overload
    def __call__(
        self, videos: list[Any], *, start: float | None = None, end: float | None = None
    ) -> list[Paragraph]: ...

    @overload
    def __call__(self, videos: VideoLike, *, start: float | None = None, end: float | None = None) -> Paragraph: ...

    def __call__(
        self, videos: Any, *, start: float | None = None, end: float | None = None
    ) -> Paragraph | list[Paragraph]:
        """Describe a video, or each of a list of videos.

        Args:
            videos: A video file, a feature file or a ``(rows, width)`` array, or a list of them.
            start: Describe only what follows this time, in seconds. Sentences keep the whole video's times.
            end: Describe only what precedes this time.

        Returns:
            A paragraph, or one for each video of the list.
        """
        if type(videos) in (list, tuple) or isinstance(videos, Iterator):
            return [self(video, start=start, end=end) for video in videos]
        video = self.open(videos, start, end)
        if self.describer is not None:
            paragraph = self.describer.generate(video)
        else:
            candidates = self.rank(self.candidates(video), video)
            paragraph = Paragraph(self.select(candidates), candidates)
        speech = [replace(said, heard=True) for said in self.transcriber.transcribe(video)] if self.transcriber else []
        captions = self._write(paragraph.captions, speech, video)
        paragraph = replace(
            paragraph, captions=captions, speech=speech, video_id=video.id, duration=video.duration, source=video.path
        )
        return shifted(paragraph, video.offset)

    def stream(
        self, videos: Iterable[VideoLike], on_error: Callable[[VidparaError], None] | None = None
    ) -> Iterator[Paragraph]:
        """Describe videos one at a time, as the paragraphs are asked for.

        Args:
            videos: Video files, feature files or arrays.
            on_error: If given, it is called with the error of each unreadable input, and the stream goes on.

        Yields:
            A paragraph for each input that could be read.
        """
        for video in videos:
            try:
                yield self(video)
            except (VideoError, DataError) as error:
                if on_error is None:
                    raise
                on_error(error)

    def fit(
        self,
        data: "ParagraphDataModule",
        trainer: Mapping[str, Any] | None = None,
        *,
        folder: PathLike = "runs/pipeline",
        cross_fit: int = 0,
        tune: bool = True,
        keep: Collection[str] = (),
        seed: int | None = None,
    ) -> Self:
        """Train the stages that are modules, in order, and take each one's best epoch.

        Args:
            data: The training and validation videos.
            trainer: Arguments of every stage's ``Trainer``, and ``batch_size``. Under a stage's name,
                those for it alone: ``{"devices": 2, "captioner": {"max_epochs": 10}}``.
            folder: Where runs and each stage's output are kept. What is there and still valid is not
                done again, so the same call resumes after an interruption.
            cross_fit: With k folds, the scorers learn from candidates written by stages that never saw those videos.
            tune: Choose `visual_weight` and the number of sentences by validation CIDEr.
            keep: The names of stages to leave as they are.
            seed: Seeds the starting weights and dropout. By default, the data's seed.

        Returns:
            This pipeline, with its trained stages.
        """
        from vidpara.pipeline.fitting import Fitting

        Fitting(self, data, trainer or {}, Path(folder), cross_fit, keep, seed).fit(tune)
        return self

    def open(self, video: VideoLike, start: float | None = None, end: float | None = None) -> Video:
        """Move the stages to the device, and return `video`, or its part from `start` to `end`, as they need it."""
        saving.require_built(self.stages)
        for stage in self.stages.values():
            if hasattr(stage, "place"):
                stage.place(self.runtime)
            elif isinstance(stage, torch.nn.Module):
                stage.to(self.runtime.device).eval()
        key = self.feature_spec, self.extractor, self.step, self.runtime
        if key not in self._openers:
            self._openers = {key: VideoOpener(*key)}
        return self._openers[key](video, start, end)

    def proposals(self, video: Video) -> list[Segment]:
        """Return the segments that the proposer finds in an open `video`."""
        return [Segment(*segment) for segment in self.proposer.propose(video)]

    def candidates(self, video: Video) -> list[Caption]:
        """Return a caption for each segment that is proposed in an open `video`."""
        segments = self.proposals(video)
        if self.event_sequence and segments:
            segments = self.visual_scorer.select(video, segments)
        captions = _one_each("captioner", self.captioner.caption(video, segments), segments) if segments else []
        return [
            replace(caption, index=index, score=segment.score, start=span.start, end=span.end)
            for index, (caption, segment) in enumerate(zip(captions, segments, strict=True))
            for span in [caption.span or segment]
        ]

    def rank(self, captions: Sequence[Caption], video: Video) -> list[Caption]:
        """Return the `captions` of an open `video` with their text and visual scores, and the weighted sum."""
        if not captions or (self.summarizer is None and self.visual_scorer is None):
            return list(captions)
        text = _scores("summarizer", self.summarizer, captions)
        visual: Sequence[float | None] = [caption.visual_score for caption in captions]  # The captioner's, if any.
        if self.visual_scorer is not None:
            visual = _scores("visual_scorer", self.visual_scorer, captions, video)
        return [
            weighted(replace(caption, text_score=text_score, visual_score=visual_score), self.visual_weight)
            for caption, text_score, visual_score in zip(captions, text, visual, strict=True)
        ]

    def select(self, candidates: Sequence[Caption]) -> list[Caption]:
        """Return the paragraph's captions, in time order, chosen from the ranked `candidates`."""
        embed = getattr(self.summarizer, "embed", None) if self.use_embeddings else None
        return self.selection(candidates, embed(candidates) if embed else None)

    def fingerprint(self) -> str:
        """Return a digest of the weights and settings that a paragraph depends on."""
        return digest(self._settings(), {role: fingerprint(stage) for role, stage in self.stages.items()})

    def _write(self, captions: list[Caption], speech: list[Caption], video: Video) -> list[Caption]:
        limit = self.selection.max_sentences
        captions = captions[:limit]
        if self.writer is None or not (captions or speech):
            return with_key_speech(captions, speech, limit) if speech else captions
        try:
            written = list(self.writer.write(captions, speech))
        except DataError as error:
            raise DataError(f"{video}: {error}") from None
        return [written[index] for index in spread(len(written), limit)] if limit and written else written

    def _settings(self) -> dict[str, Any]:
        return {
            "visual_weight": self.visual_weight,
            "event_sequence": self.event_sequence,
            "selection": asdict(self.selection),
            "extractor": self.extractor,
            "step": self.step,
        } | ({"use_embeddings": True} if self.use_embeddings and hasattr(self.summarizer, "embed") else {})

    def _save(self, folder: Path) -> dict[str, Any]:
        return self._settings() | {"stages": saving.save_stages(self.stages, folder)}

    @classmethod
    def _backbones(cls, settings: dict[str, Any]) -> list[str]:
        return [*super()._backbones(settings), SIGLIP]

    @classmethod
    def _load(cls, folder: Path, settings: dict[str, Any], overrides: dict[str, Any]) -> Self:
        classes = settings.pop("stages")
        stages = saving.load_stages(classes, folder, handed_back=overrides)
        if (summarizer := saving.as_stage(overrides.get("summarizer"))) is not None:
            overrides = overrides | {"summarizer": summarizer}
            if _own_selection(summarizer) and class_name(type(summarizer)) != classes.get("summarizer"):
                settings["selection"] = None  # The saved selection was made for another kind of score.
        return cls(**settings | stages | overrides)


def _own_selection(summarizer: Any) -> Selection | None:
    selection = getattr(summarizer, "selection", None)
    return selection if isinstance(selection, Selection) else None


def _scores(role: str, stage: Any, captions: Sequence[Caption], *video: Video) -> Sequence[float | None]:
    if stage is None:
        return [None] * len(captions)
    scores = [float(score) for score in _one_each(role, stage.score(captions, *video), captions)]
    if not all(map(math.isfinite, scores)):
        raise ModelError(f"The {role} gave a score that is not a finite number. Check its weights.")
    return scores


def _one_each(role: str, outputs: Sequence[Any], inputs: Sequence[Any]) -> Sequence[Any]:
    if len(outputs) != len(inputs):
        raise ModelError(f"The {role} gave {len(outputs)} results for {len(inputs)} inputs. It must give one each.")
    return outputs
