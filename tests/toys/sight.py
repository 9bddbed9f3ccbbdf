"""Stand-ins for SmolVLM and SigLIP, to which each colour of a toy film shows one activity."""

import zlib
from types import SimpleNamespace

import numpy as np

from tests.toys import films
from vidpara.backbones.chat import Answer
from vidpara.backbones.image_encoder import FeatureExtractor
from vidpara.stages import ActionCaptioner
from vidpara.stages.check import knowledge, unit

SHOWN = {"red": "washing dishes", "green": "playing the guitar", "blue": "skiing"}
GUESS = "A person is speaking into a microphone."


def embedding(sentence):
    """A listed activity has its real embedding, and any other sentence one that is like no frame."""
    known = knowledge()
    if (row := known.listed.get(sentence.capitalize(), np.inf)) < len(known.activities):
        return known.activities[row]
    return unit(np.random.default_rng(zlib.crc32(sentence.encode())).standard_normal(len(known.mean_frame)))


def frame_embedding(colour):
    known = knowledge()
    return unit(known.mean_frame + 0.3 * unit(embedding(f"A person is {SHOWN[colour]}.") - known.activities.mean(0)))


def script(monkeypatch, description=" A person in a hall."):
    """Make the VLM give this description of every frame, and guess wrongly. Return the counts of frames seen."""
    counts = SimpleNamespace(embedded=0, batches=[])

    def encode_images(_, images):
        counts.embedded += len(images)
        return np.stack([frame_embedding(films.colour_of(image)) for image in images])

    def ask(seen, questions, *limits):
        return [Answer(GUESS.removeprefix(one.opening[1:]) if one.opening else description, True) for one in questions]

    decoder = SimpleNamespace(look=lambda images: counts.batches.append(len(images)), ask=ask)
    monkeypatch.setattr(ActionCaptioner, "_decoder", lambda _: decoder)
    monkeypatch.setattr(FeatureExtractor, "encode_images", encode_images)
    monkeypatch.setattr(FeatureExtractor, "encode_texts", lambda _, texts: np.stack(list(map(embedding, texts))))
    return counts
