"""Scoring captions by their agreement with each other, and with the frames."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from vidpara.errors import DataError
from vidpara.records import Caption, Segment
from vidpara.runtime import Runtime
from vidpara.spans import rows_within
from vidpara.storage import hub
from vidpara.storage.pretrained import Pretrained
from vidpara.text.content import bag_of_words, content_stems
from vidpara.video.source import Video

if TYPE_CHECKING:
    from vidpara.backbones.image_encoder import FeatureExtractor


@dataclass
class CaptionAgreement(Pretrained):
    """A text score from 0 to 1: a caption's mean likeness to the others. A one-off mistake scores low."""

    def score(self, captions: Sequence[Caption]) -> list[float]:
        """Return the mean cosine of each of the `captions` with the others, over their content words."""
        bags = bag_of_words([set(content_stems(caption.text)) for caption in captions], idf=False)
        with_others = bags @ bags.sum(0) - (bags * bags).sum(1)
        return (with_others.clip(0) / max(len(captions) - 1, 1)).tolist()


@dataclass
class ImageTextAgreement(Pretrained):
    """A visual score: the mean cosine similarity of a caption and its own frames.

    Attributes:
        model: An image-text model: its id on the Hugging Face hub, or its folder.
    """

    model: str = "google/siglip-base-patch16-224"

    def __post_init__(self) -> None:
        self.model = hub.portable_name(str(self.model))
        self._runtime: Runtime | None = None

    def place(self, runtime: Runtime) -> None:
        """Run the model on the device and in the precision of `runtime`."""
        if runtime != self._runtime:
            self._runtime = runtime
            vars(self).pop("_encoder", None)

    def score(self, captions: Sequence[Caption], video: Video) -> list[float]:
        """Return the similarity of each of the `captions` to the frames of `video` within its times."""
        if not captions:
            return []
        features = video.features
        if features.spec.extractor != self.model:
            if video.path is None:
                raise DataError(f"{video}: {features.spec}, not from {self.model}. Give the video file instead.")
            features = self._encoder(video.path, video.offset, video.offset + video.duration)
        texts = sorted({caption.text for caption in captions})
        embedded = dict(zip(texts, self._encoder.encode_texts(texts), strict=True))
        spans = [rows_within(features.times, caption.span or Segment(0, video.duration)) for caption in captions]
        return [
            float(np.mean(features.rows[span] @ embedded[caption.text]))
            for caption, span in zip(captions, spans, strict=True)
        ]

    @cached_property
    def _encoder(self) -> "FeatureExtractor":
        from vidpara.backbones.image_encoder import FeatureExtractor

        return FeatureExtractor(self.model, runtime=self._runtime)
