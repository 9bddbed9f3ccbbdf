"""Frame features from any transformers image encoder."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray

from vidpara import zoo
from vidpara.backbones import loading
from vidpara.errors import ModelError, SettingError, require_positive
from vidpara.paths import PathLike
from vidpara.progress import track
from vidpara.records import Features, FeatureSpec, Image
from vidpara.runtime import Runtime
from vidpara.storage import hub
from vidpara.storage.caching import digest

if TYPE_CHECKING:
    from vidpara.video.reader import Frame

SIGLIP = zoo.DEFAULT_EXTRACTOR
MAX_ROWS = 10**6  # Of one video: eleven days at a row a second, and 3 GB of features.
FRAME_SIDE = 768  # Frames are decoded no larger: encoders shrink them further.


class FeatureExtractor:
    """Turns a video into unit-length rows, one every `step` seconds. The encoder loads on first use.

    Args:
        name: An image or image-text model: its id on the Hugging Face hub, or its folder.
    """

    def __init__(
        self, name: str = SIGLIP, step: float = 1.0, runtime: Runtime | None = None, batch_size: int = 16
    ) -> None:
        require_positive(step=step, batch_size=batch_size)
        self.name, self.step, self.batch_size = hub.portable_name(str(name)), step, batch_size
        self.runtime = runtime or Runtime.choose()

    def __call__(self, path: PathLike, start: float = 0.0, end: float | None = None) -> Features:
        """Extract a video, or the part from `start` to `end` seconds, whose times then count from `start`."""
        from vidpara.video.reader import VideoReader  # Training from feature files must not need PyAV.

        reader = VideoReader(path, FRAME_SIDE)
        seconds = (end or reader.declared_duration or reader.measure_duration()) - start
        if seconds / self.step > MAX_ROWS:
            raise SettingError(
                f"{path}: a row every {self.step:g} s makes {seconds / self.step:,.0f} rows, and the limit is "
                f"{MAX_ROWS:,}. Give a longer step."
            )
        total = -(-seconds // (self.step * self.batch_size))
        rows, times = [], []
        for frames in track(self._batches(reader.sample(self.step, start, end)), f"Reading {reader.path.name}", total):
            rows.append(self.encode_images([frame.image for frame in frames]))
            times += [frame.time for frame in frames]
        spec = FeatureSpec(rows[0].shape[1], self.name, self.step)
        return Features(np.concatenate(rows), np.array(times) - start, reader.duration - start, spec)

    def fingerprint(self) -> str:
        """Digest the weights, step and precision that the features depend on."""
        return digest(hub.fingerprint(self.name), self.step, self.runtime.dtype)

    @torch.inference_mode()
    def encode_images(self, images: Sequence[Image]) -> NDArray[np.float32]:
        """Embed ``(height, width, 3)`` RGB frames as ``(frames, width)`` rows."""
        inputs = self._image_processor(images=images, return_tensors="pt", input_data_format="channels_last")
        inputs = inputs.to(self.runtime.device, self.runtime.dtype)
        if hasattr(self._model, "get_image_features"):
            return _unit_rows(self._model.get_image_features(**inputs).pooler_output)
        # Not the pooler: many checkpoints have no weights for it, and transformers then draws random ones.
        hidden = self._model(**inputs).last_hidden_state
        return _unit_rows(hidden.mean((2, 3) if hidden.ndim == 4 else 1))

    @torch.inference_mode()
    def encode_texts(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """Embed sentences in the frames' space, as ``(sentences, width)`` rows."""
        if not hasattr(self._model, "get_text_features"):
            raise ModelError(f"{self.name}: it has no text encoder. Use an image-text model such as {SIGLIP}.")
        length = self._model.config.text_config.max_position_embeddings  # SigLIP reads its last position.
        rows = []
        for start in range(0, len(texts), 64):
            batch = list(texts[start : start + 64])
            inputs = self._tokenizer(
                batch, padding="max_length", max_length=length, truncation=True, return_tensors="pt"
            )
            rows.append(_unit_rows(self._model.get_text_features(**inputs.to(self.runtime.device)).pooler_output))
        return np.concatenate(rows)

    def _batches(self, frames: Iterator["Frame"]) -> Iterator[list["Frame"]]:
        """Decode the next batch in a thread while the caller encodes this one."""

        def decode() -> list["Frame"]:
            return list(islice(frames, self.batch_size))

        with ThreadPoolExecutor(1) as decoder:
            upcoming = decoder.submit(decode)
            while batch := upcoming.result():
                upcoming = decoder.submit(decode)
                yield batch

    @cached_property
    def _model(self) -> Any:
        model = loading.load_frozen("AutoModel", self.name, self.runtime)
        if getattr(model.config, "mask_ratio", 0):
            raise ModelError(
                f"{self.name}: it hides patches at random, so its features would be random. "
                f"Use an image encoder such as {SIGLIP}."
            )
        return model

    @cached_property
    def _image_processor(self) -> Any:
        return loading.load("AutoImageProcessor", self.name)

    @cached_property
    def _tokenizer(self) -> Any:
        return loading.load("AutoTokenizer", self.name)


def _unit_rows(embeddings: torch.Tensor) -> NDArray[np.float32]:
    """Round as feature files do, so that a video and its feature file get the same paragraph."""
    return F.normalize(embeddings.float(), dim=-1).half().float().cpu().numpy()
