"""A word-level vocabulary that remembers how each word is written."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Self

from vidpara.records import FULL_STOPS
from vidpara.text.tokens import PUNCTUATION, detokenize, split_clitic, tokenize

SPECIALS = ("<pad>", "<start>", "<end>", "<unknown>")
PAD, START, END, UNKNOWN = range(len(SPECIALS))


class Vocabulary:
    """Maps words to ids without regard to case, and ids back to each word's usual spelling.

    Args:
        words: The words after the special tokens, as they are written inside a sentence.
    """

    def __init__(self, words: Sequence[str]) -> None:
        self.words = list(words)
        self._tokens = [*SPECIALS, *words]
        self._ids = {token.lower(): index for index, token in enumerate(self._tokens)}
        # A model that learned without symbols goes on reading "$5" as "5", and not as an unknown word.
        self._plain = all(tokenize(word, symbols=False) == [word] for word in words)

    def __len__(self) -> int:
        return len(self._tokens)

    def __getitem__(self, index: int) -> str:
        return self._tokens[index]

    @classmethod
    def build(cls, texts: Iterable[str], min_count: int = 1) -> Self:
        """Return the vocabulary of the words that occur at least `min_count` times in `texts`."""
        return cls([]).grown(texts, min_count)

    def grown(self, texts: Iterable[str], min_count: int = 1) -> Self:
        """Return a copy with the words that occur `min_count` times in `texts` added. Known words keep their ids."""
        counts: Counter[str] = Counter()
        spellings: dict[str, Counter[str]] = defaultdict(Counter)
        for text in texts:
            tokens = self._split(text)
            counts.update(token.lower() for token in tokens)
            for before, token in pairwise(tokens):
                if before not in FULL_STOPS:  # A sentence's first word says nothing of its case.
                    spellings[token.lower()][token] += 1
        new = [word for word, count in counts.items() if count >= min_count and word not in self._ids]
        new.sort(key=lambda word: (-counts[word], word))
        return type(self)(
            [*self.words, *(max(spellings[word], key=spellings[word].__getitem__, default=word) for word in new)]
        )

    def encode(self, text: str, max_words: int | None = None) -> list[int]:
        """Return the ids and then END. A text cut at `max_words` gets no END, since it did not end there."""
        tokens = tokenize(text, symbols=False) if self._plain else self._split(text)
        ids = [self._ids.get(token.lower(), UNKNOWN) for token in tokens]
        return [*ids, END] if max_words is None or len(ids) <= max_words else ids[:max_words]

    def decode(self, ids: Iterable[int]) -> str:
        """Return the text of `ids`, without the special tokens."""
        return detokenize([self._tokens[index] for index in ids if index >= len(SPECIALS)])

    def punctuation(self) -> frozenset[int]:
        """Return the ids of the full stops and commas."""
        return frozenset(self._ids[mark] for mark in PUNCTUATION if mark in self._ids)

    def content(self, ids: Iterable[int]) -> list[int]:
        """Return `ids` without punctuation and END: the tokens that CIDEr counts."""
        return [index for index in ids if index != END and self._tokens[index] not in PUNCTUATION]

    def finished(self, ids: Sequence[int]) -> list[int]:
        """Return the `ids` that belong to the `sentences`."""
        return [ids[position] for sentence in self.sentences(ids) for position in sentence]

    def sentences(self, ids: Sequence[int]) -> list[range]:
        """Find each sentence's positions. One that the word limit cut off is dropped, unless it is the only one."""
        found, start = [], None
        for position, index in enumerate(ids):
            token = self._tokens[index]
            if start is None:
                start = position if index != END and token not in PUNCTUATION else None
            elif index == END or token in FULL_STOPS:
                found.append(range(start, position + (index != END)))
                start = None
            if index == END:
                break
        return found or ([] if start is None else [range(start, len(ids))])

    def _split(self, text: str) -> list[str]:
        """Tokenize, and split "man's" in two unless it is a known word."""
        pieces = ([word] if word.lower() in self._ids else split_clitic(word) for word in tokenize(text))
        return [piece for some in pieces for piece in some]
