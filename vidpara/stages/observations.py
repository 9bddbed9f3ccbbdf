"""Making one scored sentence for each key frame from a small model's two answers about it."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from vidpara.records import Caption
from vidpara.stages.clauses import POSTURES, Actor, split_actions
from vidpara.text.cleanup import first_sentence
from vidpara.text.content import content_stems
from vidpara.text.tokens import QUOTATION

# Factors on the model's confidence.
UNCONFIRMED = 0.5  # For an action of which the frame's description has no word.
STANDING = 0.85  # For standing somewhere, which is the model's answer when it sees nothing happen.

SURE = 0.5  # The confidence at which a description may stand in for a doubtful action,
LONG_SCENE = 10.0  # in a scene of at least so many seconds.

_FRAMING = re.compile(r"^A close-up(?: shot| view)? of (?=\w)")
_CLAUSE_END = re.compile(r", (?=(?:an?|and|with|one|all|which|possibly|likely|\w+ing|\w+ed by|\w+ed with)\b)")
_CUT_LIST = re.compile(r"( with an? [\w ]+), (an? [\w ]+)$")
_TITLE_CARD = re.compile(r"""^An? (?:\w+,? ){0,4}(?:screen|background) with [\w ]*(?:text|words?)[\w ]*,? (?=["'])""")
_SUBORDINATE = re.compile(r" (?:that|which|who|where|while|as) .*")
_FINITE_VERB = re.compile(r"\b(?:is|are|sits?|stands?|lies?|rests?|hangs?|shows|displays|reads)\b")
_PLACE = re.compile(rf"\b(?:{'|'.join(POSTURES)}) (?:in|at|on) (?:an?|the) \w+(?: room| table)?(?=[,.]| in | with )")
_SHORTEST_CLAUSE = 25  # In characters. An earlier comma lies inside the subject.


class Observation(NamedTuple):
    """What a model said about one frame.

    Attributes:
        description: Its caption for the image, which ends without a full stop if it was cut off.
        confidence: Its confidence in that, from 0 to 1.
        action: What the person is doing, such as "opening a door", if there is a person.
        action_confidence: Its confidence in that.
    """

    description: str
    confidence: float
    action: str | None = None
    action_confidence: float = 1.0

    @property
    def subject_first(self) -> str:
        """The description without an opening "A close-up of"."""
        text = _FRAMING.sub("", self.description.strip())
        return text[:1].upper() + text[1:]

    @property
    def actor(self) -> Actor | None:
        """The person or people that the description is about."""
        return Actor.of(self.subject_first)


def to_captions(observations: Sequence[Observation], min_score: float = 0.0, full: bool = False) -> list[Caption]:
    """Write a caption with a ``visual_score`` for each scene of one video.

    Args:
        observations: What the model said about each scene.
        min_score: A frame that scores less, and is not the video's best, gets only its description, and nothing if
            the model is unsure of that too.
        full: Keep the whole of each description, after the action.
    """
    with_people = sum(seen.action is not None for seen in observations) / max(len(observations), 1)
    scores = [_score(seen, with_people) for seen in observations]
    places, min_score = _setting(observations, scores), min(min_score, max(scores, default=0.0))
    captions = []
    for position, (seen, score) in enumerate(zip(observations, scores, strict=True)):
        text = _about_scene(seen.subject_first, full)
        if score >= min_score and seen.actor and seen.action:
            action = seen.actor.doing([*places.get(position, []), *split_actions(seen.action)])
            text = f"{action} {text}" if full else action
        elif score < min_score and seen.confidence < SURE:
            text = ""
        captions.append(Caption(text, visual_score=score))
    return captions


def without_doubtful(captions: Sequence[Caption], min_score: float) -> list[Caption]:
    """Empty the captions of short scenes whose ``visual_score`` is under `min_score`, except the video's best."""
    least = min(min_score, max((caption.visual_score or 0.0 for caption in captions), default=0.0))

    def is_doubtful(caption: Caption) -> bool:
        return (caption.visual_score or 0.0) < least and (caption.end or 0.0) - (caption.start or 0.0) < LONG_SCENE

    return [replace(caption, text="") if is_doubtful(caption) else caption for caption in captions]


def _score(seen: Observation, with_people: float) -> float:
    if seen.action is None:  # In a video about people, a frame with neither a person nor a title matters little.
        return seen.confidence * (1.0 if QUOTATION.search(seen.description) else 1 - with_people**2)
    stems = set(content_stems(seen.action))
    confirmed = len(stems.intersection(content_stems(seen.description))) / max(len(stems), 1)
    weight = (UNCONFIRMED + (1 - UNCONFIRMED) * confirmed) * (STANDING if seen.action.startswith("standing") else 1)
    return seen.action_confidence * weight


def _setting(observations: Sequence[Observation], scores: Sequence[float]) -> dict[int, list[str]]:
    """Find the place that most descriptions name, such as "sitting at a desk", and the best caption to carry it."""
    places = {i: found[0] for i, seen in enumerate(observations) if (found := _PLACE.search(seen.description))}
    for place, count in Counter(places.values()).most_common(1):
        carriers = [i for i in places if places[i] == place and observations[i].action]
        if count > 1 and carriers:
            best = max(carriers, key=scores.__getitem__)
            action = observations[best].action or ""
            if not action.startswith(POSTURES) and content_stems(place)[-1] not in content_stems(action):
                return {best: [place]}
    return {}


def _about_scene(description: str, full: bool) -> str:
    """Make a sentence of a description's first clause, or of its words up to a title. The rest is often invented."""
    description += '…"' * (description.count('"') % 2)  # The token limit fell inside a title.
    finished, description = description.endswith("."), _TITLE_CARD.sub("The words ", description)
    ends = [found.end() for found in QUOTATION.finditer(description)][:1]
    ends = ends or [found.start() for found in _CLAUSE_END.finditer(description, _SHORTEST_CLAUSE)]
    if ends and not full:
        description, finished = _CUT_LIST.sub(r"\1 and \2", description[: ends[0]]), True
    sentence = first_sentence(description, finished)
    if not sentence or _FINITE_VERB.search(_SUBORDINATE.sub("", QUOTATION.sub("", sentence))):
        return sentence
    return f"The video shows {sentence[:1].lower()}{sentence[1:]}"
