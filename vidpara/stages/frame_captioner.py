"""Captioning segments with a pretrained vision-language model."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from vidpara.backbones.server import ServerStage
from vidpara.backbones.vlm import ChatBackend, View, load_backend
from vidpara.errors import DataError, SettingError, require_choice, require_positive, warn
from vidpara.records import DETAILS, Caption, Detail, Features, Image, Segment
from vidpara.runtime import Runtime
from vidpara.stages import key_frames
from vidpara.stages.check import UNLIKELY, FrameCheck
from vidpara.text.cleanup import first_sentences
from vidpara.text.english import is_english, looks_english
from vidpara.video.source import Video
from vidpara.video.thumbnails import is_blank

PROMPT = "Describe what is happening in one short sentence."
FULL_PROMPT = "Describe what is happening in two or three sentences."
FULL_SENTENCES = 3


@dataclass
class VLMCaptioner(ServerStage):
    """Writes a caption for each segment, from a few key frames. A segment that is blank gets an empty one.

    Attributes:
        model: Any image-text-to-text model: its id on the Hugging Face hub, its folder, or its name on the `server`.
        prompt: What the model is asked about each segment's frames.
        max_frames: The most frames of one video that the model sees. They set the running time.
        frames_per_caption: The most frames behind one caption.
        max_tokens: The longest sentence. A longer one is cut back to its last whole clause.
        batch_size: How many captions are written at once, or how many requests a server gets at once.
        server: The address of an OpenAI-compatible server. By default the model runs on this machine.
        language: The language to write in, such as ``"French"``.
        detail: With ``"full"``, a caption has up to three sentences.
        key_frames: ``"typical"`` frames are chosen by the video's features. ``"middle"`` frames lie half-way
            between the segments' boundaries, and need no features.
        resolution: For SmolVLM: the side in pixels at which it sees a frame. By default, its own.
        english_only: Whether the model is known to write nothing but English.
        check: Give each caption a confidence by comparing it with the frames, and empty the very unlikely ones.
            Answers in another language, or to a `prompt` of your own, are not checked.
        timeout: Seconds to wait for each reply of a server.
        retries: How often a request to a server is repeated after a passing fault.
    """

    model: str = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
    prompt: str = PROMPT
    max_frames: int = 48
    frames_per_caption: int = 2
    max_tokens: int = 32
    batch_size: int = 16
    server: str | None = None
    language: str | None = None
    detail: Detail = "normal"
    key_frames: Literal["typical", "middle"] = "typical"
    resolution: int | None = None
    english_only: bool = False
    check: bool = True
    timeout: float = field(default=120.0, compare=False)
    retries: int = field(default=2, compare=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        sizes = ["max_frames", "frames_per_caption", "max_tokens", "batch_size", "resolution"]
        require_positive(**{name: getattr(self, name) for name in sizes})
        require_choice("detail", self.detail, DETAILS)
        require_choice("key_frames", self.key_frames, ["typical", "middle"])
        if self.english_only and self._is_foreign:
            raise SettingError(
                f"{self.model} writes only English, not {self.language}. Choose a model that knows it with vlm=, "
                "or have a chat model translate with writer=."
            )
        self._check = FrameCheck()

    def place(self, runtime: Runtime) -> None:
        """Run the local models on the device and in the precision of `runtime`."""
        super().place(runtime)
        self._check.place(runtime)

    def caption(self, video: Video, segments: Sequence[Segment]) -> list[Caption]:
        """Return one caption for each of the `segments` of `video`, with that segment's times."""
        if not segments:
            return []
        images, views = self._frames(video, segments)
        distinct = sorted({view for view in views if view}, key=lambda view: (len(view), view))
        if not distinct:
            warn(f"{video}: the picture is blank, so there is nothing to describe.")
        try:
            written = dict(zip(distinct, self._describe(images, distinct), strict=True)) if distinct else {}
        except DataError as error:
            raise DataError(f"{video}: {error}") from None
        captions = [written.get(view, Caption("")) for view in views]
        if self._is_foreign and 2 * sum(looks_english(caption.text) for caption in written.values()) > len(written):
            warn(f"{self.model} was asked for {self.language}, and wrote English. Try another VLM, or a writer.")
        captions = [replace(one, start=span.start, end=span.end) for one, span in zip(captions, segments, strict=True)]
        is_checked = self.check and self.prompt == PROMPT and not self._is_foreign
        return self._checked(captions, video) if is_checked else captions

    def views(self, features: Features, segments: Sequence[Segment]) -> list[View]:
        """Return, for each of the `segments`, the rows of the `features` whose frames are typical of it."""
        return key_frames.typical_rows(features, segments, self.max_frames, self.frames_per_caption)

    def with_model(self, model: str, server: str | None = None) -> "VLMCaptioner":
        """Return a copy that runs another `model`, on a `server` or here, without the last one's special settings."""
        if model == self.model:
            return replace(self, server=server)
        return replace(self, model=model, server=server, resolution=None, english_only=False)

    def with_prompt(self, prompt: str) -> "VLMCaptioner":
        """Return a copy that asks this `prompt` about every segment."""
        return replace(self, prompt=prompt)

    @property
    def _is_foreign(self) -> bool:
        return self.language is not None and not is_english(self.language)

    def _frames(self, video: Video, segments: Sequence[Segment]) -> tuple[dict[int, Image], list[View]]:
        """Return the key frames that are not blank, and the ones that each segment shows."""
        if self.key_frames == "typical":
            times, views = video.features.times, self.views(video.features, segments)
        else:
            times, views = key_frames.middle_times(segments, self.max_frames, self.frames_per_caption)
        keys = sorted({key for view in views for key in view})
        frames = zip(keys, video.frames(times[keys], key_frames.FRAME_SIDE), strict=True)
        images = {key: image for key, image in frames if not is_blank(image)}
        return images, [tuple(key for key in view if key in images) for view in views]

    def _describe(self, images: dict[int, Image], views: Sequence[View]) -> list[Caption]:
        backend, sentences = self._load_backend(), FULL_SENTENCES if self.detail == "full" else 1
        if not getattr(backend, "follows_prompts", True) and (self.prompt != PROMPT or self._is_foreign):
            raise SettingError(
                f"{self.model} writes captions and takes no instructions. Leave out prompt= and language=, "
                "or choose a model with a chat template."
            )
        prompt = FULL_PROMPT if self.detail == "full" and self.prompt == PROMPT else self.prompt
        prompt += f" Answer in {self.language}." if self._is_foreign else ""
        max_tokens = self.max_tokens * sentences * (2 if self._is_foreign else 1)  # Other languages take more tokens.
        answers = backend.describe(images, views, prompt, max_tokens, self.batch_size)
        return [Caption(first_sentences(text, finished, sentences)) for text, finished in answers]

    def _checked(self, captions: list[Caption], video: Video) -> list[Caption]:
        written = {position: caption for position, caption in enumerate(captions) if caption.text}
        confidences = self._check.confidences(list(written.values()), video)
        least = min(UNLIKELY, max(confidences, default=0.0))  # A video keeps its best sentence.
        for (position, caption), confidence in zip(written.items(), confidences, strict=True):
            text = caption.text if confidence >= least else ""
            captions[position] = replace(caption, text=text, visual_score=confidence, confidence=confidence)
        return captions

    def _load_local(self, runtime: Runtime) -> ChatBackend:
        return load_backend(self.model, runtime, self.resolution)
