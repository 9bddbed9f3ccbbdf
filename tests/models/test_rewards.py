import pytest

from vidpara.models.losses import Rewards


def test_unseen_ngrams_can_count_towards_k_of_equation_24():
    stop = 9
    rewards = Rewards([[[1, 2, 3, stop, 1, 2]], [[1, 2, 4]]], {stop}, n=2, count_unseen=True)
    # "1 2" occurs three times and "2 3" once. The 3 is also in "3 5", which never occurs.
    assert rewards.diversity([1, 2, 3, 5]) == pytest.approx([1 / 3, 2 / 3, 1 / 2, 0])
