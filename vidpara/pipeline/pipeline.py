"""From a video to a paragraph, through interchangeable stages."""

import inspect
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeAlias, TypeVar, Unpack, overload

import torch

from vidpara import zoo
from vidpara.backbones.video_opener import VideoOpener
from vidpara.errors import DataError, ModelError, VideoError, VidparaError, first_few, known_options, require_known
from vidpara.paths import PathLike
from vidpara.pipeline import saving
from vidpara.pipeline.key_speech import with_key_speech
from vidpara.pipeline.roles import (
    ROLES,
    Captioner,
    Describer,
    Proposer,
    Sectioner,
    Summarizer,
    Transcriber,
    VisualScorer,
    Writer,
    check_roles,
)
from vidpara.pipeline.steering import BRIEF_SENTENCES, Steering, steer
from vidpara.records import Caption, FeatureSpec, Paragraph, Segment
from vidpara.runtime import Runtime
from vidpara.selection.selection import Selection, weighted
from vidpara.spans import moved_later, spread
from vidpara.storage import hub
from vidpara.storage.caching import digest
from vidpara.storage.pretrained import Pretrained, class_name, is_checkpoint, open_source
from vidpara.storage.saved_format import CONFIG, read_config
from vidpara.video.source import Video, VideoLike, prefetched

if TYPE_CHECKING:
    from vidpara.data import ParagraphDataModule

S = TypeVar("S")
Given: TypeAlias = S | PathLike | type | tuple[Any, ...] | None  # A stage, where one is saved, or how to build one.
Outcome: TypeAlias = Paragraph | DataError | VideoError

VIDEOS_AT_ONCE = 8  # On an accelerator, which one short video's frames would leave idle.
# All that a saved pipeline may set. The other options could choose where a user's frames go.
_SAVED_SETTINGS = {"stages", "visual_weight", "event_sequence", "selection", "use_embeddings", "extractor", "step"}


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
        sectioner: Divides a long video into titled sections, unless the number of sentences is limited.
        transcriber: Transcribes the speech, which then enters the paragraph.
        writer: Rewrites the selected captions, and any speech, as prose.
        visual_weight: λ in ``text_score + λ * visual_score`` (VPCSum, Eq. 4).
        event_sequence: Caption only the events that the visual scorer's ``select`` picks, not every proposal.
        selection: How the paragraph is chosen from the scored captions. By default, the summarizer's own way.
        use_embeddings: Let the selection recognise paraphrases by the summarizer's sentence embeddings.
            By default it does so when no `selection` is given.
        max_sentences: The most sentences in a paragraph. By default the length follows the content.
        extractor: The image encoder for stages that read features. By default, the one that they were trained on,
            or SigLIP.
        step: Seconds between feature rows, likewise.
        device: Where to run. ``"auto"`` takes the accelerator if there is one.
        precision: The precision of the pretrained backbones. ``"auto"`` takes bfloat16 where the hardware has it.
        device_map: Spread a large VLM or chat model over the GPUs, as transformers does: ``"auto"``.
        **steering: Changes to the stages' settings, such as ``vlm``, ``prompt`` and ``language``: see `Steering`.

    Examples:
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

    proposer: Proposer | None
    captioner: Captioner | None
    summarizer: Summarizer | None
    visual_scorer: VisualScorer | None
    describer: Describer | None
    sectioner: Sectioner | None
    transcriber: Transcriber | None
    writer: Writer | None

    def __init__(
        self,
        *,
        proposer: Given[Proposer] = None,
        captioner: Given[Captioner] = None,
        summarizer: Given[Summarizer] = None,
        visual_scorer: Given[VisualScorer] = None,
        describer: Given[Describer] = None,
        sectioner: Given[Sectioner] = None,
        transcriber: Given[Transcriber] = None,
        writer: Given[Writer] = None,
        visual_weight: float = 1.0,
        event_sequence: bool = False,
        selection: Selection | dict[str, Any] | None = None,
        use_embeddings: bool | None = None,
        max_sentences: int | None = None,
        extractor: str | None = None,
        step: float | None = None,
        device: str | torch.device = "auto",
        precision: str = "auto",
        device_map: str | None = None,
        **steering: Unpack[Steering],
    ) -> None:
        self.check_options(steering)
        given = {
            "proposer": proposer,
            "captioner": captioner,
            "summarizer": summarizer,
            "visual_scorer": visual_scorer,
            "describer": describer,
            "sectioner": sectioner,
            "transcriber": transcriber,
            "writer": writer,
        }
        for role, stage in steer({role: saving.as_stage(stage) for role, stage in given.items()}, steering).items():
            setattr(self, role, stage)
        self.visual_weight, self.event_sequence = visual_weight, event_sequence
        self.extractor, self.step = extractor and hub.portable_name(extractor), step
        self.use_embeddings = selection is None if use_embeddings is None else use_embeddings
        self._selection = Selection(**selection) if isinstance(selection, dict) else selection
        is_brief = steering.get("detail") == "brief"
        self._max_sentences = BRIEF_SENTENCES if max_sentences is None and is_brief else max_sentences
        _ = self.selection  # Refuse a bad limit now.
        self.runtime = Runtime.choose(device, precision, device_map)
        self._openers: dict[tuple[Any, ...], VideoOpener] = {}
        check_roles(self.stages, event_sequence)

    @staticmethod
    def check_options(names: Iterable[str]) -> None:
        """Raise a `SettingError` if any of the `names` is not an argument of `Pipeline`."""
        *own, _ = inspect.signature(Pipeline).parameters
        require_known("Pipeline", names, [*own, *Steering.__annotations__])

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
        cls.check_options(overrides)
        path = open_source(source or zoo.DEFAULTS["Pipeline"], revision, token, cache_dir, overrides)
        if is_checkpoint(path) or "stages" not in read_config(path).settings:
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

    @known_options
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
        is_many = type(videos) in (list, tuple) or isinstance(videos, Iterator)
        paragraphs = list(_paragraphs(self.describe_each(videos if is_many else [videos], start=start, end=end)))
        return paragraphs if is_many else paragraphs[0]

    @known_options
    def stream(
        self, videos: Iterable[VideoLike], on_error: Callable[[VidparaError], None] | None = None
    ) -> Iterator[Paragraph]:
        """Describe videos in order, as the paragraphs are asked for.

        Args:
            videos: Video files, feature files or arrays.
            on_error: If given, it is called with the error of each unreadable input, and the stream goes on.

        Returns:
            A paragraph for each input that could be read.
        """
        return _paragraphs(self.describe_each(videos), on_error)

    @known_options
    def describe_each(
        self,
        videos: Iterable[VideoLike],
        *,
        ids: Sequence[str] | None = None,
        start: float | None = None,
        end: float | None = None,
    ) -> Iterator[Outcome]:
        """Yield each video's paragraph, or the error that says why that input could not be described.

        Given a list, the next video is decoded while this one is described, and an accelerator takes several at once.

        Args:
            videos: Video files, feature files or arrays.
            ids: Their names in results. By default, the files' stems.
            start: Describe only what follows this time, in seconds.
            end: Describe only what precedes this time.
        """

        def opened(position: int, source: VideoLike) -> Video | DataError | VideoError:
            try:
                video = self.open(source, start, end)
            except (DataError, VideoError) as error:
                return error
            video.id = ids[position] if ids else video.id
            return video

        in_batches = self.runtime.device.type != "cpu" and hasattr(self.captioner, "caption_videos")
        prefetchers = [stage.prefetch for stage in self.stages.values() if hasattr(stage, "prefetch")]
        inputs = (opened(position, source) for position, source in enumerate(videos))
        # Any other iterable may wait for its next input, as one that watches a folder does.
        if isinstance(videos, Sequence) and len(videos) > 1 and (in_batches or prefetchers):
            for batch in prefetched(inputs, prefetchers, VIDEOS_AT_ONCE if in_batches else 1):
                yield from self._describe_batch(batch)
        else:
            for video in inputs:
                yield from self._describe_batch([video])

    @known_options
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

    @known_options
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
        return [Segment(*segment) for segment in self.stages["proposer"].propose(video)]

    def candidates(self, video: Video) -> list[Caption]:
        """Return a caption for each segment that is proposed in an open `video`."""
        segments = self._segments(video)
        return _timed(self.stages["captioner"].caption(video, segments) if segments else [], segments)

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

    def embeddings(self, candidates: Sequence[Caption]) -> Any:
        """Return the unit vectors by which the selection recognises paraphrases, or None if it uses none."""
        embed = getattr(self.summarizer, "embed", None) if self.use_embeddings else None
        return embed(candidates) if embed else None

    def select(self, candidates: Sequence[Caption]) -> list[Caption]:
        """Return the paragraph's captions, in time order, chosen from the ranked `candidates`."""
        return self.selection(candidates, self.embeddings(candidates))

    def fingerprint(self) -> str:
        """Return a digest of the weights, settings and precision that a paragraph depends on."""
        stages = {role: saving.fingerprint(stage) for role, stage in self.stages.items()}
        return digest(self._settings(), stages, self.runtime.dtype)

    def _segments(self, video: Video) -> list[Segment]:
        segments = self.proposals(video)
        return self.stages["visual_scorer"].select(video, segments) if self.event_sequence and segments else segments

    def _describe_batch(self, batch: Sequence[Video | DataError | VideoError]) -> Iterator[Outcome]:
        videos = [video for video in batch if isinstance(video, Video)]
        candidates: dict[Video, list[Caption]] = {}
        if len(videos) > 1:
            with suppress(DataError, VideoError):  # Each is then captioned alone, so that only the bad one fails.
                segments = list(map(self._segments, videos))
                captions = self.stages["captioner"].caption_videos(videos, segments)
                candidates = dict(zip(videos, map(_timed, captions, segments), strict=True))
        for video in batch:
            try:
                yield self._describe(video, candidates.get(video)) if isinstance(video, Video) else video
            except (DataError, VideoError) as error:
                yield error

    def _describe(self, video: Video, candidates: list[Caption] | None) -> Paragraph:
        speech = [replace(said, heard=True) for said in self.transcriber.transcribe(video)] if self.transcriber else []
        if self.describer is None:
            draft = Paragraph([], self.rank(self.candidates(video) if candidates is None else candidates, video))
        else:
            heard = {"speech": speech} if getattr(self.describer, "takes_speech", False) else {}
            draft = self.describer.generate(video, **heard)
        draft = replace(draft, speech=speech, video_id=video.id, duration=video.duration, source=video.path)
        if self.selection.max_sentences:
            draft.sections = []
        elif self.sectioner and not draft.sections:
            draft.sections = list(self.sectioner.sections(video, draft.candidates or draft.captions))
        captions: list[Caption] = []
        for part in [part for _, part in draft.by_section()] or [draft]:
            chosen = self.select(part.candidates) if self.describer is None else part.captions
            captions += self._write(chosen, part.speech, video)
        return moved_later(replace(draft, captions=captions), video.offset)

    def _write(self, captions: list[Caption], speech: list[Caption], video: Video) -> list[Caption]:
        limit = self.selection.max_sentences
        captions = _thinned(captions, limit)
        if speech and (self.writer is None or getattr(self.writer, "takes_key_speech", False)):
            captions = with_key_speech(captions, speech, limit, self.runtime.device)
        if self.writer is None or not (captions or speech):
            return captions
        try:
            written = list(self.writer.write(captions, speech))
        except DataError as error:
            raise DataError(f"{video}: {error}") from None
        return _thinned(written, limit)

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
    def _load(cls, folder: Path, settings: dict[str, Any], overrides: dict[str, Any]) -> Self:
        if others := sorted(settings.keys() - _SAVED_SETTINGS):
            raise ModelError(
                f"{folder / CONFIG}: it sets {first_few(others)}, which only the user of a pipeline may choose. "
                "Delete that from the file, and give it yourself if you want it."
            )
        classes = settings.pop("stages")
        stages = saving.load_stages(classes, folder, handed_back=overrides)
        if (summarizer := saving.as_stage(overrides.get("summarizer"))) is not None:
            overrides = overrides | {"summarizer": summarizer}
            if _own_selection(summarizer) and class_name(type(summarizer)) != classes.get("summarizer"):
                settings["selection"] = None  # The saved selection was made for another kind of score.
        return cls(**settings | stages | overrides)


def _paragraphs(
    outcomes: Iterable[Outcome], on_error: Callable[[VidparaError], None] | None = None
) -> Iterator[Paragraph]:
    for outcome in outcomes:
        if isinstance(outcome, Paragraph):
            yield outcome
        elif on_error is None:
            raise outcome
        else:
            on_error(outcome)


def _thinned(captions: list[Caption], limit: int | None) -> list[Caption]:
    """Keep at most `limit` captions, from all through the video."""
    return [captions[index] for index in spread(len(captions), limit)] if limit and captions else captions


def _timed(captions: Sequence[Caption], segments: Sequence[Segment]) -> list[Caption]:
    """Number a captioner's captions, and give each its segment's score, and its times unless it has its own."""
    return [
        replace(caption, index=index, score=segment.score, start=span.start, end=span.end)
        for index, (caption, segment) in enumerate(
            zip(_one_each("captioner", captions, segments), segments, strict=True)
        )
        for span in [caption.span or segment]
    ]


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
