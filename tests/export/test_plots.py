import numpy as np
import pytest
from matplotlib import pyplot

from tests.toys import films, world
from vidpara import Caption, Paragraph, VideoTextDataModule
from vidpara.export.plots import plot_attention, plot_predictions
from vidpara.records import Attention


class Namer:
    def generate(self, video):
        return Paragraph([Caption(f"{video.id} costs $1^_ or $2")])


@pytest.fixture(autouse=True)
def _closed():
    yield
    pyplot.close("all")


def test_each_video_has_its_frames_prediction_and_references(tmp_path):
    films.write(tmp_path / "a.mp4", ["red", "blue"], seconds=1)
    rows = [{"video": "a", "sentence": text} for text in ("One.", "Two.")]
    data = VideoTextDataModule(val=rows, videos=tmp_path, untimed_rows="references")
    figure = plot_predictions(Namer(), data, frames=2)
    figure.savefig(tmp_path / "a.png")
    texts = [text.get_text() for axes in figure.axes for text in axes.texts if text.get_text()]
    assert texts == ["a", "Prediction: a costs $1^_ or $2.", "Reference: One.", "Reference: Two."]
    (strip,) = [image.get_array() for axes in figure.axes for image in axes.images]
    assert [films.colour_of(part) for part in (strip[:, : films.WIDTH], strip)] == ["red", "blue"]


def test_features_alone_show_the_text(toy):
    figure = plot_predictions(Namer().generate, world.data(toy), count=2, split="test")
    assert sum("Prediction" in text.get_text() for axes in figure.axes for text in axes.texts) == 2
    assert not any(axes.images for axes in figure.axes)


def test_dropped_clips_are_gaps_under_their_scores_and_frames(tmp_path):
    weights, kept = np.array([[1, 0, 0, 0], [0.25, 0, 0, 0.75]]), np.array([True, False, False, True])
    attention = Attention(["red", "$x^_$"], np.arange(4) + 0.5, weights, kept, np.array([0.9, 0.2, 0.1, 0.7]))
    source = films.write(tmp_path / "a.mp4", ["red", "blue"], seconds=2)
    axes = plot_attention(Paragraph([Caption("Red")], duration=4, source=source, attention=attention), frames=2)
    axes.figure.savefig(tmp_path / "a.png")
    (mesh,), (_, colour_bar, scores, frames) = axes.collections, axes.figure.axes
    assert [label.get_text() for label in axes.get_yticklabels()] == attention.words
    assert mesh.get_array().tolist() == [[1, None, None, 0], [0.25, None, None, 0.75]]
    assert mesh.get_coordinates()[0, :, 0].tolist() == [0, 1, 2, 3, 4]
    assert frames.get_window_extent().y1 < axes.figure.bbox.y1
    assert colour_bar.get_ylabel() == "attention"
    assert [(bar.get_x(), bar.get_height()) for bar in scores.patches] == list(enumerate(attention.scores))
    assert [films.colour_of(half) for half in np.hsplit(frames.images[0].get_array(), 2)] == ["red", "blue"]


def test_attention_to_features_alone_has_only_its_colour_bar():
    attention = Attention(["one"], np.array([0.5]), np.ones((1, 1)))
    assert len(plot_attention(Paragraph([Caption("One")], duration=1, attention=attention)).figure.axes) == 2
