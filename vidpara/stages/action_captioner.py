"""Captioning with a small vision-language model: it writes several candidates, and the video chooses."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Literal, NamedTuple

from vidpara.backbones.smolvlm import Question, SmolVLMDecoder, SmolVLMInputs
from vidpara.backbones.vlm import SmolVLMBackend, frames_prompt
from vidpara.errors import SettingError, warn
from vidpara.progress import track
from vidpara.records import Caption, Image, Segment
from vidpara.spans import spread
from vidpara.stages import key_frames, wording
from vidpara.stages.check import Look, knowledge, likely_activities, mean_rows, unit
from vidpara.stages.frame_captioner import VLMCaptioner
from vidpara.stages.wording import ANYONE
from vidpara.text.content import content_stems
from vidpara.text.tokens import QUOTATION
from vidpara.video.source import Video

GUESSES = 2  # Answers about the action, each with another verb.
STATIC_WORTH, GENERAL_WORTH = 0.6, 0.85  # Of a true sentence that names no action, or only a kind of action.
ENOUGH_WORDS, BREVITY = 5, 0.25  # With fewer content words, a sentence is worth this power of their share.
SAME_PLACE = 0.9  # The cosine from which two scenes look alike.
FURTHER = 0.55  # The confidence that a second choice needs, and a further sentence about the same place.
REPEAT = 0.6  # The share of its content words that makes a candidate a repeat.
READING_PROMPTS = ("What is written in the image? Copy it exactly.", "OCR the image.")
READING_TOKENS = 160


class Answers(NamedTuple):
    """What the model wrote about one picture.

    Attributes:
        description: The first clause of its caption.
        actions: Its guesses at what a person does, likeliest first. There are none if it saw nobody.
        whole: At full detail, all of its caption.
        reading: At full detail, the text of a slide.
    """

    description: str
    actions: list[str]
    whole: str = ""
    reading: str = ""


class Scene(NamedTuple):
    """A segment's frames, its `Look`, the answers about each of its views, and its candidates."""

    frames: list[Image]
    look: Look
    answers: list[Answers]
    candidates: list[str]

    @property
    def written(self) -> list[str]:
        """All that the VLM wrote, beginning with the description."""
        texts = (text for one in self.answers for text in (one.description, *one.actions, one.whole))
        return list(filter(None, dict.fromkeys(texts)))


@dataclass
class ActionCaptioner(VLMCaptioner):
    """Has a SmolVLM model write several sentences about each scene, and keeps the one that the frames support.

    The model captions the scene's most typical frame, and a crop round what moves. Where it sees a person, it also
    guesses twice at what they do. SigLIP adds the likeliest of a list of activities, and a more general phrase.
    The check gives each candidate a ``confidence``. That times the candidate's worth, which is less if it names no
    action or says little, is its ``visual_score``. So a specific sentence wins where it is likely, and a plainer
    one where it is not.

    It takes the settings of `VLMCaptioner`, with defaults that suit SmolVLM2-256M. Given another model, prompt or
    server through a `Pipeline`, it is replaced by a plain `VLMCaptioner`.

    Attributes:
        prompt: The first question, about every frame.
        check: Without the check, a scene gets the model's first guess, or its caption if it saw nobody.
        action_prompt: The second question, about the frames that show a person.
        min_confidence: A scene with no candidate this likely gets an empty caption, unless it is the video's best.
            Lower it to miss fewer events, at the cost of more false sentences.
    """

    prompt: str = "Write a short caption for this image."
    frames_per_caption: int = 1
    key_frames: Literal["typical", "middle"] = "middle"
    resolution: int | None = 384
    english_only: bool = True
    action_prompt: str = "What is the person doing? Answer in one short sentence."
    min_confidence: float = 0.5

    def caption(self, video: Video, segments: Sequence[Segment]) -> list[Caption]:
        """Return a caption for each of the `segments` of `video`. It is empty where every candidate is in doubt."""
        return self.caption_videos([video], [segments])[0]

    def caption_videos(self, videos: Sequence[Video], segments: Sequence[Sequence[Segment]]) -> list[list[Caption]]:
        """Caption the `segments` of each of the `videos`, whose frames share batches."""
        return [
            [replace(one, start=span.start, end=span.end) for one, span in zip(self.choose(scenes), spans, strict=True)]
            for scenes, spans in zip(self.scenes(videos, segments), segments, strict=True)
        ]

    def scenes(self, videos: Sequence[Video], segments: Sequence[Sequence[Segment]]) -> list[list[Scene]]:
        """Write the candidates for the `segments` of each of the `videos`."""
        looked = [self._look(video, spans) for video, spans in zip(videos, segments, strict=True)]
        views = [view for scenes in looked for view in self._views(scenes)]
        for (_, sharing), answers in zip(views, self._ask([image for image, _ in views]), strict=True):
            for scene in sharing:
                scene.answers.append(answers)
        for scenes in looked:
            activities = likely_activities([scene.look for scene in scenes]) if self.check else [[]] * len(scenes)
            peopled = [wording.has_people(scene.answers[0].description) for scene in scenes if scene.answers]
            for scene, listed in zip(scenes, activities, strict=True):
                written = scene.written
                # SigLIP reads too, and would have someone do what a slide says.
                if written and wording.is_title(written[0]):
                    scene.candidates.append(written[0])
                    continue
                scene.candidates.extend(written)
                # In a video about people, a close-up of a thing is of what they do.
                if written and (2 * sum(peopled) >= len(peopled) or any(map(wording.has_people, written))):
                    scene.candidates.extend(sentence for sentence in listed if sentence not in written)
        return looked

    def scored(self, scenes: Sequence[Scene]) -> list[list[Caption]]:
        """Return the candidates of each of one video's `scenes` with their confidences, best first."""
        candidates, looks = [scene.candidates for scene in scenes], [scene.look for scene in scenes]
        found = self._check.probabilities(candidates, looks, [scene.written for scene in scenes])
        scored = []
        for scene, probabilities in zip(scenes, found, strict=True):
            pairs = zip(scene.candidates, probabilities, strict=True)
            captions = [Caption(text, visual_score=p * _worth(text), confidence=p) for text, p in pairs]
            scored.append(sorted(captions, key=_score, reverse=True))
        return scored

    def choose(self, scenes: Sequence[Scene]) -> list[Caption]:
        """Give each scene its best candidate or, if a surer scene has said that, a likely one that says more."""
        if not self.check:
            return list(map(_unchecked, scenes))
        scored = self.scored(scenes)
        least = min(self.min_confidence, max((_confidence(one) for own in scored for one in own), default=0.0))
        options = [[one for one in own if _confidence(one) >= least or wording.is_title(one.text)] for own in scored]
        looks = [scene.look for scene in scenes]
        rows, nouns = unit(mean_rows(looks)), self._check.men_or_women(looks)
        chosen: dict[int, Caption] = {}
        for position in sorted((i for i, own in enumerate(options) if own), key=lambda i: -_score(options[i][0])):
            said = [one.text for one in chosen.values()]
            here = [one.text for other, one in chosen.items() if rows[other] @ rows[position] >= SAME_PLACE]
            best = options[position][0]
            news = (one for one in options[position] if _is_news(one, said, here, one is best))
            if pick := next(news, best if _repeats(best.text, said) else None):
                chosen[position] = pick  # The selection joins a repeat to the span of the sentence that it repeats.
        return [
            _worded(chosen[position], options[position], scene, nouns[position]) if position in chosen else Caption("")
            for position, scene in enumerate(scenes)
        ]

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

    def _look(self, video: Video, segments: Sequence[Segment]) -> list[Scene]:
        """Decode and embed the segments' frames. Those beyond `max_frames` get none."""
        kept = spread(len(segments), self.max_frames).tolist() if segments else []
        spans = [segments[position] for position in kept]
        frames = key_frames.scene_frames(video, spans)
        if segments and not any(frames):
            warn(f"{video}: the picture is blank, so there is nothing to describe.")
        if any(frames):
            self._decoder()  # Loading takes much memory, so the larger model goes first.
        looks = self._check.look(video, spans, frames) if self.check else [{}] * len(kept)
        scenes = [Scene([], {}, [], []) for _ in segments]
        for position, shown, look in zip(kept, frames, looks, strict=True):
            scenes[position] = Scene(list(shown.values()), look, [], [])
        return scenes

    def _views(self, scenes: Sequence[Scene]) -> list[tuple[Image, list[Scene]]]:
        """List the pictures that the model is to see of one video, each with the scenes that it stands for."""
        shown = [scene for scene in scenes if scene.frames]
        sharing: dict[int, list[Scene]] = {}
        for scene, first in zip(shown, key_frames.first_alike([scene.frames[0] for scene in shown]), strict=True):
            sharing.setdefault(first, []).append(scene)
        views = [(shown[first].frames[0], alike) for first, alike in sharing.items()]
        if self.check:
            views += [(crop, [scene]) for scene in shown if (crop := key_frames.moving_part(scene.frames)) is not None]
        return [(key_frames.brightened(image), alike) for image, alike in views[: self.max_frames]]

    def _ask(self, images: Sequence[Image]) -> Iterator[Answers]:
        full = self.detail == "full"
        limits = (2 * self.max_tokens, wording.sentence_end) if full else (self.max_tokens, wording.clause_end)
        for first in track(range(0, len(images), self.batch_size), "Writing captions"):
            decoder, batch = self._decoder(), images[first : first + self.batch_size]
            seen = decoder.look(batch)
            captions = decoder.ask(seen, [Question(frame, self.prompt) for frame in range(len(batch))], *limits)
            answers = [Answers(wording.as_sentence(*caption), []) for caption in captions]
            questions = [
                Question(frame, self.action_prompt, f" {ANYONE}", rank)
                for frame, (description, *_) in enumerate(answers)
                for rank in range(GUESSES if self.check else 1)
                if wording.has_people(description)
            ]
            guesses = decoder.ask(seen, questions, self.max_tokens, wording.clause_end)
            for question, (text, finished) in zip(questions, guesses, strict=True):
                if content_stems(text):
                    answers[question.frame].actions.append(wording.as_sentence(ANYONE + text, finished))
            for image, own, caption in zip(batch, answers, captions, strict=True):
                if full and wording.is_title(own.description):
                    yield own._replace(reading=self._read(image, own.description))
                else:
                    yield own._replace(whole=wording.as_sentence(*caption, whole=True)) if full else own

    def _read(self, image: Image, description: str) -> str:
        """Transcribe a slide twice, at the model's own resolution, and keep the lines on which both agree.

        Left to itself the model lectures on the slide's subject. It does so less in a block of code, after the title.
        """
        decoder, title = self._decoder(native=True), QUOTATION.search(description)
        opening = " ```\n" + (f"{title[0][1:-1]}\n" if title else "")
        questions = [Question(0, prompt, opening) for prompt in READING_PROMPTS]
        return wording.as_reading(*decoder.ask(decoder.look([image]), questions, READING_TOKENS, wording.fence_end))

    def _decoder(self, native: bool = False) -> SmolVLMDecoder:
        backend = self._load_backend()
        if not isinstance(backend, SmolVLMBackend):
            raise SettingError(f"ActionCaptioner needs a local SmolVLM model. For {self.model}, use VLMCaptioner.")
        inputs = SmolVLMInputs(backend.model, backend.processor) if native else backend.inputs
        return SmolVLMDecoder(inputs, partial(frames_prompt, backend.processor))


def _unchecked(scene: Scene) -> Caption:
    if not scene.answers:
        return Caption("")
    description, actions, whole, reading = scene.answers[0]
    return Caption(" ".join(filter(None, [*actions, whole or ("" if actions else description), reading])))


def _is_news(caption: Caption, said: Sequence[str], here: Sequence[str], is_first: bool) -> bool:
    """Tell whether a candidate adds to what was `said` of surer scenes, and of those `here`, which look the same."""
    if wording.is_title(caption.text):
        return True
    if _repeats(caption.text, said) or ((here or not is_first) and _confidence(caption) < FURTHER):
        return False
    if wording.is_static(caption.text):
        return not any(map(wording.is_static, here))
    return is_first or not _is_general(caption.text)


def _worded(best: Caption, options: Sequence[Caption], scene: Scene, noun: str | None) -> Caption:
    """Name the actor of a scene's `best` caption, and at full detail add its description or a slide's text."""
    description, _, whole, reading = scene.answers[0]
    parts = [best, *(one for one in options if one.text == whole and best.text not in (whole, description))]
    texts = [wording.with_actor(one.text, description, noun, one.text in knowledge().listed) for one in parts]
    return replace(best, text=" ".join([*texts, reading]).strip(), confidence=min(map(_confidence, parts)))


def _is_general(sentence: str) -> bool:
    return knowledge().listed.get(sentence, 0) >= len(knowledge().activities)


def _worth(sentence: str) -> float:
    kind = STATIC_WORTH if wording.is_static(sentence) else GENERAL_WORTH if _is_general(sentence) else 1.0
    return kind * min(len(content_stems(sentence)) / ENOUGH_WORDS, 1) ** BREVITY


def _score(caption: Caption) -> float:
    return caption.visual_score or 0.0


def _confidence(caption: Caption) -> float:
    return caption.confidence or 0.0


def _repeats(sentence: str, said: Sequence[str]) -> bool:
    stems = set(content_stems(sentence))
    return any(len(stems.intersection(content_stems(other))) >= REPEAT * len(stems) for other in said)
