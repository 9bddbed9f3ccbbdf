"""The default pipeline, and how a user steers it."""

import numpy as np
import pytest
from PIL import Image, ImageDraw

from tests.toys import backbones, films, sight
from vidpara import Pipeline, VidparaError, VidparaWarning, export
from vidpara.backbones.vlm import Answer, ChatBackend
from vidpara.stages import ChatWriter, VLMCaptioner


@pytest.fixture(scope="module")
def film(tmp_path_factory):
    return films.write(tmp_path_factory.mktemp("film") / "a.mp4")


@pytest.fixture
def scripted(monkeypatch):
    return sight.script(monkeypatch)


def test_the_paragraph_tells_what_the_frames_support(scripted, film):
    paragraph = Pipeline.from_pretrained()(film)
    assert (
        paragraph.text
        == "A person is washing dishes. Then the person is playing the guitar. Next, the person is skiing."
    )
    assert [(caption.start, caption.end) for caption in paragraph.captions] == [(0, 2), (2, 4), (4, 6)]
    assert all(0.5 < caption.confidence <= 1 for caption in paragraph.captions)
    assert paragraph.sections == []


def test_without_the_check_the_first_guess_stands_and_siglip_is_not_used(scripted, film):
    paragraph = Pipeline.from_pretrained(check=False)(film)
    assert [(caption.text, caption.confidence) for caption in paragraph.captions] == [(sight.GUESS, None)]
    assert scripted.embedded == 0


def test_a_part_keeps_the_times_of_the_whole(scripted, film):
    paragraph = Pipeline.from_pretrained()(film, start=2, end=4)
    assert [(c.text, c.start, c.end) for c in paragraph.captions] == [("A person is playing the guitar.", 2, 4)]


def test_brief_is_two_sentences(scripted, film):
    assert len(Pipeline.from_pretrained(detail="brief")(film).captions) == 2


def test_a_long_video_has_a_section_and_a_chapter_for_each_subject(scripted, tmp_path):
    images = [films.picture(colour, 0) for colour in ["red"] * 5 + ["green"] * 3 + ["blue"] * 6]
    paragraph = Pipeline.from_pretrained()(films.write_stills(tmp_path / "a.mp4", images, 20))
    assert export.render(paragraph, "chapters") == "0:00 Washing dishes\n1:40 Playing the guitar\n2:40 Skiing\n"
    assert [part.text for _, part in paragraph.by_section()][1] == "A person is playing the guitar."


def test_any_vlm_is_checked(scripted, film, tmp_path, monkeypatch):
    answers = [
        "A person is washing dishes.",
        "Two dogs are chasing a red kite across a muddy beach.",
        "A person is skiing.",
    ]
    monkeypatch.setattr(ChatBackend, "describe", lambda *_: [Answer(text, True) for text in answers])
    vlm = str(backbones.llava(tmp_path))
    true, false, also_true = Pipeline.from_pretrained(vlm=vlm)(film).candidates
    assert false.confidence < 0.05 < 0.5 < min(true.confidence, also_true.confidence)
    assert false.text == ""
    unchecked = Pipeline.from_pretrained(vlm=vlm, check=False)(film).candidates
    assert [(caption.text, caption.confidence) for caption in unchecked] == [(text, None) for text in answers]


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
def test_another_model_gets_one_open_question(steering):
    captioner = Pipeline.from_pretrained(**steering).captioner
    assert captioner == VLMCaptioner(steering["vlm"], server=steering.get("server"), key_frames="middle")


def test_the_small_model_refuses_other_languages_unless_a_writer_translates():
    with pytest.raises(VidparaError, match=r"only English.*writer="):
        Pipeline.from_pretrained(language="French")
    pipeline = Pipeline.from_pretrained(language="French", writer=ChatWriter("some/model"))
    assert (pipeline.captioner.language, pipeline.writer.language) == (None, "French")


def test_a_blank_video_gets_no_sentence_and_loads_no_model(tmp_path):
    path = films.write_stills(tmp_path / "a.mp4", [np.zeros((48, 64, 3), np.uint8)], 3)
    with pytest.warns(VidparaWarning, match="blank"):
        assert Pipeline.from_pretrained(vlm="no/such-model")(path).captions == []


@pytest.mark.hub
@pytest.mark.slow
def test_the_real_model_reads_slides_in_order_and_invents_nobody(tmp_path):
    titles = ["Planting tomatoes", "Watering the garden", "Picking the fruit"]
    paragraph = Pipeline.from_pretrained()(films.write_stills(tmp_path / "a.mp4", list(map(films.slide, titles)), 4))
    for title, caption in zip(titles, paragraph.captions, strict=True):
        assert title.split()[0].lower() in caption.text.lower()
    assert not {"person", "man", "woman"}.intersection(paragraph.text.split())


@pytest.mark.hub
@pytest.mark.slow
def test_at_full_detail_the_real_model_reads_a_slides_text(tmp_path):
    slide, lines = (
        Image.fromarray(films.slide("Quarterly results")),
        ["Revenue grew in Europe", "Hiring resumes in May"],
    )
    ImageDraw.Draw(slide).multiline_text((60, 130), "\n".join(f"- {line}" for line in lines), "black", font_size=26)
    paragraph = Pipeline.from_pretrained(detail="full")(films.write_stills(tmp_path / "a.mp4", [np.asarray(slide)], 4))
    assert all(line in paragraph.text for line in lines)
