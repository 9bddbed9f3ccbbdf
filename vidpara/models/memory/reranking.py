"""Choosing among a captioner's own samples by the CIDEr that each can be expected to score on the video."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from vidpara.models.search import Decoded, Search, Stepper, decode
from vidpara.text.cider import LENGTH_SIGMA, ORDERS

_HASH_BASE = np.uint64(0x9E3779B97F4A7C15)  # N-grams are compared by a 64-bit polynomial hash.
RIDGE = 1.5  # λ, for inputs of unit length.
MAX_RANK = 256  # Principal components kept, so that the size grows only linearly with the training set.
TEMPERATURE = 0.4
MAX_ROWS = 1024  # Texts decoded at once, which bounds the memory.

Ids = Sequence[int]


class _Counts(NamedTuple):
    """One row for each distinct n-gram of each text, sorted by hash and then by text."""

    hashes: NDArray[np.uint64]
    texts: NDArray[np.int64]
    orders: NDArray[np.int64]
    counts: NDArray[np.int64]


class CiderIndex:
    """Gives the scores that `CiderScorer` would give for each video in turn, visiting only shared n-grams.

    Args:
        corpus: Each video's references, as token ids. Document frequencies are counted over it too.
    """

    def __init__(self, corpus: Sequence[Sequence[Sequence[int]]]) -> None:
        references = [text for texts in corpus for text in texts]
        self._sizes = np.array([len(texts) for texts in corpus])
        self._lengths = _bigram_counts(references)
        self._postings = postings = _count_ngrams(references)
        self._hashes, starts = np.unique(postings.hashes, return_index=True)
        self._bounds = np.append(starts, len(postings.hashes))
        videos = np.repeat(np.arange(len(corpus)), self._sizes)[postings.texts]
        self._idf = np.log(len(corpus) / np.add.reduceat(_is_new(postings.hashes, videos).astype(int), starts))
        weights = postings.counts * np.repeat(self._idf, np.diff(self._bounds))
        self._weights = weights / _norms(postings, weights)

    def __call__(self, texts: Sequence[Sequence[int]]) -> NDArray[np.float64]:
        """Return the ``(texts, videos)`` scores, each from 0 to 10."""
        ours, theirs = _count_ngrams(texts), self._postings
        if not len(self._hashes):  # Every reference is empty.
            return np.zeros((len(texts), len(self._sizes)))
        places = np.searchsorted(self._hashes, ours.hashes).clip(max=len(self._hashes) - 1)
        known = self._hashes[places] == ours.hashes
        idf = np.where(known, self._idf[places], np.log(len(self._sizes)))
        scales = idf / _norms(ours, ours.counts * idf)

        # Pair each of our rows with every posting of the same n-gram.
        matches = np.diff(self._bounds)[places] * known
        rows = np.repeat(np.arange(len(places)), matches)
        postings = np.arange(len(rows)) + np.repeat(self._bounds[places] - matches.cumsum() + matches, matches)
        clipped = np.minimum(ours.counts[rows], theirs.counts[postings]) * scales[rows] * self._weights[postings]

        shape = len(texts), len(self._lengths)
        pairs = ours.texts[rows] * shape[1] + theirs.texts[postings]
        similarity = np.bincount(pairs, clipped, shape[0] * shape[1]).reshape(shape) / len(ORDERS)
        penalty = np.exp(-((_bigram_counts(texts)[:, None] - self._lengths) ** 2) / (2 * LENGTH_SIGMA**2))
        return 10 * np.add.reduceat(similarity * penalty, self._sizes.cumsum() - self._sizes, axis=1) / self._sizes


def _count_ngrams(texts: Sequence[Sequence[int]]) -> _Counts:
    tokens = np.array([token + 1 for text in texts for token in text], dtype=np.uint64)
    owners = np.repeat(np.arange(len(texts)), [len(text) for text in texts])
    columns, rolling = [], np.zeros(len(tokens) + 1, dtype=np.uint64)
    for order in range(len(ORDERS)):
        rolling = rolling[:-1] * _HASH_BASE + tokens[order:]
        inside = owners[: len(rolling)] == owners[order:]
        columns.append((rolling[inside], owners[order:][inside], np.full(inside.sum(), order)))
    hashes, owners, orders = map(np.concatenate, zip(*columns, strict=True))
    ranking = np.lexsort((owners, hashes))
    starts = np.flatnonzero(_is_new(hashes[ranking], owners[ranking]))
    rows = ranking[starts]
    return _Counts(hashes[rows], owners[rows], orders[rows], np.diff(starts, append=len(ranking)))


def _is_new(hashes: NDArray[np.uint64], owners: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Mark the first row of each run of equal (hash, owner) pairs."""
    first = np.ones(len(hashes), dtype=bool)
    first[1:] = (hashes[1:] != hashes[:-1]) | (owners[1:] != owners[:-1])
    return first


def _norms(table: _Counts, weights: NDArray[np.float64]) -> NDArray[np.float64]:
    """Give each row the norm of the TF-IDF vector that it is part of: one vector a text and n-gram order."""
    vectors = table.texts * len(ORDERS) + table.orders
    return np.sqrt(np.bincount(vectors, weights**2))[vectors].clip(min=1e-12)


def _bigram_counts(texts: Sequence[Sequence[int]]) -> NDArray[np.int64]:
    return np.array([max(len(text) - 1, 0) for text in texts])


class Reranker(nn.Module):
    """Predicts a text's CIDEr on a new video, by ridge regression from the video's pooled features.

    The regression's targets are the text's CIDEr scores on the training videos. Ridge regression is linear
    in its targets, so one solution serves every text: a new video gets a weight for each training video,
    and a text's value is its weighted mean score on them. The buffers are None until `fit` or a saved state fills them.

    Attributes:
        centre: The mean of the pooled training features, ``(2 * width,)``.
        offset: Their mean after centring and scaling to unit length, which the intercept accounts for.
        components: Their principal axes, ``(2 * width, rank)``.
        coefficients: ``(videos, rank)``, from a video's coordinates on those axes to the training videos' weights.
        tokens: The training paragraphs' token ids, end to end.
        lengths: The number of tokens in each paragraph.
        counts: The number of paragraphs for each video.
    """

    centre: Tensor
    offset: Tensor
    components: Tensor
    coefficients: Tensor
    tokens: Tensor
    lengths: Tensor
    counts: Tensor

    _BUFFERS = ("centre", "offset", "components", "coefficients", "tokens", "lengths", "counts")

    def __init__(self) -> None:
        super().__init__()
        for name in self._BUFFERS:
            self.register_buffer(name, None)
        self._index: CiderIndex | None = None
        self.register_load_state_dict_pre_hook(Reranker._make_room)

    @property
    def fitted(self) -> bool:
        """Whether there is a regression to predict with."""
        return self.centre is not None

    def fit(self, features: Iterable[NDArray[np.float32]], references: Sequence[Sequence[Ids]]) -> None:
        """Solve the regression.

        Args:
            features: Each training video's ``(rows, width)`` features. Only one is held at a time.
            references: The token ids of each one's paragraphs.
        """
        pooled = torch.stack([_pool(rows) for rows in features])
        self.centre = pooled.mean(0)
        inputs = F.normalize(pooled - self.centre)
        self.offset = inputs.mean(0)
        with torch.random.fork_rng([]):  # The same data gives the same fit, and the caller's seed is unaffected.
            torch.default_generator.manual_seed(0)
            left, values, self.components = torch.svd_lowrank(inputs - self.offset, min(MAX_RANK, *inputs.shape), 4)
        self.coefficients = left * values / (values**2 + RIDGE)
        texts = [text for group in references for text in group]
        self.tokens = torch.tensor([token for text in texts for token in text], dtype=torch.int32)
        self.lengths = torch.tensor([len(text) for text in texts], dtype=torch.int32)
        self.counts = torch.tensor([len(group) for group in references], dtype=torch.int32)
        self._index = None

    def forward(self, features: NDArray[np.float32], texts: Sequence[Ids]) -> NDArray[np.float64]:
        """Predict the CIDEr of each of `texts`, given as token ids, on a video with ``(rows, width)`` `features`."""
        if self._index is None:
            tokens = iter(self.tokens.tolist())
            paragraphs = (list(islice(tokens, length)) for length in self.lengths.tolist())
            self._index = CiderIndex([list(islice(paragraphs, count)) for count in self.counts.tolist()])
        video = F.normalize(_pool(features).to(self.centre.device) - self.centre, dim=0) - self.offset
        weights = (self.coefficients @ (video.to(self.components) @ self.components)).cpu().double() + 1 / len(
            self.counts
        )
        return self._index(texts) @ weights.numpy()

    def _make_room(self, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
        """Size the buffers for the state that is being loaded. A state with no reranker leaves this one as it is."""
        for name in self._BUFFERS:
            if (saved := state.get(prefix + name)) is not None:
                held = getattr(self, name)
                dtype = torch.promote_types(saved.dtype, torch.float32) if saved.is_floating_point() else saved.dtype
                setattr(
                    self, name, torch.empty(saved.shape, dtype=dtype) if held is None else held.new_empty(saved.shape)
                )
            elif getattr(self, name) is not None:
                state[prefix + name] = getattr(self, name)
        self._index = None


def draw_samples(start: Callable[[Tensor], Stepper], inputs: Tensor, steps: int, search: Search) -> Iterator[Decoded]:
    """Decode the texts to choose from.

    Args:
        start: Starts a decoder on the given row numbers of the batch.
        inputs: The row numbers to decode.
        steps: The most tokens in a text.
        search: The number of samples, and their temperature, seed and n-gram blocking.

    Yields:
        For each input, its greedy text and then its samples.
    """
    count = search.rerank + 1
    for some in inputs.split(max(MAX_ROWS // count, 1)):
        rows = some.repeat_interleave(count)
        sampler = _GumbelSampler(start(rows), some, count, search.temperature or TEMPERATURE, search.seed or 0)
        tokens, attention = decode(sampler, rows, steps, block_ngrams=search.block_ngrams, drop_finished=True)
        yield from map(Decoded, tokens.split(count), attention.split(count))


class _GumbelSampler:
    """A `Stepper` that adds Gumbel noise to another's logits, so that greedy decoding of it draws samples.

    The noise depends on the seed, the step and the sample's number, and not on the input, so an
    input's samples do not depend on the rest of its batch. Each input's first row gets none: it is the greedy text.

    Args:
        stepper: A decoder that holds each input `rows_per_input` times in a row.
        like: A tensor with one row for each input, on the decoder's device.
        rows_per_input: One more than the number of samples.
        temperature: The sampling temperature.
        seed: Seeds the noise.
    """

    def __init__(self, stepper: Stepper, like: Tensor, rows_per_input: int, temperature: float, seed: int) -> None:
        self.stepper, self.generator = stepper, torch.Generator(like.device).manual_seed(seed)
        numbers = torch.arange(rows_per_input, device=like.device)
        self.numbers, self.scales = numbers.repeat(len(like)), (numbers[:, None] > 0).float() * temperature

    def step(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Return the decoder's logits with noise added, and its attention."""
        logits, attention = self.stepper.step(tokens)
        shape = len(self.scales), logits.shape[1]
        uniform = torch.rand(shape, generator=self.generator, dtype=torch.float32, device=logits.device)
        noise = -self.scales * (-uniform.clamp(min=1e-20).log()).log()
        return logits + noise[self.numbers], attention

    def select(self, rows: Tensor, same_inputs: bool = False) -> None:
        """Continue with these rows alone."""
        self.numbers = self.numbers[rows]
        self.stepper.select(rows, same_inputs)


def _pool(features: NDArray[np.float32]) -> Tensor:
    return torch.from_numpy(np.concatenate([features.mean(0), features.max(0)])).float()
