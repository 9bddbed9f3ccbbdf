"""Training on text alone: sentences stand in for frames, in a space that an image-text model gives both."""

import zlib
from collections.abc import Mapping, Sequence, Set
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from vidpara.backbones.image_encoder import SIGLIP, FeatureExtractor
from vidpara.data.custom import VideoTextDataModule
from vidpara.data.examples import Example, Splits
from vidpara.data.stores import FeatureStore
from vidpara.errors import SettingError
from vidpara.progress import track
from vidpara.records import Features, FeatureSpec
from vidpara.runtime import Runtime
from vidpara.storage import hub
from vidpara.storage.caching import cache_folder, digest
from vidpara.storage.features import from_array, read_features, write_features
from vidpara.text.tokens import split_sentences

ROWS = 24
MIN_ROWS = 6  # A training video has from this many rows to ROWS, so that short videos are familiar too.
SENTENCES_PER_FILE = 1024


class TextOnlyDataModule(VideoTextDataModule):
    """Paragraphs with no video. A `MemoryParagraphCaptioner` trained on them captions real video.

    Each sentence's embedding stands in for the frames of its time span. It takes the arguments of
    `VideoTextDataModule`, except ``videos`` and ``features``. The ``extractor``, SigLIP by default,
    must have a text encoder. The embeddings are cached.
    """

    def read_splits(self) -> Splits:
        """Read and return the text of each split."""
        if self.videos or self.features is not None:
            raise SettingError("TextOnlyDataModule makes its own features. Leave out videos= and features=.")
        return super().read_splits()

    def open_features(self, splits: Splits) -> FeatureStore:
        """Embed the sentences, and return a store that makes features from them for each video of the `splits`."""
        extractor = FeatureExtractor(self.extractor or SIGLIP, self.step or 1.0, Runtime.of_this_rank())
        examples = {example.id: example for examples in splits.values() for example in examples}
        sentences = sorted({text for example in examples.values() for text, _, _ in _layout(example)})
        folder = Path(self.cache or cache_folder("sentences"), extractor.fingerprint())
        vectors = dict(zip(sentences, _embed(sentences, extractor, folder), strict=True))
        trained_on = {text for example in splits.get("train") or examples.values() for text, _, _ in _layout(example)}
        self._sentence_vectors = np.stack([vectors[text] for text in sorted(trained_on)])
        spec = FeatureSpec(self._sentence_vectors.shape[1], extractor.name, extractor.step)
        training = {example.id for example in splits.get("train", [])}
        return _SentenceStore(folder, examples, training, vectors, self._sentence_vectors, spec)

    @property
    def sentence_vectors(self) -> NDArray[np.float32]:
        """The training sentences' embeddings, ``(sentences, width)``."""
        self.setup()
        return self._sentence_vectors


class _SentenceStore(FeatureStore):
    """Lays each sentence's embedding on its time span, mixed with embeddings of other sentences as noise.

    A frame shows the video's topic more than it shows one sentence, and often resembles unrelated text too.
    So each row is mixed with the video's mean and with a random sentence. Training videos get new noise each epoch.
    """

    def __init__(
        self,
        location: Path,
        examples: Mapping[str, Example],
        training: Set[str],
        vectors: Mapping[str, NDArray[np.float32]],
        others: NDArray[np.float32],
        spec: FeatureSpec,
    ) -> None:
        super().__init__(location, dict.fromkeys(examples, ()))
        self.examples, self.vectors, self.others, self.spec = examples, vectors, others, spec
        self.training, self.centre = training, others.mean(0)
        self._encoder = hub.fingerprint(str(spec.extractor))

    def version(self, key: str) -> list[object]:
        return [self.location, self.examples[key], key in self.training]

    def fingerprint(self, key: str, features: Features) -> str:
        return digest(self._encoder, self.examples[key])  # The rows are drawn anew each epoch.

    def _read(self, key: str, step: float | None, duration: float | None) -> Features:
        texts, starts, ends = zip(*_layout(self.examples[key]), strict=True)
        duration = duration or max(*ends, 1.0)
        random = np.random.default_rng(zlib.crc32(key.encode()))
        count = ROWS
        if key in self.training:
            count = int(random.integers(min(max(MIN_ROWS, 2 * len(texts)), ROWS), ROWS + 1))
            # Modules reseed torch each epoch, as loaders do in their workers. Reading the seed draws nothing.
            random = np.random.default_rng([zlib.crc32(key.encode()), torch.initial_seed()])
        times = (np.arange(count)[:, None] + 0.5) * duration / count
        distance = np.maximum(np.array(starts) - times, times - np.array(ends)).clip(0)
        own = np.stack([self.vectors[text] for text in texts]) - self.centre
        shown = own[(distance + 1e-3 * random.random(distance.shape)).argmin(1)]  # Any sentence that covers the row.
        unrelated = self.others[random.integers(len(self.others), size=count)] - self.centre
        share, noise = random.random((2, count, 1), np.float32)
        rows = share * shown + (1 - share) * own.mean(0) + 0.7 * noise * unrelated
        return from_array(rows, key, None, duration)._replace(spec=self.spec)


def _layout(example: Example) -> Sequence[tuple[str, float, float]]:
    """Return the timed sentences. Without times, they share the video equally."""
    sentences = split_sentences(example.references[0])
    length = (example.duration or ROWS) / len(sentences)
    return example.events or [(text, i * length, (i + 1) * length) for i, text in enumerate(sentences)]


def _embed(sentences: Sequence[str], extractor: FeatureExtractor, folder: Path) -> NDArray[np.float32]:
    parts = []
    for start in track(range(0, len(sentences), SENTENCES_PER_FILE), "Embedding sentences"):
        some = sentences[start : start + SENTENCES_PER_FILE]
        path = folder / f"{digest(some)}.npz"
        if not path.exists():
            write_features(path, from_array(extractor.encode_texts(some), str(path)))
        parts.append(read_features(path).rows)
    return np.concatenate(parts)
