"""Joining separate captions into running prose."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from vidpara.records import Caption
from vidpara.storage.pretrained import Pretrained
from vidpara.text.english import CONNECTIVES, SHOWS, WE_SEE, looks_english

_AGAIN = {"A man": "he", "A boy": "he", "A woman": "she", "A girl": "she"}
_AGAIN |= {"A person": "the person", "A child": "the child"}
_PEOPLE = re.compile(r"\b(?:m[ae]n|wom[ae]n|boys?|girls?|child|children|person|people|someone|another|other|group)\b")
_OPENS_WITH_A_NOUN = re.compile(r"(?:An?|The|Two|Three|Four|Several|People) (?!.*\bthen\b)")


@dataclass
class Narrator(Pretrained):
    """A writer that needs no model. It adds "then" and pronouns to English captions, and changes no other word.

    A pronoun stands only for the very subject of the caption before, when neither caption names anyone else.

    Examples:
        >>> captions = [Caption("A man is sitting on a bed."), Caption("A man is reading a book.")]
        >>> [caption.text for caption in Narrator().write(captions)]
        ['A man is sitting on a bed.', 'Then he is reading a book.']
    """

    takes_key_speech: ClassVar[bool] = True

    def write(self, captions: Sequence[Caption], speech: Sequence[Caption] = ()) -> list[Caption]:
        """Return the `captions` joined up, with their times and scores. Those that were heard stay as they are."""
        written = list(captions)
        seen = [position for position, caption in enumerate(captions) if caption.sentence and not caption.heard]
        *middle, last = CONNECTIVES
        for count, position in enumerate(seen[1:]):
            connective = last if position == seen[-1] and count > 1 else middle[count % len(middle)]
            text = _following(captions[seen[count]].sentence, captions[position].sentence, connective)
            written[position] = replace(captions[position], text=text)
        return written


def _following(before: str, sentence: str, connective: str) -> str:
    if sentence.startswith(SHOWS):
        return connective + WE_SEE + sentence.removeprefix(SHOWS)
    if not (_OPENS_WITH_A_NOUN.match(sentence) and looks_english(sentence)):
        return sentence
    subject, verb, rest = sentence.partition(" is ")
    alone = all(len(_PEOPLE.findall(text)) == 1 for text in (before, sentence))
    if subject in _AGAIN and before.startswith(f"{subject} ") and alone:
        return connective + _AGAIN[subject] + verb + rest
    return connective + sentence[0].lower() + sentence[1:]
