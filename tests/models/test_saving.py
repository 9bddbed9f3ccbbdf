"""Saves and checkpoints hold what a module chooses, and ``from_pretrained`` reads either."""

import pytest
import safetensors.torch
import torch

from tests.toys import world
from tests.toys.modules import FirstAction
from vidpara import ProposalNet, VidparaError
from vidpara.models import RunFolder


class OnAFrozenBase(FirstAction):
    def __init__(self, features, dropout=0.0):
        super().__init__(features, dropout)
        self.save_hyperparameters(logger=False)
        base = torch.nn.Linear(features["width"], features["width"], bias=False).requires_grad_(False)
        torch.nn.init.eye_(base.weight)
        self.net[0] = base

    def saved_weights(self):
        return {name: tensor for name, tensor in self.state_dict().items() if not name.startswith("net.0.")}

    def validation_loss(self, batch):
        return torch.tensor([float(example.id.removeprefix("val")) for example in batch.examples])


@pytest.fixture(scope="module")
def trained(toy, tmp_path_factory):
    data, run = world.data(toy, batch_size=4), RunFolder(tmp_path_factory.mktemp("run"))
    for epochs in (1, 2):  # The second resumes from a checkpoint without the base.
        model, trainer = OnAFrozenBase.for_data(data), world.trainer(epochs, callbacks=[run], enable_checkpointing=True)
        run.fit(trainer, model, data)
    model.save_pretrained(run.folder / "last")
    return model, run, trainer


def test_only_the_chosen_weights_are_saved(trained):
    model, run, _ = trained
    assert set(safetensors.torch.load_file(run.folder / "last/model.safetensors")) == {"net.1.weight", "net.1.bias"}
    assert set(torch.load(run.checkpoint, weights_only=True)["state_dict"]) == {"net.1.weight", "net.1.bias"}
    for loaded in (
        OnAFrozenBase.from_pretrained(run.folder / "last"),
        OnAFrozenBase.from_pretrained(run.checkpoint),
        OnAFrozenBase.load_from_checkpoint(run.checkpoint, weights_only=True),
    ):
        torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)
        assert loaded.fingerprint() == model.fingerprint()


def test_the_validation_loss_is_the_mean_over_videos(trained):
    assert trained[2].callback_metrics["val/loss"] == 3  # Of 0 to 6, in batches of four and three.


def test_a_wrong_checkpoint_is_refused(trained, tmp_path):
    checkpoint = trained[1].checkpoint
    with pytest.raises(VidparaError, match=r"holds a .*OnAFrozenBase, not a ProposalNet"):
        ProposalNet.from_pretrained(checkpoint)
    (tmp_path / "cut.ckpt").write_bytes(checkpoint.read_bytes()[:-99])
    with pytest.raises(VidparaError, match=r"cut\.ckpt: not a checkpoint that loads safely"):
        OnAFrozenBase.from_pretrained(tmp_path / "cut.ckpt")

    content = torch.load(checkpoint, weights_only=True)
    del content["state_dict"]["net.1.bias"]
    torch.save(content, tmp_path / "partial.ckpt")
    with pytest.raises(VidparaError, match=r"partial\.ckpt: the weights do not fit"):
        OnAFrozenBase.from_pretrained(tmp_path / "partial.ckpt")


def test_nan_never_replaces_a_good_save(toy, tmp_path):
    model = FirstAction.for_data(world.data(toy))
    model.save_pretrained(tmp_path)
    good = model.fingerprint()
    model.net[1].bias.data[0] = torch.nan
    with pytest.raises(VidparaError, match=r"not saved, because net\.1\.bias holds NaN"):
        model.save_pretrained(tmp_path)
    assert FirstAction.from_pretrained(tmp_path).fingerprint() == good
