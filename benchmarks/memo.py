"""Keeping what the pretrained models compute, by the pixels and the words that they were given.

With this on, a change of the check or the selection takes a minute to score, and a change of prompt a few.
"""

import hashlib
import pickle
import sqlite3
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from vidpara.backbones.image_encoder import FeatureExtractor
from vidpara.backbones.smolvlm import SmolVLMDecoder, SmolVLMInputs
from vidpara.records import Image
from vidpara.stages import SceneProposer


def pixels(image: Image) -> str:
    return hashlib.sha256(image.tobytes()).hexdigest()[:16]


def remember(file: Path) -> None:
    """Make the default pipeline's models look their results up in `file`. Delete it after changing their code."""
    file.parent.mkdir(parents=True, exist_ok=True)
    store = sqlite3.connect(file, timeout=60)
    store.execute("CREATE TABLE IF NOT EXISTS results (key TEXT PRIMARY KEY, value BLOB)")

    def each(items: Sequence[Any], key: Callable[[Any], Any], compute: Callable[[list[Any]], Any]) -> list[Any]:
        def look_up(name: str) -> Any:
            return store.execute("SELECT value FROM results WHERE key = ?", [name]).fetchone()

        names = [repr(key(item)) for item in items]
        if new := {name: item for name, item in zip(names, items, strict=True) if not look_up(name)}:
            values = [pickle.dumps(value) for value in compute(list(new.values()))]
            with store:
                store.executemany("INSERT OR REPLACE INTO results VALUES (?, ?)", zip(new, values, strict=True))
        return [pickle.loads(look_up(name)[0]) for name in names]

    def encode(self: Any, images: Sequence[Image], plain: Any = SmolVLMInputs.encode) -> torch.Tensor:
        model = self.model.name_or_path, self.resolution
        rows = each(images, lambda one: (model, pixels(one)), lambda new: map(torch.clone, plain(self, new)))
        return torch.stack(rows)

    def look(self: Any, images: Sequence[Image], plain: Any = SmolVLMDecoder.look) -> Any:
        return [pixels(image) for image in images], cache(lambda frames: plain(self, [images[i] for i in frames]))

    def ask(self: Any, seen: Any, questions: Any, *limits: Any, plain: Any = SmolVLMDecoder.ask) -> Any:
        def answer(new: list[Any]) -> Any:
            frames = tuple(sorted({question.frame for question in new}))
            return plain(self, read(frames), [one._replace(frame=frames.index(one.frame)) for one in new], *limits)

        (names, read), model = seen, (self.model.name_or_path, self.inputs.resolution)
        return each(questions, lambda one: (model, names[one.frame], one[1:], limits[0]), answer)

    def encode_images(self: Any, images: Sequence[Image], plain: Any = FeatureExtractor.encode_images) -> Any:
        return np.stack(each(images, lambda one: (self.name, "image", pixels(one)), lambda new: plain(self, new)))

    def encode_texts(self: Any, texts: Sequence[str], plain: Any = FeatureExtractor.encode_texts) -> Any:
        return np.stack(each(texts, lambda one: (self.name, "text", one), lambda new: plain(self, new)))

    def propose(self: Any, video: Any, plain: Any = SceneProposer.propose) -> Any:
        return each([video], lambda one: (self, one.id, one.offset, one.duration), lambda _: [plain(self, video)])[0]

    SmolVLMInputs.encode, SmolVLMDecoder.look, SmolVLMDecoder.ask = encode, look, ask
    FeatureExtractor.encode_images, FeatureExtractor.encode_texts = encode_images, encode_texts
    SceneProposer.propose = propose
