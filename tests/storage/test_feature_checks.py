import numpy as np
import pytest

from vidpara import VidparaError, VidparaWarning
from vidpara.records import FeatureSpec
from vidpara.storage.features import check_features, from_array

pytestmark = pytest.mark.filterwarnings("error")

NEEDED = FeatureSpec(512, "some/encoder", 1.0)
NOISE = np.random.default_rng(0).normal(size=(6, 512))
SCENE = NOISE[0] + 0.5 * NOISE[1:]  # Rows that share a direction, as those of real frames do.


def unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def check(rows, needed=NEEDED):
    check_features(from_array(rows, "a.npy"), "a.npy", needed)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (np.zeros((4, 512)), "all zeros"),
        (unit(SCENE).T, r"shape \(512, 5\), which looks transposed"),
        (unit(SCENE)[:, :256], "256-wide features, but the model needs 512-wide"),
        (np.ones((4, 8, 8, 3)), "looks like frames"),
    ],
)
def test_unusable_features_are_refused(rows, cause):
    with pytest.raises(VidparaError, match=f"a.npy: .*{cause}"):
        check(rows)


@pytest.mark.parametrize(("rows", "cause"), [(SCENE, "L2 norm of about 2"), (unit(NOISE), "random noise")])
def test_implausible_features_are_reported_if_the_extractor_is_known(rows, cause):
    check(unit(SCENE))
    check(rows, FeatureSpec(512, "my features"))
    with pytest.warns(VidparaWarning, match=f"a.npy: .*{cause}"):
        check(rows)
