"""Checking English sentences against a video's frames, with SigLIP and a few learned weights.

A raw image-text similarity favours long sentences and the room over the action, and its scale differs from video to
video. So a sentence is measured against rivals, which are a fixed list of activities, and word by word. A logistic
regression on those `FEATURES` gives the probability that it is true. ``benchmarks/fit_check.py`` makes the weights.
"""

import json
from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np
import yaml
from numpy.typing import NDArray
from safetensors.numpy import load_file

from vidpara import zoo
from vidpara.backbones.image_encoder import SIGLIP, FeatureExtractor
from vidpara.records import Caption, Image, Segment
from vidpara.runtime import Runtime
from vidpara.stages.key_frames import brightened, scene_frames
from vidpara.stages.wording import ANYONE, has_people, is_static
from vidpara.text.content import content_stems
from vidpara.text.english import SHOWS
from vidpara.text.tokens import QUOTATION
from vidpara.video.source import Video

Rows: TypeAlias = NDArray[np.float32]
Texts: TypeAlias = Sequence[Sequence[str]]  # Some sentences for each scene.
Look: TypeAlias = dict[float, Rows]  # The embeddings of a scene's frames, by time. The most typical comes first.

UNLIKELY = 0.05  # Below this, even a strong model's sentence is dropped.
SCALE = 100.0  # From SigLIP's cosines to logits.
CONTEXT_SCALE = 10.0  # Likewise, for how much one scene says about another.
CLEARLY = 0.02  # By how much a frame's cosines with "a man" and with "a woman" must differ.
MOST_CLAIMS = 6  # Few sentences that the weights were fitted to have more, and a stronger model's often do.
FEATURES = {
    "contrast": "Its similarity to the frames against that of the activities, each less its similarity to any frame",
    "words": "The mean probability, by a tagger of frames, that a description would use each of its content words",
    "length": "The logarithm of the number of those words, each of which is a claim",
    "topic": "Its likeness to the activities that the scene and those like it show",
    "support": "How often the VLM used its content words in its other answers, about this scene and those like it",
    "static": "Whether it only says where or what something is",
    "quotes": "Whether it quotes text",
    "anonymous": "Whether it opens with 'A person is', as a guess at the action does",
    "unseen": "Whether it names a person, and the scene's description does not",
    "listed": "If it is a listed activity, that activity's probability",
    "rival": "If it is a listed activity, the probability of the likeliest one",
}

_looks: WeakKeyDictionary[Video, dict[tuple[float, float], Look]] = WeakKeyDictionary()


class Knowledge(NamedTuple):
    """What the check has learned, which is shipped in the zoo.

    Attributes:
        listed: The position of each phrase, as a sentence: the activities, and then one for each group of them.
        members: ``(phrases, activities)``: true where the activity makes the phrase true.
        activities: The activities' ``(activities, width)`` embeddings.
        places: Likewise, those of places and things in which nothing is being done.
        mean_frame: The mean embedding of frames of all kinds.
        stems: The row of the `tagger` for each stem.
        tagger: ``(stems, width + 1)`` weights and a bias, from a frame to the logit that a caption has that stem.
        weights: The regression's weight for each of the `FEATURES`, and its bias.
    """

    listed: dict[str, int]
    members: NDArray[np.bool_]
    activities: Rows
    places: Rows
    mean_frame: Rows
    stems: dict[str, int]
    tagger: Rows
    weights: NDArray[np.float64]


def read_activities() -> tuple[dict[str, int], NDArray[np.bool_], list[str]]:
    """Return the `listed` and `members` of `Knowledge`, and the names of its `places`."""
    groups = yaml.safe_load((zoo.CHECK / "activities.yaml").read_text(encoding="utf-8"))
    places = groups.pop("nothing")
    activities = [activity for group in groups.values() for activity in group]
    del groups["other"]
    members = np.array([np.isin(activities, group) for group in [*activities, *groups.values()]])
    return {f"{ANYONE} {phrase}.": row for row, phrase in enumerate([*activities, *groups])}, members, places


@cache
def knowledge() -> Knowledge:
    """Read the check's files."""
    tensors = load_file(zoo.CHECK / "model.safetensors")
    activities, places, mean_frame, tagger = (
        tensors[name].astype(np.float32) for name in ("activities", "places", "mean_frame", "tagger")
    )
    stems = {stem: row for row, stem in enumerate((zoo.CHECK / "stems.txt").read_text(encoding="utf-8").split())}
    named = json.loads((zoo.CHECK / "weights.json").read_text(encoding="utf-8"))
    weights = np.array([named[name] for name in [*FEATURES, "bias"]])
    return Knowledge(*read_activities()[:2], activities, places, mean_frame, stems, tagger, weights)


class FrameCheck:
    """Estimates the probability that sentences are true of a video. SigLIP loads on first use."""

    def __init__(self) -> None:
        self._runtime: Runtime | None = None

    def place(self, runtime: Runtime) -> None:
        """Run SigLIP on the device and in the precision of `runtime`."""
        if runtime != self._runtime:
            self._runtime = runtime
            vars(self).pop("encoder", None)

    @cached_property
    def encoder(self) -> FeatureExtractor:
        """The image-text model that the weights were fitted to."""
        return FeatureExtractor(SIGLIP, runtime=self._runtime)

    def confidences(self, captions: Sequence[Caption], video: Video) -> list[float]:
        """Return the probability that each of the `captions`, which are in time order, is true within its span."""
        looks = self.look(video, [caption.span or Segment(0, video.duration) for caption in captions])
        candidates = [[caption.text] if look else [] for caption, look in zip(captions, looks, strict=True)]
        return [max(found, default=0.0) for found in self.probabilities(candidates, looks, candidates)]

    def look(
        self, video: Video, segments: Sequence[Segment], frames: Sequence[Mapping[float, Image]] | None = None
    ) -> list[Look]:
        """Embed a few frames of each segment, or these `frames` of each. All stages share one look at a segment."""
        known = _looks.setdefault(video, {})
        new = segments
        if frames is None:
            new = list({segment[:2]: segment for segment in segments if segment[:2] not in known}.values())
            frames = scene_frames(video, new) if new else []
        scenes = {segment[:2]: images for segment, images in zip(new, frames, strict=True)}
        rows = iter(self.embed_frames([image for images in scenes.values() for image in images.values()]))
        known |= {span: {time: next(rows) for time in images} for span, images in scenes.items()}
        return [known[segment[:2]] for segment in segments]

    def embed_frames(self, images: Sequence[Image]) -> list[Rows]:
        """Return a unit vector for each frame."""
        size = self.encoder.batch_size
        batches = (
            [brightened(image) for image in images[first : first + size]] for first in range(0, len(images), size)
        )
        return [row for batch in batches for row in self.encoder.encode_images(batch)]

    def embed_sentences(self, sentences: Sequence[str]) -> dict[str, Rows]:
        """Return a unit vector for each distinct sentence."""
        distinct = sorted(set(sentences))
        texts = [sentence.removeprefix(SHOWS).lower() for sentence in distinct]
        return dict(zip(distinct, self.encoder.encode_texts(texts), strict=True)) if distinct else {}

    def men_or_women(self, looks: Sequence[Look]) -> list[str | None]:
        """Return, for each scene, the noun that clearly suits it better, if either does."""
        embedded = self.embed_sentences(["A man.", "A woman."])
        leads = _in_context(looks) @ (embedded["A man."] - embedded["A woman."])
        return [None if abs(lead) < CLEARLY else "man" if lead > 0 else "woman" for lead in leads]

    def probabilities(self, candidates: Texts, looks: Sequence[Look], answers: Texts) -> list[list[float]]:
        """Return the probability of each of each scene's `candidates`. See `features`."""
        weights, tables = knowledge().weights, self.features(candidates, looks, answers)
        return [sigmoid(rows @ weights[:-1] + weights[-1]).tolist() for rows in tables]

    def features(self, candidates: Texts, looks: Sequence[Look], answers: Texts) -> list[NDArray[np.float64]]:
        """Return each scene's ``(candidates, features)``.

        Args:
            candidates: The sentences to be checked, for each scene of one video.
            looks: Each scene's frames.
            answers: All that the VLM wrote about each scene, beginning with its description.
        """
        known, embedded = knowledge(), self.embed_sentences([sentence for own in candidates for sentence in own])
        listed, centre, rivals = known.listed, known.activities.mean(0), np.vstack([known.activities, known.places])
        topics, chances, weights = unit(known.activities - centre), activity_probabilities(looks), _context(looks)
        said = [(scene, text, _claims(text)) for scene, own in enumerate(answers) for text in own]

        def measure(scene: int, sentence: str) -> list[float]:
            frame, stems, likely = mean_row(looks[scene]), _claims(sentence), chances[scene, : len(topics)]
            tags = known.tagger[[known.stems[stem] for stem in stems if stem in known.stems]]
            distinctive = SCALE * (frame - known.mean_frame)
            others = [(weights[scene, at], used) for at, text, used in said if (at, text) != (scene, sentence)]
            shared = sum(weight * len(stems & used) for weight, used in others) / max(len(stems), 1)
            found = {
                "contrast": embedded[sentence] @ distinctive - np.logaddexp.reduce(rivals @ distinctive),
                "words": sigmoid(tags @ np.append(unit(frame), 1)).sum() / max(len(tags), 1),
                "length": np.log1p(min(len(stems), MOST_CLAIMS)),
                "topic": unit(embedded[sentence] - centre) @ (likely @ topics),
                "support": np.sqrt(shared / max(sum(weight for weight, _ in others), 1e-9)),
                "static": is_static(sentence),
                "quotes": bool(QUOTATION.search(sentence)),
                "anonymous": sentence.startswith(ANYONE),
                "unseen": has_people(sentence) and not has_people(answers[scene][0]),
                "listed": chances[scene, listed[sentence]] if sentence in listed else 0,
                "rival": likely.max() if sentence in listed else 0,
            }
            return [found[name] for name in FEATURES]

        tables = [[measure(scene, sentence) for sentence in own] for scene, own in enumerate(candidates)]
        return [np.array(rows, float).reshape(-1, len(FEATURES)) for rows in tables]


def activity_probabilities(looks: Sequence[Look]) -> NDArray[np.floating]:
    """Return ``(scenes, phrases)`` probabilities."""
    known = knowledge()
    evidence = _in_context(looks) - known.mean_frame / 4  # Some activities are like every frame.
    chances = _softmax(SCALE * evidence @ np.vstack([known.activities, known.places]).T)
    return chances[:, : len(known.activities)] @ known.members.T


def likely_activities(looks: Sequence[Look]) -> list[list[str]]:
    """Return two sentences for each scene: its likeliest activity, and its likeliest group of activities."""
    sentences, count = list(knowledge().listed), len(knowledge().activities)
    return [
        [sentences[chances[:count].argmax()], sentences[count + chances[count:].argmax()]]
        for chances in activity_probabilities(looks)
    ]


def mean_row(look: Look) -> Rows:
    """Average the embeddings of a scene's frames."""
    return np.mean(list(look.values()), 0)


def mean_rows(looks: Sequence[Look]) -> Rows:
    """Return ``(scenes, width)`` means. That of a scene with no frames is zero."""
    zero = np.zeros_like(knowledge().mean_frame)
    return np.array([mean_row(look) if look else zero for look in looks]).reshape(-1, len(zero))


def sigmoid(logits: NDArray[np.floating]) -> NDArray[np.floating]:
    """Turn logits into probabilities."""
    return np.exp(-np.logaddexp(0, -logits))


def _context(looks: Sequence[Look]) -> NDArray[np.floating]:
    """Return ``(scenes, scenes)``: each one's weights on all of them, by how alike they look."""
    frames = mean_rows(looks)
    return _softmax(CONTEXT_SCALE * frames @ frames.T)


def _in_context(looks: Sequence[Look]) -> NDArray[np.floating]:
    """Average each scene with those like it. One frame of a sport may look like anything, and many do not."""
    return (mean_rows(looks) + _context(looks) @ mean_rows(looks)) / 2


def _claims(sentence: str) -> set[str]:
    """Return the content stems outside quotations."""
    return set(content_stems(QUOTATION.sub("", sentence)))


def _softmax(logits: NDArray[np.floating]) -> NDArray[np.floating]:
    return np.exp(logits - np.logaddexp.reduce(logits, -1, keepdims=True))


def unit(rows: NDArray[Any]) -> NDArray[Any]:
    """Scale vectors to unit length."""
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True).clip(1e-12)
