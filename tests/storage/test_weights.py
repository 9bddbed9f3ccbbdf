import pytest
import safetensors.torch
from torch import nn

from vidpara import VidparaError
from vidpara.storage.weights import read_weights, write_weights

TRAINED = ["1.weight", "1.bias"]


def network():
    return nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))


def test_only_the_named_tensors_are_written_and_read(tmp_path):
    saved, loaded = network(), network()
    frozen = loaded[0].weight.clone()
    write_weights(saved, tmp_path, TRAINED)
    read_weights(loaded, tmp_path, TRAINED)
    assert set(safetensors.torch.load_file(tmp_path / "model.safetensors")) == set(TRAINED)
    assert loaded[1].weight.equal(saved[1].weight)
    assert loaded[0].weight.equal(frozen)


@pytest.mark.parametrize(("written", "expected"), [(TRAINED, None), (None, TRAINED), (TRAINED[:1], TRAINED)])
def test_a_file_with_other_tensors_is_refused(written, expected, tmp_path):
    write_weights(network(), tmp_path, written)
    with pytest.raises(VidparaError, match="do not fit the settings"):
        read_weights(network(), tmp_path, expected)
