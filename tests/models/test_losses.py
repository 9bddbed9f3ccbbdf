from math import log

import pytest
import torch
import torch.nn.functional as F

from vidpara.models.losses import Rewards, policy_loss, token_loss
from vidpara.models.memory.losses import reconstruction_loss, sparsity_loss, triplet_loss

PROBABILITIES = torch.tensor([0.1, 0.2, 0.3, 0.4])


def test_equation_22_by_hand():
    targets = torch.tensor([[1, 1, 2, 1, 0]])  # The candidates are {}, {}, {1} and {2}. The last is padding.
    expected = -(3 * log(0.2) + log(0.3) + log(1 - 0.2) + log(1 - 0.3)) / 4
    assert token_loss(PROBABILITIES.log().expand(1, 5, 4), targets, unlikelihood=True) == pytest.approx(expected)


def test_label_smoothing_is_pytorchs():
    logits, targets = torch.randn(2, 5, 7), torch.randint(7, (2, 5))
    expected = F.cross_entropy(logits.mT, targets, ignore_index=0, label_smoothing=0.1)
    torch.testing.assert_close(token_loss(logits, targets, 0.1), expected)


def test_unlikelihood_is_finite_for_a_certain_repeat_in_bfloat16():
    logits = torch.tensor([0.0, 90, 0]).expand(1, 2, 3).bfloat16().requires_grad_()
    token_loss(logits, torch.tensor([[1, 2]]), unlikelihood=True).backward()
    assert logits.grad.isfinite().all()


def test_equation_23_by_hand():
    logits = torch.tensor([9.0, 9, 2, 9, 1, 3]).log().expand(1, 3, 6)  # The 9s are never drawn, nor is END at first.
    loss = policy_loss(logits, torch.tensor([[5, 2, 0]]), torch.tensor([[2.0, -1, 9]]))
    assert loss == pytest.approx(-(2 * log(3 / 4) - log(2 / 6)) / 2)


def test_equations_7_and_8_by_hand():
    assert reconstruction_loss(torch.tensor([[3.0, 4], [0, 0]]), torch.zeros(2, 2)) == 2.5
    scores, mask = torch.tensor([[1.0, 0.8], [0.3, 9]]), torch.tensor([[True, True], [True, False]])
    assert sparsity_loss(scores, mask, 0.5) == pytest.approx((0.4 + 0.2) / 2)


def test_the_triplet_loss_takes_the_hardest_negative_of_another_video():
    similarity = torch.tensor([[0.5, 0.6, 0.1], [0.0, 0.9, 0.0], [0.0, 0.0, 0.9]])
    same = torch.eye(3, dtype=torch.bool)
    assert triplet_loss(similarity, torch.eye(3), same) == pytest.approx((0.2 + 0.6 - 0.5) / 3)
    same[0, 1] = same[1, 0] = True
    assert triplet_loss(similarity, torch.eye(3), same) == 0


def test_the_phrase_reward_by_hand():
    stop = 9
    rewards = Rewards([[[1, 2, 3, stop, 1, 2]], [[1, 2, 4]]], {stop}, n=2)
    # "1 2" occurs three times and "2 3" once. "3 ." crosses punctuation, and no one wrote "4 1".
    assert rewards.diversity([1, 2, 3, stop, 4, 1]) == pytest.approx([1 / 3, 2 / 3, 1, 0, 0, 0])
    references = [[1, 2, 3]]
    gain = rewards.relevance([2, 3], references) - rewards.relevance([1, 2], references)
    assert gain > 0
    assert rewards.advantages([2, 3], [1, 2], references, 0.3) == pytest.approx([gain + 0.3 * (1 - 1 / 3)] * 2)


def test_unseen_ngrams_can_count_towards_k_of_equation_24():
    stop = 9
    rewards = Rewards([[[1, 2, 3, stop, 1, 2]], [[1, 2, 4]]], {stop}, n=2, count_unseen=True)
    # "1 2" occurs three times and "2 3" once. The 3 is also in "3 5", which never occurs.
    assert rewards.diversity([1, 2, 3, 5]) == pytest.approx([1 / 3, 2 / 3, 1 / 2, 0])
