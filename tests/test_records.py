import pytest

from vidpara.records import FeatureSpec


@pytest.mark.parametrize(
    ("trained_on", "given", "accepted"),
    [
        ("google/siglip", "google/siglip@v2", True),
        ("google/siglip", "someone/siglip", False),
        ("google/siglip@v2", "siglip#0123456789abcdef", True),
        ("google/siglip", "clip#0123456789abcdef", False),
        ("old-name#0123456789abcdef", "new-name#0123456789abcdef", True),
        ("siglip#0123456789abcdef", "siglip#fedcba9876543210", False),
        ("rgb#0123456789abcdef + flow#0000000000000000", "rgb#fedcba9876543210 + flow#0000000000000000", False),
        ("google/siglip", None, True),
    ],
)
def test_features_must_come_from_the_same_extractor(trained_on, given, accepted):
    assert FeatureSpec(8, trained_on).accepts(FeatureSpec(8, given)) is accepted
    assert not FeatureSpec(8, trained_on).accepts(FeatureSpec(9, given))
