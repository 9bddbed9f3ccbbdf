import json
import pickle

import numpy as np
import pytest

from tests.toys import films
from vidpara import VidparaError, VidparaWarning
from vidpara.backbones.image_encoder import FeatureExtractor
from vidpara.backbones.video_opener import VideoOpener
from vidpara.records import FeatureSpec
from vidpara.storage import hub
from vidpara.storage.features import from_array, read_features, write_features


def test_rows_follow_the_picture_and_survive_a_file(encoder, tmp_path):
    features = FeatureExtractor(encoder, batch_size=4)(films.write(tmp_path / "a.mp4"))
    assert features.spec == FeatureSpec(16, hub.portable_name(encoder), 1.0)
    np.testing.assert_allclose(np.linalg.norm(features.rows, axis=1), 1, atol=1e-2)
    likeness = features.rows @ features.rows.T - 9 * np.eye(6)
    assert likeness.argmax(1).tolist() == [1, 0, 3, 2, 5, 4]

    write_features(tmp_path / "a.npz", features)
    again = read_features(tmp_path / "a.npz")
    np.testing.assert_array_equal(again.rows, features.rows)
    assert (again.times.tolist(), again.duration, again.spec) == (features.times.tolist(), 6.0, features.spec)


@pytest.mark.parametrize(
    ("step", "duration", "times"),
    [(None, None, [0.5, 1.5]), (None, 8, [2, 6]), (3, None, [1.5, 4.5]), (3, 4, [1.5, 4])],
)
def test_bare_rows_are_placed_in_time(step, duration, times):
    assert from_array(np.ones((2, 3)), "a", step, duration).times.tolist() == times


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: path.touch(), "empty"),
        (lambda path: path.write_bytes(pickle.dumps([[1.0]])), "pickled"),
        (lambda path: np.save(path, np.ones(4)), r"shape \(4,\)"),
        (lambda path: np.save(path, np.ones((0, 4))), r"shape \(0, 4\)"),
        (lambda path: np.save(path, np.array([[1, np.nan]])), "NaN"),
    ],
)
def test_bad_feature_files_are_refused(make, cause, tmp_path):
    make(tmp_path / "a.npy")
    with pytest.raises(VidparaError, match=rf"a.npy: .*{cause}"):
        read_features(tmp_path / "a.npy")


def test_a_newer_format_is_refused_by_name(tmp_path):
    np.savez(tmp_path / "a.npz", features=np.ones((1, 2)), description=json.dumps({"format_version": 99}))
    with pytest.raises(VidparaError, match="format_version 99"):
        read_features(tmp_path / "a.npz")


def test_features_of_another_extractor_or_width_are_refused(tmp_path):
    opener = VideoOpener(FeatureSpec(4, "ours", 1.0))
    features = from_array(np.ones((2, 4)), "a")
    with pytest.raises(VidparaError, match=r"from theirs.*needs 4-wide features from ours"):
        opener(features._replace(spec=FeatureSpec(4, "theirs")))
    with pytest.raises(VidparaError, match="5-wide"):
        opener(np.ones((2, 5)))
    with pytest.warns(VidparaWarning, match="every 4 s"):
        opener(features._replace(spec=FeatureSpec(4, "ours", 4.0)))
    with pytest.raises(VidparaError, match="unknown origin"):
        VideoOpener(FeatureSpec(4))(tmp_path / "a.mp4")


def test_a_step_that_makes_too_many_rows_is_refused_at_once(encoder, tmp_path):
    with pytest.raises(VidparaError, match="the limit is 1,000,000"):
        FeatureExtractor(encoder, step=1e-9)(films.write(tmp_path / "film.mp4"))
