"""The default pipeline, and how a user steers it."""

import numpy as np
import pytest

from tests.toys import backbones, films
from vidpara import Pipeline, VidparaError, VidparaWarning
from vidpara.backbones.vlm import Answer, ChatBackend, SmolVLMBackend
from vidpara.stages import ActionCaptioner, ChatWriter, VLMCaptioner

ACTIONS = {"red": " opening a door.", "green": " opening a box.", "blue": " washing a cup."}


@pytest.fixture(scope="module")
def film(tmp_path_factory):
    return films.write(tmp_path_factory.mktemp("film") / "a.mp4")


@pytest.fixture
def scripted(tmp_path, monkeypatch):
    """A captioner whose model sees a woman in every frame, and names her action by the frame's colour."""

    def sentences(self, frames, views, prompt, opening="", **limits):
        return [(Answer(ACTIONS[frames[v[0]]] if opening else " A woman in a hall.", True), 0.9) for v in views]

    monkeypatch.setattr(
        SmolVLMBackend, "encode", lambda _, images, size: {k: films.colour_of(images[k]) for k in images}
    )
    monkeypatch.setattr(SmolVLMBackend, "sentences", sentences)
    return ActionCaptioner(str(backbones.smolvlm(tmp_path / "vlm")), resolution=None)


def test_the_paragraph_follows_the_action_although_captions_open_alike(scripted, film):
    paragraph = Pipeline.from_pretrained(captioner=scripted)(film)
    assert paragraph.text == "A woman is opening a door. Then she is opening a box. Next, she is washing a cup."
    assert [(caption.start, caption.end) for caption in paragraph.captions] == [(0, 2), (2, 4), (4, 6)]
    assert all(caption.visual_score == pytest.approx(0.9 * 0.5) for caption in paragraph.candidates)


def test_a_part_keeps_the_times_of_the_whole(scripted, film):
    paragraph = Pipeline.from_pretrained(captioner=scripted)(film, start=2, end=4)
    assert [(c.text, c.start, c.end) for c in paragraph.captions] == [("A woman is opening a box.", 2, 4)]


def test_detail_sets_the_length(scripted, film):
    pipelines = (Pipeline.from_pretrained(captioner=scripted, detail=detail) for detail in ("brief", "normal", "full"))
    brief, normal, full = (len(pipeline(film).text) for pipeline in pipelines)
    assert brief < normal < full


def test_a_prompt_and_a_language_reach_another_model(film, tmp_path, monkeypatch):
    prompts = []

    def describe(self, images, views, prompt, max_tokens, batch_size):
        prompts.append(prompt)
        return [Answer("**The** sky is blue and wide.", True) for _ in views]

    monkeypatch.setattr(ChatBackend, "describe", describe)
    pipeline = Pipeline.from_pretrained(vlm=str(backbones.llava(tmp_path)), prompt="What colour?", language="Czech")
    with pytest.warns(VidparaWarning, match="asked for Czech, and wrote English"):
        assert pipeline(film).text == "The sky is blue and wide."
    assert prompts == ["What colour? Answer in Czech."]


@pytest.mark.parametrize("steering", [{"vlm": "some/model"}, {"vlm": "big", "server": "http://127.0.0.1:1/v1"}])
def test_another_model_gets_none_of_the_small_ones_mending(steering):
    captioner = Pipeline.from_pretrained(**steering).captioner
    assert captioner == VLMCaptioner(steering["vlm"], server=steering.get("server"), key_frames="middle")


def test_the_small_model_refuses_other_languages_unless_a_writer_translates():
    with pytest.raises(VidparaError, match=r"only English.*--writer"):
        Pipeline.from_pretrained(language="French")
    pipeline = Pipeline.from_pretrained(language="French", writer=ChatWriter("some/model"))
    assert (pipeline.captioner.language, pipeline.writer.language) == (None, "French")


def test_a_blank_video_gets_no_sentence_and_loads_no_model(tmp_path):
    path = films.write_stills(tmp_path / "a.mp4", [np.zeros((48, 64, 3), np.uint8)], 3)
    with pytest.warns(VidparaWarning, match="blank"):
        assert Pipeline.from_pretrained(vlm="no/such-model")(path).captions == []


@pytest.mark.hub
def test_the_real_model_reads_slides_in_order_and_invents_nobody(tmp_path):
    titles = ["Planting tomatoes", "Watering the garden", "Picking the fruit"]
    paragraph = Pipeline.from_pretrained()(films.write_stills(tmp_path / "a.mp4", list(map(films.slide, titles)), 4))
    for title, caption in zip(titles, paragraph.captions, strict=True):
        assert title.split()[0].lower() in caption.text.lower()
    assert not {"person", "man", "woman"}.intersection(paragraph.text.split())
