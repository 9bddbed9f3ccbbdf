import json

import numpy as np
import pytest
import torch

from tests.toys import films
from tests.toys.stages import ColourNamer, Thirds, colour_pipeline
from vidpara import Caption, Pipeline, VidparaError
from vidpara.records import Section
from vidpara.stages import CaptionAgreement, WindowProposer


class Fixed:
    def __init__(self, *scores):
        self.scores = scores

    def score(self, captions, video=None):
        return self.scores


@pytest.fixture
def film(tmp_path):
    return films.write(tmp_path / "film.mp4")


def test_any_objects_with_the_methods_make_a_pipeline(encoder, film):
    paragraph = colour_pipeline(encoder)(film)
    assert str(paragraph) == "It is red. It is green. It is blue."
    assert [(c.start, c.end, c.index) for c in paragraph.captions] == [(0, 2, 0), (2, 4, 1), (4, 6, 2)]
    assert (paragraph.video_id, paragraph.duration) == ("film", 6)


@pytest.mark.parametrize(("weight", "colour", "score"), [(0, "red", 0.9), (1, "green", 1.1), (4, "blue", 3.2)])
def test_equation_4(weight, colour, score, encoder, film):
    stages = {"summarizer": Fixed(0.9, 0.6, 0.0), "visual_scorer": Fixed(0.0, 0.5, 0.8)}
    paragraph = colour_pipeline(encoder, **stages, visual_weight=weight, max_sentences=1)(film)
    assert (paragraph.text, paragraph.captions[0].score) == (f"It is {colour}.", pytest.approx(score))
    assert len(paragraph.candidates) == 3


@pytest.mark.parametrize(("scores", "cause"), [([1], "1 results for 3"), ([1, 2, np.nan], "finite")])
def test_a_faulty_stage_is_named(scores, cause, encoder, film):
    with pytest.raises(VidparaError, match=f"summarizer.*{cause}"):
        colour_pipeline(encoder, summarizer=Fixed(*scores))(film)


def test_streaming_is_lazy_and_can_go_on_past_errors(encoder, film):
    pipeline, errors = colour_pipeline(encoder), []
    stream = pipeline.stream([film, "missing.mp4"])
    assert next(stream).video_id == "film"
    with pytest.raises(VidparaError, match=r"missing.mp4"):
        next(stream)
    assert len(list(pipeline.stream(["missing.mp4", film], on_error=errors.append))) == len(errors) == 1


def test_a_stage_that_needs_frames_refuses_features(encoder):
    with pytest.raises(VidparaError, match="Give it the video file"):
        colour_pipeline(encoder)(np.ones((4, 16)))


def test_saving_keeps_our_stages_and_asks_for_foreign_ones_back(encoder, film, tmp_path):
    pipeline = colour_pipeline(encoder, proposer=WindowProposer((1,)), summarizer=CaptionAgreement(), max_sentences=2)
    pipeline.save_pretrained(tmp_path / "saved")
    with pytest.raises(VidparaError, match=r"ColourNamer.*captioner=\.\.\."):
        Pipeline.from_pretrained(tmp_path / "saved")
    again = Pipeline.from_pretrained(tmp_path / "saved", captioner=ColourNamer())
    assert again(film) == pipeline(film)
    assert again.fingerprint() == pipeline.fingerprint()
    again.proposer.max_parts = 2
    assert again.fingerprint() != pipeline.fingerprint()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({}, "needs a proposer"),
        ({"proposer": Thirds(), "captioner": Thirds()}, r"no caption\(\) method"),
        ({"describer": "no-such-model"}, "neither a folder nor a model in the zoo"),
        ({"proposer": Thirds(), "captioner": ColourNamer(), "device": "abacus"}, "abacus"),
    ],
)
def test_bad_arguments(arguments, cause):
    with pytest.raises(VidparaError, match=cause):
        Pipeline(**arguments)


@pytest.mark.parametrize("setting", [{"server": "http://127.0.0.1:9", "vlm": "any"}, {"writer": "someone/writer"}])
def test_a_saved_file_cannot_choose_where_frames_go(setting, tmp_path):
    Pipeline.from_pretrained().save_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    config["hyper_parameters"] |= setting
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(VidparaError, match=f"config.json: it sets {min(setting)}.*only the user"):
        Pipeline.from_pretrained(tmp_path)


def test_an_unknown_option_gets_the_list_of_real_ones(encoder, film):
    pipeline = colour_pipeline(encoder)
    for call, real in [
        (lambda: colour_pipeline(encoder, max_sentence=1), "max_sentences.*prompt"),
        (lambda: Pipeline.from_pretrained(max_sentence=1), "max_sentences.*prompt"),
        (lambda: pipeline(film, max_sentence=1), "start, end"),
        (lambda: pipeline.stream([film], max_sentence=1), "on_error"),
        (lambda: pipeline.save_pretrained("saved", max_sentence=1), "folder"),
    ]:
        with pytest.raises(VidparaError, match=f"no option max_sentence. It has: .*{real}"):
            call()


def test_the_precision_is_part_of_the_fingerprint(encoder):
    assert len({colour_pipeline(encoder, precision=name).fingerprint() for name in ("float32", "bfloat16")}) == 2


class TwoSections:
    def sections(self, video, candidates):
        return [Section("Warm", 0, 1.5), Section("Cold", 1.5, video.duration)]


class Joiner:
    def write(self, captions, speech):
        return [Caption(" and ".join(map(str, captions)), start=captions[0].start, end=captions[-1].end)]


def test_each_section_is_written_by_itself_unless_the_length_is_limited(encoder, film):
    stages = {"sectioner": TwoSections(), "writer": Joiner()}
    parts = colour_pipeline(encoder, **stages)(film).by_section()
    assert [(s.title, p.text) for s, p in parts] == [("Warm", "It is red."), ("Cold", "It is green and It is blue.")]
    assert colour_pipeline(encoder, **stages)(film, start=1).sections[1] == ("Cold", 2.5, 6)
    assert colour_pipeline(encoder, **stages, max_sentences=2)(film).sections == []


class Prefetching(Thirds):
    def __init__(self):
        self.fetched, self.found = [], []

    def prefetch(self, video):
        self.fetched.append(video)
        raise OSError("left for propose to meet")

    def propose(self, video):
        self.found.append(video in self.fetched)
        return super().propose(video)


def test_the_next_video_of_a_list_is_prefetched(encoder, film):
    pipeline = colour_pipeline(encoder, proposer=Prefetching())
    first, missing, last = pipeline.describe_each([film, "missing.mp4", film], ids=["a", "b", "c"])
    assert (first.video_id, last.video_id, last.text) == ("a", "c", first.text)
    assert "missing.mp4" in str(missing)
    assert pipeline.proposer.found == [False, True]


class Batching(ColourNamer):
    def __init__(self):
        self.sizes = []

    def caption_videos(self, videos, segments):
        self.sizes.append(len(videos))
        return list(map(self.caption, videos, segments))


def test_an_accelerator_takes_videos_together_and_a_bad_one_fails_alone(encoder, film):
    pipeline, errors = colour_pipeline(encoder, captioner=Batching()), []
    pipeline.runtime = pipeline.runtime._replace(device=torch.device("meta"))
    paragraphs = list(pipeline.stream([*[film] * 9, np.ones((4, 16))], errors.append))
    assert paragraphs == [colour_pipeline(encoder)(film)] * 9
    assert (pipeline.captioner.sizes, len(errors)) == ([8, 2], 1)
