"""The stages behind VPCSum's baselines: two unsupervised summarizers, and the true segments."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from vidpara.errors import DataError
from vidpara.records import Caption, Segment
from vidpara.storage.pretrained import Pretrained
from vidpara.text.content import bag_of_words
from vidpara.text.ids import IdIndex
from vidpara.text.tokens import words
from vidpara.video.source import Video

if TYPE_CHECKING:
    from vidpara.data import ParagraphDataModule


@dataclass
class LexRank(Pretrained):
    """Continuous LexRank (Erkan and Radev 2004): PageRank over the captions' TF-IDF similarities.

    Attributes:
        damping: PageRank's probability of following a link.
    """

    damping: float = 0.85

    def score(self, captions: Sequence[Caption]) -> list[float]:
        """Return the centrality of each of the `captions`. The most central scores 1."""
        bags = bag_of_words([words(caption.text) for caption in captions], idf=True)
        links = bags @ bags.T
        links /= links.sum(1, keepdims=True).clip(1e-12)
        ranks = np.linalg.solve(np.eye(len(links)) - self.damping * links.T, np.ones(len(links)))
        return (ranks / ranks.max(initial=1e-12)).tolist()


@dataclass
class LSA(Pretrained):
    """Steinberger and Ježek 2004: a caption's length in the space of the main topics, from 0 to 1.

    Attributes:
        cutoff: A topic counts if its singular value is at least this share of the largest.
    """

    cutoff: float = 0.5

    def score(self, captions: Sequence[Caption]) -> list[float]:
        """Return the weight of each of the `captions` in the main topics."""
        bags = bag_of_words([words(caption.text) for caption in captions], idf=True)
        loadings, strengths, _ = np.linalg.svd(bags, full_matrices=False)
        main = strengths >= self.cutoff * strengths.max(initial=0)
        return np.linalg.norm(loadings[:, main] * strengths[main], axis=1).tolist()


@dataclass
class TrueSegments(Pretrained):
    """A proposer that returns the annotated segments.

    Attributes:
        segments: Each video's ``[start, end]`` pairs, by id.
    """

    segments: dict[str, list[list[float]]]

    def __post_init__(self) -> None:
        self._index = IdIndex(self.segments)

    @classmethod
    def of(cls, data: "ParagraphDataModule") -> Self:
        """Return a proposer with the events of every split of `data`."""
        examples = [example for examples in data.splits.values() for example in examples]
        return cls({example.id: [[span.start, span.end] for span in example.spans] for example in examples})

    def propose(self, video: Video) -> list[Segment]:
        """Return the segments that are recorded under the id of `video`."""
        if (found := self._index.find(video.id or "")) is None:
            raise DataError(f"{video}: its true segments are not known. Add them, or use a proposer that finds them.")
        return [Segment(start, end) for start, end in self.segments[found]]
