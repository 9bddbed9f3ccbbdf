import math

import pytest
import torch

from vidpara.models.search import beam_search, decode
from vidpara.text.vocabulary import END, PAD, START, UNKNOWN

A, B, C = 4, 5, 6


class Chain:
    """A Markov chain. Its "attention" is the token that it read."""

    def __init__(self, moves):
        self.table = torch.full((7, 7), 1e-9)
        for (before, after), probability in moves.items():
            self.table[before, after] = probability

    def step(self, tokens):
        return self.table[tokens].log(), tokens[:, None].float()

    def select(self, rows, same_inputs=False):
        pass


def test_beam_search_finds_what_greedy_search_misses():
    chain = Chain(
        {
            (START, A): 0.6,
            (START, B): 0.4,
            (A, END): 0.4,
            (A, B): 0.3,
            (A, C): 0.3,
            (B, END): 1,
            (C, C): 0.5,
            (C, A): 0.5,
        }
    )
    assert decode(chain, torch.zeros(1), 3).tokens.tolist() == [[A, END]]
    tokens, attention = beam_search(chain, torch.zeros(2), beams=2, steps=3)
    assert tokens[:, :2].tolist() == [[B, END]] * 2
    assert attention[0, :2, 0].tolist() == [START, B]


@pytest.mark.parametrize(("temperature", "share"), [(1, 0.75), (0.5, 0.9)])
def test_sampling_follows_the_distribution_and_pads_finished_rows(temperature, share):
    chain = Chain({(START, A): 0.75, (START, B): 0.25, (A, END): 1, (B, C): 1, (C, END): 1})
    tokens = decode(chain, torch.zeros(4000), 5, torch.full((4000,), float(temperature))).tokens
    assert set(map(tuple, tokens.tolist())) == {(A, END, PAD), (B, C, END)}
    assert math.isclose((tokens[:, 0] == A).float().mean(), share, abs_tol=0.025)


def test_blocking_breaks_a_loop():
    chain = Chain({(START, A): 1, (A, B): 0.9, (A, END): 0.1, (B, A): 1})
    assert decode(chain, torch.zeros(1), 6).tokens.tolist() == [[A, B] * 3]
    assert decode(chain, torch.zeros(1), 6, block_ngrams=2).tokens.tolist() == [[A, B, A, END]]


def test_no_empty_text_and_no_unknown_word():
    chain = Chain({(START, END): 0.6, (START, UNKNOWN): 0.3, (START, C): 0.1, (C, END): 1})
    assert decode(chain, torch.zeros(1), 4).tokens.tolist() == [[C, END]]
