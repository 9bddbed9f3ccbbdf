from math import exp, log

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.plain_proposals import DenseMatching, loop_soft_nms
from vidpara.metrics import AverageRecall
from vidpara.metrics.proposals import sequence_scores
from vidpara.models.vpcsum.proposal_net import (
    BoundaryMatching,
    Maps,
    bmn_losses,
    bmn_targets,
    interpolate,
    sampling_matrices,
)
from vidpara.spans import location_masks, soft_nms


@pytest.mark.parametrize(("steps", "samples"), [(12, 32), (5, 2), (1, 3)])
def test_cheap_boundary_matching_equals_the_dense_layer(steps, samples):
    layer = BoundaryMatching(3, 4, samples).double()
    x = torch.randn(2, 3, steps, dtype=torch.float64, requires_grad=True)
    cheap, dense = layer(x), DenseMatching(layer, steps)(x)
    torch.testing.assert_close(cheap, dense, rtol=0, atol=1e-12)
    direction, inputs = torch.randn_like(cheap), [x, *layer.parameters()]
    torch.testing.assert_close(*(torch.autograd.grad(y, inputs, direction) for y in (cheap, dense)), rtol=0, atol=1e-11)
    assert set(layer.state_dict()) == {"weight", "bias"}


def test_the_sampling_matrix_has_the_published_size():
    matrix, _ = sampling_matrices(100, 32, torch.device("cpu"), torch.float32)
    assert len(matrix.values) == 479_198


def test_targets_by_hand():
    targets = bmn_targets(torch.tensor([[[0.2, 1.05], [0.5, 0.6]]]), torch.tensor([[True, False]]), 10)
    assert targets.start[0].nonzero().flatten().tolist() == [1, 2, 3]
    assert targets.end[0].nonzero().flatten().tolist() == [9]
    assert [float(targets.overlap[0, i, j]) for i, j in [(2, 9), (0, 3), (0, 1), (5, 4)]] == pytest.approx(
        [1, 0.2, 0, 0]
    )
    assert targets.hit[0].nonzero().tolist() == [[2, 9]]


def test_losses_by_hand_and_with_no_positives():
    predicted = Maps(*[torch.full((1, 2), 0.8)] * 2, *[torch.full((1, 2, 2), 0.8)] * 2)
    overlap, boundary = torch.tensor([[[1.0, 0.5], [0, 0]]]), torch.tensor([[1.0, 0]])
    balanced = -(log(0.8) + log(0.2)) / 2
    losses = bmn_losses(predicted, Maps(boundary, boundary, overlap, (overlap > 0.9).float()))
    expected = [2 * balanced, balanced, 10 * 0.5 * (0.2**2 + 0.3**2) / 2]
    assert list(map(float, losses.values())) == pytest.approx(expected, abs=1e-4)
    empty = bmn_losses(predicted, Maps(*map(torch.zeros_like, predicted)))
    assert list(map(float, empty.values())) == pytest.approx([-log(0.2), -log(0.2) / 2, 0], abs=1e-4)


def test_a_span_may_end_with_the_video():
    maps = Maps(torch.ones(1, 3), torch.tensor([[0.1, 0.2, 0.7]]), torch.ones(1, 3, 3), torch.ones(1, 3, 3))
    assert maps.confidence()[0, 0].tolist() == pytest.approx([0.2, 0.7, 0.7])


def test_rescaling_averages_three_interpolations():
    assert interpolate(torch.tensor([[[0.0], [10], [40]]]), torch.tensor([[[0, 0.5, 1.5]]])).item() == 10


@given(st.integers(1, 9), st.integers(1, 50), st.integers(0, 999))
def test_soft_nms_equals_a_plain_loop(steps, count, seed):
    first, last = np.triu_indices(steps)
    spans, scores = np.stack([first, last + 1], 1) / steps, np.random.default_rng(seed).random(len(first))
    np.testing.assert_allclose(soft_nms(spans, scores, count), loop_soft_nms(spans.tolist(), scores.tolist(), count))


def test_soft_nms_by_hand():
    kept = soft_nms(np.array([[0, 0.2], [0, 0.25], [0.1, 0.3]]), np.array([1, 0.9, 0.5]), 3)
    assert [segment.score for segment in kept] == pytest.approx([1, 0.5, 0.9 * exp(-0.64 / 0.4)])


def test_location_masks():
    assert location_masks(np.array([[1.0, 2], [9, 11]]), 10).nonzero()[1].tolist() == [*range(9, 20), *range(89, 100)]


def test_average_recall_by_hand():
    # One event is met exactly by the second proposal, and the other at tIoU 0.7, by the first: 5 thresholds of 10.
    scores = AverageRecall()([[(10, 17), (0, 5)]], [[(0, 5), (10, 20)]], ["a"])
    assert (scores["ar1"], scores["ar5"]) == (25, 75)
    assert scores["auc"] == pytest.approx((50 + 98 * 75) / 100)


def test_sequence_scores_by_hand():
    scores = sequence_scores([([(0, 6)], [(0, 10), (20, 30)])])
    assert scores == pytest.approx({"precision": 50, "recall": 25, "f1": 100 / 3, "events": 1})
