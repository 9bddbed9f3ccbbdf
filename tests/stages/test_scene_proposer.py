import numpy as np
import pytest

from tests.toys import films
from vidpara import Video, VidparaWarning
from vidpara.stages import SceneProposer

BLACK = np.zeros((360, 640, 3), np.uint8)


def scenes(path, **settings):
    return [(round(s.start), round(s.end)) for s in SceneProposer(**settings).propose(Video(None, "film", path))]


def test_scenes_end_at_the_cuts(tmp_path):
    assert scenes(films.write(tmp_path / "a.mp4")) == [(0, 2), (2, 4), (4, 6)]


def test_every_slide_is_one_scene_however_many_there_are(tmp_path):
    slides = [films.slide(f"Step {number}") for number in range(9)]
    assert scenes(films.write_stills(tmp_path / "a.mp4", slides, 4)) == [(4 * i, 4 * i + 4) for i in range(9)]
    assert scenes(films.write_stills(tmp_path / "b.mp4", slides[:1], 30)) == [(0, 30)]
    assert len(scenes(tmp_path / "a.mp4", max_frames=3)) == 3


@pytest.mark.parametrize("colour", [(0, 0, 0), (255, 255, 255), (0, 0, 200)])
def test_a_flat_colour_has_no_scene(colour, tmp_path):
    with pytest.warns(VidparaWarning, match="blank"):
        assert scenes(films.write_stills(tmp_path / "a.mp4", [BLACK + np.uint8(colour)], 3)) == []


def test_blank_frames_and_fades_belong_to_no_scene(tmp_path):
    picture = films.picture("green", 0, 640, 360)
    images = [BLACK, BLACK, picture // 8, picture // 3, *[picture] * 4, picture // 4, BLACK]
    assert scenes(films.write_stills(tmp_path / "a.mp4", images, 0.5)) == [(2, 4)]


def room(shade=0):
    """A picture with some detail, and a shadow that the `shade` moves across it."""
    image = np.kron(np.random.default_rng(0).integers(80, 160, (9, 16, 3)), np.ones((10, 10, 1)))
    return (image + 30 * np.sin(np.arange(160) / 25 + shade)[:, None]).astype(np.uint8)


def test_a_flash_takes_nothing_from_its_scene(tmp_path):
    images = [room()] * 3 + [np.full_like(room(), 255)] + [room()] * 6
    assert scenes(films.write_stills(tmp_path / "a.mp4", images, 0.5)) == [(0, 5)]


def test_a_picture_is_found_on_both_sides_of_a_long_blank(tmp_path):
    assert scenes(films.write_stills(tmp_path / "a.mp4", [room(), 0 * room(), room()], 3)) == [(0, 3), (6, 9)]


def test_a_brief_visitor_gets_a_scene_among_drifting_shadows(tmp_path):
    images = [room(tick / 10) for tick in range(120)]
    for step, image in enumerate(images[70:74]):
        image[50:80, 20 + 30 * step : 26 + 30 * step] = 255
    assert (35, 37) in scenes(films.write_stills(tmp_path / "a.mp4", images, 0.5))


@pytest.mark.parametrize("corner", [np.s_[:90, -160:], np.s_[-110:, :200]])
def test_a_speakers_inset_moves_no_cut_between_slides(corner, tmp_path):
    images = [films.slide(title).copy() for title in ["Soil", "Seeds", "Water", "Harvest"] for _ in range(8)]
    for tick, image in enumerate(images):
        image[corner] = np.random.default_rng(tick).integers(0, 255, 3)
    assert scenes(films.write_stills(tmp_path / "a.mp4", images, 0.5)) == [(0, 4), (4, 8), (8, 12), (12, 16)]


def test_a_prefetched_video_is_not_read_again(tmp_path):
    video, proposer = Video(None, "film", films.write(tmp_path / "a.mp4")), SceneProposer()
    proposer.prefetch(video)
    video.path.unlink()
    assert len(proposer.propose(video)) == 3


def test_someone_who_brushes_past_the_lens_takes_no_scenes_from_the_rest(tmp_path):
    images = [room(tick / 10) for tick in range(60)]
    for step, image in enumerate(images[40:44]):
        image[:, 40 * step : 40 * step + 60] = 255
    assert min(end - start for start, end in scenes(films.write_stills(tmp_path / "a.mp4", images, 0.5))) >= 2
