import pytest
import torch
from torch import nn

from vidpara import VidparaError, VidparaWarning
from vidpara.storage.weights import load_weights, read_weights, write_weights

TRAINED = ["1.weight", "1.bias"]
ALL = ["0.weight", "0.bias", *TRAINED]


def network():
    return nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))


def weights(names):
    return {name: tensor for name, tensor in network().state_dict().items() if name in names}


def test_only_the_named_tensors_are_loaded(tmp_path):
    saved, module = weights(TRAINED), network()
    frozen = module[0].weight.clone()
    write_weights(saved, tmp_path)
    load_weights(module, read_weights(tmp_path), TRAINED, tmp_path)
    assert module[1].weight.equal(saved["1.weight"])
    assert module[0].weight.equal(frozen)


@pytest.mark.parametrize(("written", "expected"), [(TRAINED, ALL), (ALL, TRAINED), (TRAINED[:1], TRAINED)])
def test_other_tensors_are_refused(written, expected, tmp_path):
    with pytest.raises(VidparaError, match=r"do not fit the settings.*strict=False"):
        load_weights(network(), weights(written), expected, tmp_path)


def test_without_strict_what_fits_is_loaded_and_the_rest_is_named(tmp_path):
    module = nn.Sequential(nn.Linear(3, 2), nn.Linear(2, 2), nn.Linear(2, 2))
    saved = weights(ALL) | {"head.weight": torch.ones(1)}
    with pytest.warns(VidparaWarning) as caught:
        loaded = load_weights(module, saved, module.state_dict(), tmp_path, strict=False)
    assert [str(warning.message).rpartition(": ")[2] for warning in caught] == ["0.weight, 2.", "head."]
    assert loaded == {"0.bias", *TRAINED}
    assert all(module.state_dict()[name].equal(saved[name]) for name in loaded)
