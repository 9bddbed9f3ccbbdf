import os
import socket
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.toys import films
from vidpara import Caption, Segment, Video
from vidpara.backbones.image_encoder import FeatureExtractor
from vidpara.backbones.video_opener import VideoOpener
from vidpara.stages import CaptionAgreement, ImageTextAgreement, VLMCaptioner, WindowProposer
from vidpara.stages.scenes import split_into_parts
from vidpara.storage.features import from_array

SAMPLE = Path(__file__).parents[2] / "examples/sample.mp4"


def plain_ward(rows, count):
    def spread(start, end):
        return ((rows[start:end] - rows[start:end].mean(0)) ** 2).sum()

    edges = list(range(len(rows) + 1))
    while len(edges) > count + 1:
        triples = zip(edges, edges[1:], edges[2:], strict=False)
        edges.remove(min(triples, key=lambda e: spread(e[0], e[2]) - spread(e[0], e[1]) - spread(e[1], e[2]))[1])
    return [slice(*pair) for pair in pairwise(edges)]


@given(st.integers(1, 25), st.integers(1, 30), st.integers(0, 999))
def test_parts_equal_plain_ward_merging(length, count, seed):
    rows = np.random.default_rng(seed).standard_normal((length, 3))
    assert split_into_parts(rows, count) == plain_ward(rows, count)


@given(st.lists(st.integers(1, 40), min_size=1, max_size=2))
def test_windows_cover_the_video(shots):
    video = Video(from_array(np.repeat(np.eye(2)[: len(shots)], shots, 0), "a"))
    segments = WindowProposer().propose(video)
    assert (segments[0].start, segments[-1].end) == (0, sum(shots))
    assert all(later.start <= earlier.end for earlier, later in pairwise(segments))
    if sum(shots) > 3:
        assert not any(segment.start < shots[0] < segment.end for segment in segments), "none crosses the cut"


@pytest.mark.parametrize("cap", [1, 5, 48])
def test_the_vlm_sees_no_more_frames_than_its_cap(cap):
    features = from_array(np.random.default_rng(0).standard_normal((3600, 4)), "an hour")
    segments = [Segment(start, start + 10) for start in range(0, 3600, 10)]
    assert len({row for view in VLMCaptioner(max_frames=cap).views(features, segments) for row in view}) == cap


def test_agreement_is_low_for_a_one_off():
    texts = ["A man rides a horse.", "Someone is riding the horse.", "A cake is baked.", ""]
    assert CaptionAgreement().score([Caption(text) for text in texts]) == pytest.approx([1 / 3, 1 / 3, 0, 0], abs=1e-6)


@pytest.mark.slow
def test_an_unreachable_hub_is_one_line_with_a_remedy(tmp_path):
    with socket.socket() as closed:  # Ours, and not listening.
        closed.bind(("127.0.0.1", 0))
        environment = {name: value for name, value in os.environ.items() if not name.upper().startswith("HF_")}
        environment |= {"HF_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}", "HF_HOME": str(tmp_path)}
        environment |= {"NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}
        command = [sys.executable, "-m", "vidpara", "caption", SAMPLE]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1
    assert f"hf download {VLMCaptioner.model} --local-dir" in line


def test_image_text_agreement_looks_at_the_part_that_is_described(tmp_path, monkeypatch):
    colours = dict(zip(films.COLOURS, np.eye(3, dtype=np.float32), strict=True))
    monkeypatch.setattr(FeatureExtractor, "encode_texts", lambda _, texts: [colours[text] for text in texts])
    monkeypatch.setattr(
        FeatureExtractor, "encode_images", lambda _, images: np.stack([colours[films.colour_of(x)] for x in images])
    )
    part = VideoOpener(extractor="one/encoder")(films.write(tmp_path / "a.mp4"), start=4)
    captions = [Caption(colour, start=0, end=2) for colour in colours]
    assert ImageTextAgreement("another/encoder").score(captions, part) == [0, 0, 1]
