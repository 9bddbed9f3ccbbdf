"""Captioning with a small vision-language model, by two narrow questions in place of one open one."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal

from vidpara.backbones.vlm import SmolVLMBackend, View
from vidpara.errors import SettingError
from vidpara.records import Caption, Image, Segment
from vidpara.stages.observations import Observation, to_captions, without_doubtful
from vidpara.stages.vlm_captioner import VLMCaptioner
from vidpara.text.cleanup import first_sentence
from vidpara.video.source import Video

OPENING = "A person is"  # The answer about the action is begun for the model, so that a verb comes next.


@dataclass
class ActionCaptioner(VLMCaptioner):
    """Asks a SmolVLM model what each key frame shows and, if that is a person, what they are doing.

    Asked what is happening, a small model describes clothes and walls, and sees people in slides and empty rooms.
    Asked for an image's caption it rarely invents a person, and asked what the person is doing it names an action.
    Each caption's ``visual_score`` is the model's confidence in it, from 0 to 1.

    It takes the settings of `VLMCaptioner`, with defaults that suit SmolVLM2-256M. Given another model, prompt or
    server through a `Pipeline`, it is replaced by a plain `VLMCaptioner`.

    Attributes:
        prompt: The first question, about every frame.
        action_prompt: The second question, about the frames that show a person.
        min_confidence: A short scene with a lower score gets an empty caption, and a long one at most its description.
            Lower it to miss fewer events, at the cost of more false sentences.
    """

    prompt: str = "Write a short caption for this image."
    frames_per_caption: int = 1
    key_frames: Literal["typical", "middle"] = "middle"
    resolution: int | None = 384
    english_only: bool = True
    one_actor: bool = True
    action_prompt: str = "What is the person doing? Answer in one short sentence."
    min_confidence: float = 0.26

    def caption(self, video: Video, segments: Sequence[Segment]) -> list[Caption]:
        """Return a caption for each of the `segments` of `video`. It is empty where the model is in doubt."""
        return without_doubtful(super().caption(video, segments), self.min_confidence)

    def with_model(self, model: str, server: str | None = None) -> VLMCaptioner:
        """Return a captioner that runs another `model`, on a `server` or here, with one open question."""
        if model == self.model and server is None:
            return self
        return self._plain("prompt", "frames_per_caption").with_model(model, server)

    def with_prompt(self, prompt: str) -> VLMCaptioner:
        """Return a captioner that asks this `prompt` alone."""
        return self._plain().with_prompt(prompt)

    def _plain(self, *reset: str) -> VLMCaptioner:
        names = {field.name for field in fields(VLMCaptioner)}.difference(reset)
        return VLMCaptioner(**{name: getattr(self, name) for name in names})

    def _describe(self, images: dict[int, Image], views: Sequence[View]) -> list[Caption]:
        backend = self._load_backend()
        if not isinstance(backend, SmolVLMBackend):
            raise SettingError(f"ActionCaptioner needs a local SmolVLM model. For {self.model}, use VLMCaptioner.")
        frames = backend.encode(images, self.batch_size)
        limits: dict[str, Any] = {"max_tokens": self.max_tokens, "batch_size": self.batch_size}
        described = backend.sentences(frames, views, self.prompt, **limits)
        seen = {view: Observation(answer.text, score) for view, (answer, score) in zip(views, described, strict=True)}
        with_people = [view for view in views if seen[view].actor]
        actions = backend.sentences(frames, with_people, self.action_prompt, f" {OPENING}", **limits)
        for view, (answer, score) in zip(with_people, actions, strict=True):
            action = first_sentence(OPENING + answer.text, answer.finished).removeprefix(OPENING).strip(" .")
            seen[view] = seen[view]._replace(action=action, action_confidence=score) if action else seen[view]
        return to_captions(list(seen.values()), self.min_confidence, full=self.detail == "full")
