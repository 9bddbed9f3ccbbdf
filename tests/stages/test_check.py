"""The default captioner: its views of a scene, its wording, and the check."""

import numpy as np
import pytest

from tests.toys import films, sight
from vidpara import Caption, Segment, Video
from vidpara.stages import ActionCaptioner, FeatureSectioner, key_frames, wording
from vidpara.stages.check import FrameCheck, knowledge

THIRDS = [Segment(0, 2), Segment(2, 4), Segment(4, 6)]


def stills(folder, colours, seconds=2):
    images = [np.zeros((192, 256, 3), np.uint8) if one is None else films.picture(one, 0, 256, 192) for one in colours]
    return Video(None, "film", films.write_stills(folder / "a.mp4", images, seconds))


def test_the_shipped_files_agree_with_each_other():
    known = knowledge()
    assert known.members.shape == (len(known.listed), len(known.activities))
    assert known.tagger.shape == (len(known.stems), len(known.mean_frame) + 1)


def test_a_sentence_is_likely_only_of_its_own_frames(monkeypatch, tmp_path):
    sight.script(monkeypatch)
    captions = [Caption("A person is playing the guitar.", start=start, end=start + 2) for start in (0, 2, 4)]
    wrong, right, blank = FrameCheck().confidences(captions, stills(tmp_path, ["red", "green", None]))
    assert blank == 0 < wrong < 0.5 < right


def test_a_picture_that_comes_again_is_read_once(monkeypatch, tmp_path):
    counts = sight.script(monkeypatch)
    first, _, again = ActionCaptioner().caption(stills(tmp_path, ["red", "green", "red"]), THIRDS)
    assert first.text == again.text == "A person is washing dishes."
    assert (counts.batches, counts.embedded) == ([2], 3)


def test_videos_share_a_batch_and_get_their_own_captions(monkeypatch, tmp_path):
    counts, captioner = sight.script(monkeypatch), ActionCaptioner()
    orders = [("red", "green", "blue"), ("blue", "red", "green")]
    videos = [Video(None, "film", films.write(tmp_path / f"{order[0]}.mp4", order)) for order in orders]
    together = captioner.caption_videos(videos, [THIRDS, THIRDS[:2]])
    assert len(counts.batches) == 1
    assert together == [captioner.caption(videos[0], THIRDS), captioner.caption(videos[1], THIRDS[:2])]


def test_the_model_sees_no_more_pictures_than_max_frames(monkeypatch, tmp_path):
    counts = sight.script(monkeypatch)
    captions = ActionCaptioner(max_frames=2).caption(Video(None, "film", films.write(tmp_path / "a.mp4")), THIRDS)
    assert (counts.batches, [bool(caption.text) for caption in captions]) == ([2], [True, False, True])


@pytest.mark.parametrize("description", [' A slide titled "Skiing".', " A dog on the floor."])
def test_nobody_is_invented_for_a_slide_or_a_video_without_people(description, monkeypatch, tmp_path):
    sight.script(monkeypatch, description)
    (caption,) = ActionCaptioner().caption(stills(tmp_path, ["blue"]), THIRDS[:1])
    assert caption.text.startswith(f"The video shows a{description[2:-1]}")


def test_the_key_frame_is_the_typical_one_and_not_a_cutaway(tmp_path):
    (frames,) = key_frames.scene_frames(stills(tmp_path, ["red", "green", "red"]), [Segment(0, 6)])
    assert [films.colour_of(frame) for frame in frames.values()] == ["red", "green"]


def test_the_crop_holds_what_moves_past_a_fixed_camera():
    frames = [np.full((180, 320, 3), 90, np.uint8) for _ in range(3)]
    for frame, left in zip(frames, (260, 20, 140), strict=True):
        frame[60:120, left : left + 30] = 250
    crop = key_frames.moving_part(frames)
    assert crop.size < frames[0].size / 2
    assert (crop == 250).sum() == (frames[0] == 250).sum()
    assert key_frames.moving_part([frames[0], frames[0]]) is None
    assert key_frames.moving_part([frames[0], 255 - frames[0]]) is None, "the whole picture changed"


def test_a_boundary_is_found_inside_a_scene(monkeypatch, tmp_path):
    sight.script(monkeypatch)
    video = stills(tmp_path, ["red"] * 10 + ["green"] * 7 + ["blue"] * 13, 10)
    captions = [Caption(f"Step {number}.", start=60 * number, end=60 * number + 60) for number in range(5)]
    sections = FeatureSectioner().sections(video, captions)
    assert [section.title for section in sections] == ["Step 0", "Step 2", "Step 3"]
    assert [section.start for section in sections] == pytest.approx([0, 100, 170], abs=3)
    assert FeatureSectioner(min_duration=301).sections(video, captions) == []


def test_a_section_is_titled_by_what_fills_it_and_not_by_a_title_card(monkeypatch, tmp_path):
    sight.script(monkeypatch)
    video = stills(tmp_path, ["red", "green", "blue"], 90)
    texts = ['The video shows the words "Subscribe".', "A man is skiing.", "A man is skiing downhill."]
    captions = [Caption("A dog.", start=0, end=90), Caption("A cat.", start=90, end=180)]
    captions += [Caption(text, start=180 + 30 * n, end=210 + 30 * n, score=-n) for n, text in enumerate(texts)]
    assert FeatureSectioner().sections(video, captions)[2].title == "A man skiing"


def test_a_long_video_of_one_subject_has_three_sections():
    rows = 1 + 0.1 * np.random.default_rng(0).standard_normal((60, 16)) + np.linspace(0, 2, 60)[:, None]
    assert len(FeatureSectioner().parts(np.linspace(1, 899, 60), rows, 900)) == 3


@pytest.mark.parametrize(
    ("answer", "finished", "sentence"),
    [
        ("A bride is wearing a veil and wedding ring.", True, "A bride is wearing a veil and wedding ring."),
        ("A man is sitting at a wide desk, holding a gun and", False, "A man is sitting at a wide desk."),
        ("Dr. Smith is waving a U.S. flag. He smiles.", True, "Dr. Smith is waving a U.S. flag."),
        ('A slide titled "Cats vs. Dogs" in large letters', False, 'The video shows a slide titled "Cats vs. Dogs".'),
        ('A black screen with the words "One, two', False, 'The video shows the words "One, two…"'),
        ("A room with a double bed, a chair, and a", False, "The video shows a room with a double bed and a chair."),
        ("A man holds a cup.", True, "A man holds a cup."),
        ("NASA logo on a wall", True, "The video shows NASA logo on a wall."),
        ("", True, ""),
    ],
)
def test_an_answer_is_only_shortened(answer, finished, sentence):
    assert wording.as_sentence(answer, finished) == sentence


@pytest.mark.parametrize(
    ("sentence", "description", "noun", "expected"),
    [
        ("A person is cooking.", "A woman is in a kitchen.", "woman", "A woman is cooking."),
        ("A person is cooking.", "A woman is in a kitchen.", "man", "A person is cooking."),
        ("A person is cooking.", "A woman is in a kitchen.", None, "A person is cooking."),
        ("A person is tying their shoes.", "A man is in a hall.", "man", "A person is tying their shoes."),
        ("A man is in a hall.", "A man is in a hall.", "woman", "A person is in a hall."),
        ("A person is dancing.", "The video shows a group of people.", None, "People are dancing."),
    ],
)
def test_an_actor_is_named_only_where_both_models_agree(sentence, description, noun, expected):
    assert wording.with_actor(sentence, description, noun, is_activity="dancing" in sentence) == expected
