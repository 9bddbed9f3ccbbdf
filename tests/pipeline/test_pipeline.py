import numpy as np
import pytest

from tests.toys import films
from tests.toys.stages import ColourNamer, Thirds, colour_pipeline
from vidpara import Pipeline, VidparaError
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
