"""The little English grammar that captions need: who a sentence is about, and what they are doing."""

import re
from typing import NamedTuple, Self

PRONOUNS = (
    dict.fromkeys(["man", "boy"], "he")
    | dict.fromkeys(["woman", "girl", "lady"], "she")
    | dict.fromkeys(["person", "child", "people", "men", "women", "boys", "girls", "children"], "they")
)
_SINGULAR = {"man", "boy", "woman", "girl", "lady", "person", "child"}
POSTURES = ("standing", "sitting", "lying")

_SUBJECT = re.compile(
    r"(?P<determiner>a group of|an?|the|two|three|four|several) (?:(?!(?:of|with|and|in|on|at) )[\w-]+,? ){0,2}?"
    rf"(?P<noun>{'|'.join(PRONOUNS)})\b",
    re.IGNORECASE,
)
_PROGRESSIVE = re.compile(r"(?P<subject>[^,\"]+?) (?P<verb>is|are) (?P<predicate>[a-z]+ing\b[^\"]*?)\.?")
_PARTICIPLE_BREAK = re.compile(r"(?:,| and|, and|,? while)(?: then)?(?: is| are)? (?=[a-z]+ing\b)")
# After "and", a word in -ing may also be a noun or open one: "a sofa and dining table".
_NOUN_IN_ING = re.compile(
    r"(?:\w*thing|ceiling|clothing|building|railing|lighting|flooring|bedding|siding|frosting|icing|topping)\b"
    r"|\w+ing (?:room|table|area|board|machine|pan|pot|bowl|pin|pool|cart|bag|utensil|oil|chair|gear|glove|shoe)s?\b"
)


class Actor(NamedTuple):
    """The person or people that a caption opens with, such as ``Actor("Two", "men")``."""

    determiner: str
    noun: str

    @classmethod
    def of(cls, text: str) -> Self | None:
        """Read the subject at the start of `text`, without its adjectives. Return None if that is not a person."""
        found = _SUBJECT.match(text)
        return cls(found["determiner"].capitalize(), found["noun"].lower()) if found else None

    @property
    def is_plural(self) -> bool:
        """Whether there are several people."""
        return self.noun not in _SINGULAR

    def doing(self, actions: list[str]) -> str:
        """Write a sentence that introduces this actor: "A man is sitting on a bed and reading a book"."""
        subject = f"{self.determiner} {self.noun} are" if self.is_plural else f"A {self.noun} is"
        return f"{subject} {listed(actions)}."


class Activity(NamedTuple):
    """A caption of the form "A man in a hat is sitting on a bed, reading a book".

    Attributes:
        subject: Everything before the verb.
        actor: Who that is.
        actions: The phrases that open with a participle.
    """

    subject: str
    actor: Actor
    actions: list[str]

    @classmethod
    def of(cls, sentence: str) -> Self | None:
        """Parse a sentence. Return None if it has any other form, or holds a second main clause."""
        found, actor = _PROGRESSIVE.fullmatch(sentence), Actor.of(sentence)
        if not found or not actor or re.search(r"\b(?:he|she|they)\b", found["predicate"]):
            return None
        if actor.is_plural != (found["verb"] == "are"):  # As in "A man and a woman are".
            return None
        actions = split_actions(found["predicate"])
        if any(re.search(r"\b(?:is|are|has|have|appears?|seems?)\b", action) for action in actions):
            return None
        return cls(found["subject"], actor, actions)


def split_actions(text: str) -> list[str]:
    """Split "sitting on a bed and reading a book" before each participle that follows a comma or a conjunction."""
    actions, start = [], 0
    for found in _PARTICIPLE_BREAK.finditer(text):
        if not _NOUN_IN_ING.match(text, found.end()):
            actions.append(text[start : found.start()])
            start = found.end()
    return [*actions, text[start:]]


def simple_present(action: str, plural: bool) -> str:
    """Turn "opening a door" into "opens a door", or for a `plural` subject "open a door"."""
    from lemminflect import getInflection, getLemma

    participle, space, rest = action.partition(" ")
    lemma = getLemma(participle, "VERB")[0]
    if lemma == "be":
        return f"{'are' if plural else 'is'} {action}"
    return f"{lemma if plural else getInflection(lemma, 'VBZ')[0]}{space}{rest}"


def listed(phrases: list[str]) -> str:
    """Join phrases as "a, b and c"."""
    return " and ".join(filter(None, [", ".join(phrases[:-1]), phrases[-1]]))
