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
Look: TypeAlias = dict[float, Rows]  # The embeddings of a scene's frames, by time. The most typical comes first.

UNLIKELY = 0.1  # Below this, even a strong model's sentence is dropped.
SCALE = 100.0  # From SigLIP's cosines to logits.
CONTEXT_SCALE = 10.0  # Likewise, for how much one scene says about another.
CLEARLY = 0.01  # By how much a frame's cosines with "a man" and with "a woman" must differ.
FEATURES = {
    "contrast": "Its similarity to the frames against that of the activities, each less its similarity to any frame",
    "words": "The mean probability, by a tagger of frames, that a description would use each of its content words",
    "length": "The logarithm of the number of those words, each of which is a claim",
    "topic": "Its likeness to the activities that the scene and those like it show",
    "support": "The share of its content words that the other candidates, of this scene and its neighbours, have",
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
        mean_frame: The mean embedding of frames of all kinds.
        stems: The row of the `tagger` for each stem.
        tagger: ``(stems, width + 1)`` weights and a bias, from a frame to the logit that a caption has that stem.
        weights: The regression's weight for each of the `FEATURES`, and its bias.
    """

    listed: dict[str, int]
    members: NDArray[np.bool_]
    activities: Rows
    mean_frame: Rows
    stems: dict[str, int]
    tagger: Rows
    weights: NDArray[np.float64]


def read_activities() -> tuple[dict[str, int], NDArray[np.bool_]]:
    """Return the `listed` and `members` of `Knowledge`."""
    groups = yaml.safe_load((zoo.CHECK / "activities.yaml").read_text(encoding="utf-8"))
    activities = [activity for group in groups.values() for activity in group]
    del groups["other"]
    members = [np.isin(activities, group) for group in [*activities, *groups.values()]]
    return {f"{ANYONE} {phrase}.": row for row, phrase in enumerate([*activities, *groups])}, np.array(members)


@cache
def knowledge() -> Knowledge:
    """Read the check's files."""
    tensors = {name: rows.astype(np.float32) for name, rows in load_file(zoo.CHECK / "model.safetensors").items()}
    stems = {stem: row for row, stem in enumerate((zoo.CHECK / "stems.txt").read_text(encoding="utf-8").split())}
    named = json.loads((zoo.CHECK / "weights.json").read_text(encoding="utf-8"))
    weights = np.array([named[name] for name in [*FEATURES, "bias"]])
    return Knowledge(
        *read_activities(), tensors["activities"], tensors["mean_frame"], stems, tensors["tagger"], weights
    )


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
        return [max(found, default=0.0) for found in self.probabilities(candidates, looks)]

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

    def man_or_woman(self, look: Look) -> str | None:
        """Return the noun that clearly suits a scene better, if either does."""
        lead = mean_row(look) @ self._man_less_woman
        return None if abs(lead) < CLEARLY else "man" if lead > 0 else "woman"

    @cached_property
    def _man_less_woman(self) -> Rows:
        embedded = self.embed_sentences(["A man.", "A woman."])
        return embedded["A man."] - embedded["A woman."]

    def probabilities(self, candidates: Sequence[Sequence[str]], looks: Sequence[Look]) -> list[list[float]]:
        """Return the probability of each of each scene's `candidates`, of which the first is its description."""
        weights = knowledge().weights
        return [sigmoid(rows @ weights[:-1] + weights[-1]).tolist() for rows in self.features(candidates, looks)]

    def features(
        self,
        candidates: Sequence[Sequence[str]],
        looks: Sequence[Look],
        sentences: Sequence[Sequence[str]] | None = None,
    ) -> list[NDArray[np.float64]]:
        """Return each scene's ``(candidates, features)``, or those of other `sentences` as rivals of its candidates."""
        known, sentences = knowledge(), candidates if sentences is None else sentences
        embedded = self.embed_sentences([sentence for own in sentences for sentence in own])
        listed, centre = known.listed, known.activities.mean(0)
        topics, tables = unit(known.activities - centre), []
        for position, (look, chances) in enumerate(zip(looks, activity_probabilities(looks), strict=True)):
            nearby = [text for own in candidates[max(position - 1, 0) : position + 2] for text in own]
            rows = []
            for sentence in sentences[position]:
                frame, stems = mean_row(look), _claims(sentence)
                tags = known.tagger[[known.stems[stem] for stem in stems if stem in known.stems]]
                others = {stem for text in nearby if text != sentence for stem in _claims(text)}
                rivals = np.logaddexp.reduce(SCALE * known.activities @ (frame - known.mean_frame))
                found = {
                    "contrast": SCALE * embedded[sentence] @ (frame - known.mean_frame) - rivals,
                    "words": sigmoid(tags @ np.append(unit(frame), 1)).sum() / max(len(tags), 1),
                    "length": np.log1p(len(stems)),
                    "topic": unit(embedded[sentence] - centre) @ (chances[: len(topics)] @ topics),
                    "support": len(stems & others) / max(len(stems), 1),
                    "static": is_static(sentence),
                    "quotes": bool(QUOTATION.search(sentence)),
                    "anonymous": sentence.startswith(ANYONE),
                    "unseen": has_people(sentence) and not has_people(candidates[position][0]),
                    "listed": chances[listed[sentence]] if sentence in listed else 0,
                    "rival": chances[: len(topics)].max() if sentence in listed else 0,
                }
                rows.append([found[name] for name in FEATURES])
            tables.append(np.array(rows, float).reshape(-1, len(FEATURES)))
        return tables


def activity_probabilities(looks: Sequence[Look]) -> NDArray[np.float64]:
    """Return ``(scenes, phrases)`` probabilities. Half of the evidence is from the scenes that are like each one.

    One frame of a sport may look like anything, and a whole video of it does not.
    """
    known, probabilities = knowledge(), np.zeros((len(looks), len(knowledge().members)))
    if seen := [position for position, look in enumerate(looks) if look]:
        frames = np.stack([mean_row(looks[position]) for position in seen])
        context = _softmax(CONTEXT_SCALE * frames @ frames.T) @ frames
        logits = SCALE * ((frames + context) / 2 - known.mean_frame / 4) @ known.activities.T
        probabilities[seen] = _softmax(logits) @ known.members.T
    return probabilities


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


def sigmoid(logits: NDArray[np.floating]) -> NDArray[np.floating]:
    """Turn logits into probabilities."""
    return np.exp(-np.logaddexp(0, -logits))


def _claims(sentence: str) -> set[str]:
    """Return the content stems outside quotations."""
    return set(content_stems(QUOTATION.sub("", sentence)))


def _softmax(logits: NDArray[np.floating]) -> NDArray[np.floating]:
    return np.exp(logits - np.logaddexp.reduce(logits, -1, keepdims=True))


def unit(rows: NDArray[Any]) -> NDArray[Any]:
    """Scale vectors to unit length."""
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True).clip(1e-12)
