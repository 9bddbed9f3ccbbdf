"""Turning separate captions into running prose, by rule."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import cycle

from vidpara.records import Caption
from vidpara.selection.key_speech import with_key_speech
from vidpara.stages.clauses import PRONOUNS, Activity, listed, simple_present
from vidpara.storage.pretrained import Pretrained
from vidpara.text.content import content_stems
from vidpara.text.languages import looks_english
from vidpara.text.tokens import split_sentences

_SHOWS = "The video shows "
_LEAD_INS = [
    "We then see ",
    "The scene changes to ",
    "This is followed by ",
    "The next shot shows ",
    "The video goes on to show ",
]
_OPENS_WITH_A_NOUN = re.compile(r"(?:An?|The|Two|Three|Four|Several) (?!.*\bthen\b)")
_CONNECTIVES = ["Then ", "Next, ", "After that, ", "Later, "]


@dataclass
class Narrator(Pretrained):
    """A writer that needs no model. It adds pronouns and "then", and drops phrases that were just said.

    It adds no fact, since it only rewords. It knows English captions such as "A man is opening a door", and leaves
    every other sentence as it is. The key sentences of any speech are merged in, word for word.

    Example:
        >>> captions = [Caption("A man is sitting on a bed."), Caption("A man is sitting on a bed, reading a book.")]
        >>> [caption.text for caption in Narrator().write(captions)]
        ['A man is sitting on a bed.', 'He then reads a book.']
    """

    def write(self, captions: Sequence[Caption], speech: Sequence[Caption] = ()) -> list[Caption]:
        """Return the `captions` reworded, with their times and scores, and with the key sentences of `speech`."""
        story, written = _Story(), list[Caption]()
        for position, caption in enumerate(captions):
            is_last = position == len(captions) - 1
            sentences = enumerate(split_sentences(caption.sentence))
            told = [story.tell(text, _connective(len(written), is_last) if i == 0 else "") for i, text in sentences]
            if any(told):
                written.append(replace(caption, text=" ".join(filter(None, told))))
            elif written and written[-1].end == caption.start:
                written[-1] = replace(written[-1], end=caption.end)
        return with_key_speech(written, speech) if speech else written


@dataclass
class _Story:
    """What the reader knows so far: who the last sentence was about, and what they were said to be doing."""

    last: Activity | None = None
    actions: list[set[str]] = field(default_factory=list)
    used_pronoun: bool = False
    lead_ins: Iterator[str] = field(default_factory=lambda: cycle(_LEAD_INS))

    def tell(self, sentence: str, connective: str) -> str:
        """Reword a sentence to follow the earlier ones. Return nothing if it says nothing new."""
        if (activity := Activity.of(sentence)) is None:
            self.last = None
            if not (connective and _OPENS_WITH_A_NOUN.match(sentence) and looks_english(sentence)):
                return sentence
            if sentence.startswith(_SHOWS):
                return next(self.lead_ins) + sentence.removeprefix(_SHOWS)
            return connective + sentence[:1].lower() + sentence[1:]
        if self.last is None or not _same_actor(self.last, activity):
            self.last, self.actions, self.used_pronoun = activity, list(map(_content, activity.actions)), False
            return _sentence(connective, activity.subject, activity, activity.actions) if connective else sentence
        new = [action for action in activity.actions if not any(_content(action) <= old for old in self.actions)]
        self.actions = list(map(_content, activity.actions))
        return _sentence(connective, self._reference(self.last), self.last, new) if new else ""

    def _reference(self, activity: Activity) -> str:
        """Name the actor again. "They" for one person is clear only straight after "the person"."""
        pronoun = PRONOUNS[activity.actor.noun]
        if pronoun != "they" or activity.actor.is_plural:
            return pronoun
        self.used_pronoun = not self.used_pronoun
        return pronoun if self.used_pronoun else f"the {activity.actor.noun}"


def _same_actor(known: Activity, new: Activity) -> bool:
    """Whether a subject adds nothing to the last one. "A man in red" may be someone else than "a man"."""
    if known.actor.is_plural or new.actor.is_plural:
        return known.subject == new.subject
    return new.actor.noun in (known.actor.noun, "person") and _content(new.subject) <= _content(known.subject)


def _connective(position: int, is_last: bool) -> str:
    if position == 0:
        return ""
    if is_last and position > 2:
        return "Finally, "
    return _CONNECTIVES[(position - 1) % len(_CONNECTIVES)]


def _sentence(connective: str, subject: str, activity: Activity, actions: list[str]) -> str:
    plural = activity.actor.is_plural or subject == "they"
    subject = (subject[:1].lower() + subject[1:]).replace("a group of ", "several ")
    opening = (
        f"{subject} then" if connective == "Then " and " " not in subject.removeprefix("the ") else connective + subject
    )
    text = f"{opening} {listed([simple_present(action, plural) for action in actions])}."
    return text[:1].upper() + text[1:]


def _content(text: str) -> set[str]:
    return set(content_stems(text))
