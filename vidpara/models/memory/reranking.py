"""Choosing among a captioner's own samples by the CIDEr that each can be expected to score on the video."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from vidpara.models.search import Decoded, Search, Stepper, decode
from vidpara.storage.migrations import pop_reranker_texts
from vidpara.text.cider import LENGTH_SIGMA
from vidpara.text.tokens import ngrams
from vidpara.text.vocabulary import PAD

ORDERS = (1, 2)  # Longer n-grams could be chained back into the training sentences.
MIN_VIDEOS = 3  # An n-gram that fewer videos share is not kept.
MAX_NGRAMS = 4096
MAX_UNKNOWN = 0.5  # The share of the greedy text's weight that may lie on other words.
RANK = 256  # The number of principal components of the pooled features.
RIDGE = 1.0  # λ, for inputs of unit length.
TEMPERATURE = 0.4
MAX_ROWS, MAX_CPU_ROWS = 1024, 256  # Texts decoded at once. More would leave a CPU waiting for memory.

Ids = Sequence[int]
Ngram = tuple[int, ...]


class Reranker(nn.Module):
    """Predicts a text's CIDEr on a new video, by ridge regression from the video's pooled features.

    CIDEr is the cosine between the TF-IDF vectors of a text and a reference, times a penalty on their difference
    in length. The regression predicts the references' weight of each common word and word pair, so it holds no
    training text. The buffers are None until it is fitted or loaded.

    Attributes:
        centre: The mean of the pooled training features, ``(2 * width,)``.
        offset: Their mean after centring and scaling to unit length, which the intercept accounts for.
        components: Their principal axes, ``(2 * width, rank)``.
        ngrams: The token ids of the n-grams that several training videos share, ``(ngrams, 2)``, padded with PAD.
        idf: Their inverse document frequencies and, last, that of any other n-gram.
        ngram_weights: ``(ngrams, rank + 1)``, from a video's coordinates on the axes, and a 1, to TF-IDF weights.
        length_penalties: The mean penalty, over the training references, for a text of each length.
    """

    centre: Tensor
    offset: Tensor
    components: Tensor
    ngrams: Tensor
    idf: Tensor
    ngram_weights: Tensor
    length_penalties: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name in Reranker.__annotations__:
            self.register_buffer(name, None)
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
            left, values, self.components = torch.svd_lowrank(inputs - self.offset, min(RANK, *inputs.shape), 4)
        for name, tensor in _regress(left * values / (values**2 + RIDGE), references).items():
            setattr(self, name, tensor)
        vars(self).pop("_idf", None)

    def forward(self, features: NDArray[np.float32], texts: Sequence[Ids]) -> Tensor:
        """Predict the CIDEr of each of `texts`, from 0 to 10, on a video with ``(rows, width)`` `features`."""
        inputs = F.normalize(_pool(features).to(self.centre) - self.centre, dim=0) - self.offset
        video = F.pad(inputs @ self.components, (0, 1), value=1.0)
        expected = dict(zip(self._idf, (self.ngram_weights @ video).tolist(), strict=True))
        vectors = (_tf_idf(text, self._idf, float(self.idf[-1]), clip=True) for text in texts)
        cosines = [sum(weight * expected.get(ngram, 0) for ngram, weight in vector.items()) for vector in vectors]
        penalties = self.length_penalties[[min(len(text), len(self.length_penalties) - 1) for text in texts]]
        return 10 / len(ORDERS) * torch.tensor(cosines) * penalties.cpu()

    def choose(self, features: NDArray[np.float32], texts: Sequence[Ids]) -> int:
        """Return the index of the best of `texts`. The first stands if it rests on words too rare to judge."""
        words = _tf_idf(texts[0], self._idf, float(self.idf[-1]))
        unknown = sum(weight**2 for ngram, weight in words.items() if len(ngram) == 1 and ngram not in self._idf)
        return 0 if unknown > MAX_UNKNOWN else int(self(features, texts).argmax())

    @cached_property
    def _idf(self) -> dict[Ngram, float]:
        known = (tuple(token for token in ngram if token != PAD) for ngram in self.ngrams.tolist())
        return dict(zip(known, self.idf[:-1].tolist(), strict=True))

    def _make_room(self, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
        """Size the buffers for the state that is being loaded. A state with no reranker leaves this one as it is."""
        if old := pop_reranker_texts(state, prefix):
            state |= {prefix + name: tensor for name, tensor in _regress(*old).items()}
        for name, held in self._buffers.items():
            if (saved := state.get(prefix + name)) is not None:
                dtype = torch.promote_types(saved.dtype, torch.float32) if saved.is_floating_point() else saved.dtype
                room = torch.empty(saved.shape, dtype=dtype) if held is None else held.new_empty(saved.shape)
                setattr(self, name, room)
            elif held is not None:
                state[prefix + name] = held
        vars(self).pop("_idf", None)


def _regress(coefficients: Tensor, references: Sequence[Sequence[Ids]]) -> dict[str, Tensor]:
    """Return the buffers that depend on the text. A video's target counts with its ``(videos, rank)`` coefficients."""
    count = len(references)
    frequency = Counter(
        ngram for texts in references for ngram in {one for text in texts for n in ORDERS for one in ngrams(text, n)}
    )
    commonest = sorted(frequency, key=lambda ngram: (-frequency[ngram], ngram))[:MAX_NGRAMS]
    rows = {ngram: row for row, ngram in enumerate(commonest) if frequency[ngram] >= MIN_VIDEOS}
    idf = {ngram: math.log(count / videos) for ngram, videos in frequency.items()}
    coefficients = F.pad(coefficients.float().cpu(), (0, 1), value=1 / count)  # The intercept is the mean target.
    ngram_weights = coefficients.new_zeros(len(rows), coefficients.shape[1])
    for texts, video in zip(references, coefficients, strict=True):
        target: dict[int, float] = defaultdict(float)
        for text in texts:
            for ngram, weight in _tf_idf(text, idf).items():
                if ngram in rows:
                    target[rows[ngram]] += weight / len(texts)
        ngram_weights[list(target)] += video.new_tensor(list(target.values())).outer(video)
    lengths = torch.tensor([len(text) for texts in references for text in texts], dtype=torch.float32)
    differences = torch.arange(int(lengths.max() + 4 * LENGTH_SIGMA))[:, None] - lengths
    padded = [[*ngram, *[PAD] * (max(ORDERS) - len(ngram))] for ngram in rows]
    return {
        "ngrams": torch.tensor(padded, dtype=torch.int32).view(-1, max(ORDERS)),
        "idf": torch.tensor([*(idf[ngram] for ngram in rows), math.log(count)]),
        "ngram_weights": ngram_weights,
        "length_penalties": torch.exp(-(differences**2) / (2 * LENGTH_SIGMA**2)).mean(1),
    }


def _tf_idf(text: Ids, idf: Mapping[Ngram, float], rare: float = 0.0, clip: bool = False) -> dict[Ngram, float]:
    """Weight a text's n-grams so that each order has unit length. With `clip`, repeats earn nothing, as in CIDEr-D."""
    vector: dict[Ngram, float] = {}
    for n in ORDERS:
        counts = Counter(ngrams(text, n))
        norm = math.hypot(*(count * idf.get(ngram, rare) for ngram, count in counts.items())) or 1.0
        vector |= {ngram: (1 if clip else count) * idf.get(ngram, rare) / norm for ngram, count in counts.items()}
    return vector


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
    for some in inputs.split(max((MAX_CPU_ROWS if inputs.is_cpu else MAX_ROWS) // count, 1)):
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
