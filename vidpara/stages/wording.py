"""Making one plain sentence of a small model's English answer. No word is ever inflected."""

import re

from vidpara.text.cleanup import first_sentences
from vidpara.text.english import SHOWS
from vidpara.text.tokens import QUOTATION, split_sentences

ANYONE = "A person is"  # An answer about the action is begun for the model, so that a verb comes next.

_PEOPLE = re.compile(
    r"\b(?:(?:wo)?m[ae]n|lad(?:y|ies)|child(?:ren)?|person|people|someone|crowd|couple(?! of)|hands?(?!-)"
    r"|baby(?= (?:[io][ns]|\w+ing) )"
    r"|(?:boy|girl|kid|toddler|chef|worker|athlete|dancer|singer|musician|surfer|skateboarder|(?<!record )player)s?)\b"
)
_ADULT = re.compile(rf"(?:A|{SHOWS}a) (?:young )?(?P<noun>man|woman)\b(?! and )")
_GROUP = re.compile(r"(?:a group of|two|three|four|several) (?:\w+ )?(?:people|men|women|children)\b", re.IGNORECASE)
_POSSESSIVE = re.compile(r"\b(?:he|his|him|she|her|they|their|them)(?:sel\w+)?\b")
_SECOND_VERB = re.compile(r"(?:,| and) (?!standing|sitting|lying|wearing|looking)\w+ing\b")
_SLIDE = re.compile(r"\bpresentation slide\b|shows a slide\b")
_POSTURE = re.compile(r"\b(?:standing|sitting|lying|stands|sits|wearing|gathered)\b")
_FRAMING = re.compile(
    r"^(?:The (?:video|image) shows )?(?:an? (?:close-up|view|screenshot)(?: shot| view)? of )?", re.I
)
_TITLE_CARD = re.compile(r"""^An? (?:\w+,? ){0,4}(?:screen|background) with [\w ]*(?:text|words?)[\w ]*,? (?=["'])""")
_CLAUSE_END = re.compile(
    r"(?<!small)(?<!large), (?=(?:an?|and|with|one|all|who|which|possibly|likely|\w+ing|\w+ed (?:by|with|against))\b)"
)
_CUT_LIST = re.compile(r"( with [\w ,]+), (an? \w+(?: \w+)?|\w+s)\.?$")  # Cut before its "and".
_SHORTEST_CLAUSE = 25  # In characters. An earlier comma lies inside the subject.
_SUBORDINATE = re.compile(r" (?:that|which|who|where|while|as) .*")
_FINITE_VERB = re.compile(
    r"\b(?:is|are|has|have|sits?|stands?|lies?|rests?|hangs?|shows|displays|says|reads|holds|walks|plays|runs|rides|wears"
    r"|looks|talks|speaks|sings|drives|jumps|performs|poses|smiles|swims|uses|takes|makes|prepares)\b"
)


def sentence_end(answer: str) -> int | None:
    """Find where an answer's first sentence or line ends, if another has begun."""
    text = answer.lstrip()
    line, newline, _ = text.partition("\n")
    first, *rest = split_sentences(line) or [""]
    return len(answer) - len(text) + len(first) if rest or newline else None


def clause_end(answer: str) -> int | None:
    """Find where an answer's first clause or first quotation ends. What follows is often invented."""
    quoted = QUOTATION.search(answer)
    opened = quoted.start() if quoted else (answer + '"').index('"')
    comma = _CLAUSE_END.search(answer, _SHORTEST_CLAUSE, opened)
    ends = [comma.start() if comma else None, quoted.end() if quoted else None, sentence_end(answer)]
    return min(filter(None, ends), default=None)


def as_sentence(answer: str, finished: bool, whole: bool = False) -> str:
    """Make a sentence of an answer's first clause, or of the `whole` of it.

    Examples:
        >>> as_sentence(" A close-up of a red car on a wet road, with a dog in the", finished=False)
        'The video shows a red car on a wet road.'
    """
    if not whole and (end := clause_end(answer)):
        answer, finished = answer[:end], True
    answer = answer if whole else _CUT_LIST.sub(r"\1 and \2", answer)
    if answer.count('"') % 2:  # The token limit fell inside a title.
        answer, finished = answer + '…"', True
    text = _FRAMING.sub("", answer.strip()).replace("slide from a presentation", "slide")
    sentence = first_sentences(_TITLE_CARD.sub("The words ", text[:1].upper() + text[1:]), finished, 1)
    if not sentence or _FINITE_VERB.search(_SUBORDINATE.sub("", QUOTATION.sub("", sentence))):
        return sentence
    is_name = re.match(r"(?!An? |The )(?:[A-Z]{2}|\w+ [A-Z])", sentence)
    return SHOWS + (sentence if is_name else sentence[0].lower() + sentence[1:])


def fence_end(answer: str) -> int | None:
    """Find where a block of code ends."""
    return answer.index("```") if "```" in answer else None


def as_reading(*transcripts: tuple[str, bool]) -> str:
    r"""Make a sentence of the lines that are in all `transcripts` of a slide. Each comes with whether it is finished.

    Examples:
        >>> as_reading(("- Sales grew\n- Costs fell.\n- A lie\n- Hir", False), ("sales grew - costs fell - Hir", False))
        'It reads: "Sales grew; Costs fell".'
    """
    (first, finished), *others = transcripts
    lines = [line.strip().removeprefix("- ").strip(" •*.") for line in first.splitlines()[: None if finished else -1]]
    agreed = [line for line in lines if line and all(line.lower() in other.lower() for other, _ in others)]
    text = "; ".join(dict.fromkeys(agreed)).replace('"', "'")
    return text and f'It reads: "{text}".'


def with_actor(sentence: str, description: str, noun: str | None, is_activity: bool) -> str:
    """Say who acts, as far as two models agree on it.

    Args:
        sentence: A candidate.
        description: The VLM's description of its scene.
        noun: ``"man"`` or ``"woman"``, if the image-text model clearly sees one rather than the other.
        is_activity: Whether the sentence is a listed activity, which a whole group may be doing.
    """
    if _POSSESSIVE.search(sentence):
        return sentence
    if sentence.startswith(ANYONE):
        if is_activity and _GROUP.match(description.removeprefix(SHOWS)):
            return "People are" + sentence.removeprefix(ANYONE)
        if (named := _ADULT.match(description)) and named["noun"] == noun:
            return f"A {noun} is" + sentence.removeprefix(ANYONE)
    elif (named := _ADULT.match(sentence)) and named["noun"] != noun:
        return sentence[: named.start("noun")].removesuffix("young ") + "person" + sentence[named.end("noun") :]
    return sentence


def has_people(sentence: str) -> bool:
    """Tell whether a sentence names a person or their hands, outside what it quotes."""
    return bool(_PEOPLE.search(QUOTATION.sub("", sentence).lower()))


def is_title(description: str) -> bool:
    """Tell whether a description is of text and nobody, as that of a slide or a title card is."""
    return bool(QUOTATION.search(description) or _SLIDE.search(description)) and not has_people(description)


def is_static(sentence: str) -> bool:
    """Tell whether a sentence only says what or where something is."""
    if _SECOND_VERB.search(sentence):
        return False
    return bool(_POSTURE.search(sentence)) or (sentence.startswith(SHOWS) and not is_title(sentence))
