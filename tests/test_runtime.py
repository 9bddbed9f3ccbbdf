import os

import pytest

from vidpara.runtime import rank_and_world_size


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, (0, 1)),
        ({"RANK": "5", "LOCAL_RANK": "1", "WORLD_SIZE": "8"}, (5, 8)),  # torchrun
        ({"SLURM_PROCID": "5", "SLURM_LOCALID": "1", "SLURM_NTASKS": "8"}, (5, 8)),  # srun
        ({"RANK": "5", "WORLD_SIZE": "8", "SLURM_PROCID": "1", "SLURM_NTASKS": "2"}, (5, 8)),  # srun torchrun
        ({"LOCAL_RANK": "1", "WORLD_SIZE": "2"}, (1, 2)),  # Lightning's own launcher
    ],
)
def test_the_rank_is_known_before_the_process_group_exists(variables, expected, monkeypatch):
    monkeypatch.setattr(os, "environ", variables)
    assert rank_and_world_size() == expected
