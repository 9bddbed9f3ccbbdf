"""Rules that decide which captions repeat a chosen one.

Sentence embeddings and word overlap both miss them: "turns on" and "turns off", or "the dog chases the cat" and
its reverse. The word lists are English, but for the common negations. Digits and word order count in any language.

A rule compares one caption with all the others at once, through an inverted index or a matrix product, so that
selection stays fast on thousands of captions. Captions are named by their positions in a list.
"""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
import regex
from numpy.typing import NDArray

from vidpara.text.content import content_stems, stem
from vidpara.text.tokens import QUOTATION, ngrams, words

_FILLERS = """
    a an the this that these those some am is are was were be been being has have had do does did
    and then also very there who which it its of person someone somebody seen shown
"""
_SAME_ACTOR = dict.fromkeys(["he", "him", "his", "guy"], "man") | dict.fromkeys(["she", "her", "lady"], "woman")

# Words that change the event by their mere presence.
_NEGATIONS = """
    not no never none nobody nothing neither nor without cannot
    stop fail try refuse pretend almost nearly barely avoid
    nicht kein keine keinen nie ohne pas jamais sans non nunca sin não sem senza niet geen inte ikke değil tidak không
    не нет ни без δεν لا لم لن ليس לא नहीं 안 못 不 没 沒 别 別 未 无 無
"""
_COUNTS = """
    zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen
    eighteen nineteen twenty thirty forty fifty sixty seventy eighty ninety hundred thousand million dozen
    half quarter once twice both first second third fourth fifth sixth seventh eighth ninth tenth last
    another other again
"""
_SYMBOL = regex.compile(r"[\p{S}%]|(?<!\w)-(?=\d)")

# Each line holds alternatives that exclude each other. Words joined by "/" mean the same.
_ALTERNATIVES = """
    in/into/inside/enter out/outside/exit/leave on/onto off under/below/beneath over/above behind front beside/next
    to/toward/towards/approach from/away
    up/upward/upstairs/raise/lift/rise/ascend down/downward/downstairs/lower/drop/fall/descend
    left right
    forward/forth back/backward
    clockwise counterclockwise/anticlockwise
    north south east west
    top/upper bottom
    before after while/during
    open close/shut
    start/begin finish/end
    push pull
    add/put/place/insert remove/take
    give/send receive
    buy sell
    win lose
    throw catch
    sit stand lie/lay kneel
    increase/more decrease/reduce/less
    tighten loosen
    fill/full empty
    arrive depart
    fast/quickly slow/slowly
    big/large small/little
    high/tall/long low/short
    hot/warm/heat cold/cool
    wet dry
    black white red green blue yellow orange purple pink brown grey/gray
    man/men woman/women boy girl baby
    i/me/my we/us/our you/your they/them/their
    second minute hour day week month year
    teaspoon/tsp tablespoon/tbsp cup
"""
_REVERSING_PREFIXES = ("un", "dis", "de")

_FILLER_WORDS = frozenset(_FILLERS.split())
_DECISIVE = frozenset(map(stem, [*_NEGATIONS.split(), *_COUNTS.split(), "by"]))  # "By" marks a passive.
_GROUPS = [
    {stem(word): choice for choice in line.split() for word in choice.split("/")}
    for line in _ALTERNATIVES.strip().splitlines()
]
Mask = NDArray[np.bool_]
Repeats = Callable[[int, Mask], Mask]  # Given a chosen caption and a mask of others: those of them that repeat it.
Tokens = Sequence[tuple[str, ...]]  # Each caption's words.

EMBEDDING_BLOCK = 256  # How many captions are compared with all the others in one matrix product.
ROWS_BEFORE_BLOCK = 8  # A block pays off only if many of its rows are needed, so the first few are computed singly.
MIN_OVERLAP = 0.75  # The Dice coefficient below which a caption is no repeat of a longer one that has all its terms.


class Statement(NamedTuple):
    """What a sentence states.

    Attributes:
        terms: Its stems in order, without articles and auxiliary verbs.
        qualifiers: Its numbers, negations, symbols and the like. Two sentences about one event have the same ones.
    """

    terms: tuple[str, ...]
    qualifiers: tuple[str, ...]

    @classmethod
    def of(cls, text: str) -> "Statement":
        """Analyze the sentence `text`."""
        tokens = ["not" if word.endswith("n't") else _SAME_ACTOR.get(word, word) for word in words(text)]
        # An English article never ends a sentence, but a German "an" does.
        terms = tuple(map(stem, [word for word in tokens[:-1] if word not in _FILLER_WORDS] + tokens[-1:]))
        qualifiers = [term for term in terms if _DECISIVE.intersection(term.split("-")) or _has_numeral(term)]
        return cls(terms, (*qualifiers, *_SYMBOL.findall(text)))

    def contradicts(self, other: "Statement") -> bool:
        """Whether `other` differs in a number, a negation, a direction or the like, or in who does what."""
        if self.qualifiers != other.qualifiers or _shared_terms(self, other) != _shared_terms(other, self):
            return True
        ours, theirs = Counter(self.terms) - Counter(other.terms), Counter(other.terms) - Counter(self.terms)
        if any(p + a == b or p + b == a for a in ours for b in theirs for p in _REVERSING_PREFIXES):
            return True
        choices = ([{group[term] for term in own if term in group} for own in (ours, theirs)] for group in _GROUPS)
        return any(first - second and second - first for first, second in choices)


def _shared_terms(first: Statement, second: Statement) -> list[str]:
    """List the terms that both have, in the order of the first."""
    shared = set(second.terms)
    return [term for term in dict.fromkeys(first.terms) if term in shared]


@lru_cache(maxsize=2**16)
def _has_numeral(term: str) -> bool:
    return any(unicodedata.numeric(character, None) is not None for character in term)


class Overlap:
    """An inverted index that counts the distinct terms that captions share.

    Attributes:
        sizes: The number of distinct terms in each caption.
    """

    def __init__(self, captions: Iterable[Iterable[Hashable]]) -> None:
        self._terms = [set(terms) for terms in captions]
        self.sizes = np.array([len(terms) for terms in self._terms])
        positions = defaultdict(list)
        for position, terms in enumerate(self._terms):
            for term in terms:
                positions[term].append(position)
        self._positions = {term: np.array(found) for term, found in positions.items()}

    def shared_with(self, position: int) -> NDArray[np.int64]:
        """Count the terms that each caption shares with the one at `position`."""
        found = [self._positions[term] for term in self._terms[position]]
        return np.bincount(np.concatenate([np.zeros(0, int), *found]), minlength=len(self.sizes))


def never(chosen: int, among: Mask) -> Mask:
    """Count nothing as a repeat."""
    return np.zeros_like(among)


def by_trigram(tokens: Tokens) -> Repeats:
    """Build VPCSum's rule: three words in a row in common, or identical captions of fewer words."""
    trigrams = Overlap(ngrams(caption, 3) or [caption] for caption in tokens)
    return lambda chosen, among: among & (trigrams.shared_with(chosen) > 0)


def by_content(texts: Sequence[str], share: float, one_of_each_action: bool) -> Repeats:
    """Build the rule: three content words in a row, a `share` of all the content words or, if asked, the first two.

    Captions that quote different texts, such as two slides' titles, are never repeats.
    """
    stems = [content_stems(text) for text in texts]
    bags, trigrams = Overlap(stems), Overlap(ngrams(caption, 3) for caption in stems)
    openings = _number(tuple(caption[:2]) for caption in stems)
    quoted = _number(tuple(QUOTATION.findall(text.casefold())) for text in texts)
    has_content, needed = bags.sizes > 0, share * bags.sizes

    def repeats(chosen: int, among: Mask) -> Mask:
        found = (bags.shared_with(chosen) >= needed) | (trigrams.shared_with(chosen) > 0)
        found |= one_of_each_action & (openings == openings[chosen])
        return among & has_content & found & (quoted == quoted[chosen])

    return repeats


def by_meaning(embeddings: NDArray[np.float32], cosine: float) -> Repeats:
    """Build the rule: unit vectors with at least this cosine."""
    requests: Counter[int] = Counter()

    @cache
    def block(number: int) -> NDArray[np.uint8]:  # As bits, 20,000 captions take 50 MB.
        rows = embeddings[number * EMBEDDING_BLOCK : (number + 1) * EMBEDDING_BLOCK]
        return np.packbits(rows @ embeddings.T >= cosine, axis=1)

    def repeats(chosen: int, among: Mask) -> Mask:
        number, row = divmod(chosen, EMBEDDING_BLOCK)
        if np.count_nonzero(among) <= EMBEDDING_BLOCK:
            found = np.zeros_like(among)
            found[among] = embeddings[among] @ embeddings[chosen] >= cosine
            return found
        requests[number] += 1
        if requests[number] <= ROWS_BEFORE_BLOCK:
            return among & (embeddings @ embeddings[chosen] >= cosine)
        return among & np.unpackbits(block(number)[row], count=len(among)).view(bool)

    return repeats


def by_event(statements: Sequence[Statement], embeddings: NDArray[np.float32] | None, cosine: float) -> Repeats:
    """Build the strict rule: the same terms in the same order, or close embeddings and no new information."""
    same = _number(statements)
    if embeddings is None:
        return lambda chosen, among: among & (same == same[chosen])
    qualifiers = _number(statement.qualifiers for statement in statements)
    terms, close = Overlap(statement.terms for statement in statements), by_meaning(embeddings, cosine)

    def repeats(chosen: int, among: Mask) -> Mask:
        found = among & (same == same[chosen])
        suspects = np.flatnonzero(close(chosen, among & ~found & (qualifiers == qualifiers[chosen])))
        if not len(suspects):
            return found
        shared, sizes = terms.shared_with(chosen)[suspects], terms.sizes[suspects]
        # Shared words alone make two embeddings close. To tell "sofa" for "couch" from "onion" for "carrot",
        # the part of the sentences that differs must reach the cosine too.
        overlap = 2 * shared / (sizes + terms.sizes[chosen])
        reworded = embeddings[suspects] @ embeddings[chosen] >= overlap + (1 - overlap) * cosine
        adds_nothing, adds_detail = shared == sizes, shared == terms.sizes[chosen]
        for suspect in suspects[(adds_nothing & (overlap >= MIN_OVERLAP)) | (reworded & ~adds_detail)]:
            found[suspect] = not statements[suspect].contradicts(statements[chosen])
        return found

    return repeats


def identical_or(rules: Sequence[Repeats], wordings: Iterable[Hashable], spans: NDArray[np.float64] | None) -> Repeats:
    """Build the rule: equal `wordings`, or any of the `rules`.

    With ``(captions, 2)`` `spans`, which are NaN where unknown, the `rules` skip captions that do not overlap in time.
    """
    wording = _number(wordings)

    def repeats(chosen: int, among: Mask) -> Mask:
        found = among & (wording == wording[chosen])
        if spans is not None:
            among = among & ~((spans[:, 1] <= spans[chosen, 0]) | (spans[chosen, 1] <= spans[:, 0]))
        for rule in rules:
            found |= rule(chosen, among & ~found)
        return found

    return repeats


def _number(values: Iterable[Hashable]) -> NDArray[np.int32]:
    """Give equal values equal numbers."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(value, len(numbers)) for value in values], np.int32)
