"""What every module promises, a third party's included."""

import contextlib
import copy
import json
import pickle

import lightning as L
import pytest
import torch

from tests.toys import launch, world
from tests.toys.modules import CASES, FirstAction
from vidpara import VidparaError
from vidpara.models import RunFolder

pytestmark = pytest.mark.parametrize("name", CASES)


@pytest.fixture
def case(name):
    return CASES[name]


@pytest.fixture
def data(case, toy):
    return case.data(toy)


@pytest.fixture
def model(case, toy, data):
    return case.build(toy, data)


def outputs(case, model, data):
    return [case.infer(model, data.video(example), example) for example in data.splits["val"][:3]]


def test_a_stock_trainer_runs_everything_and_saving_changes_nothing(case, model, data, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")  # No Java: METEOR takes seconds to start.
    before, trainer = copy.deepcopy(model.state_dict()), world.trainer(num_sanity_val_steps=1)
    trainer.fit(model.eval(), data)
    assert model.training
    manual = (launch.ROOT / "docs/training.md").read_text("utf-8")
    assert [name for name in trainer.callback_metrics if f"`{name}`" not in manual] == []
    assert "val/loss" in trainer.callback_metrics or case.module is FirstAction
    assert any(not torch.equal(before[key], tensor) for key, tensor in model.state_dict().items())
    assert model.monitor in trainer.validate(model, data, verbose=False)[0]
    assert model.monitor.replace("val", "test") in trainer.test(model, data, verbose=False)[0]
    assert sum(map(len, trainer.predict(model, data))) == len(model.outputs) == len(data.splits["test"])

    model.save_pretrained(tmp_path / "saved")
    trainer.save_checkpoint(tmp_path / "a.ckpt")
    assert json.loads((tmp_path / "saved/config.json").read_text())["format_version"] == 1
    for loaded in (
        case.module.from_pretrained(tmp_path / "saved"),
        case.module.load_from_checkpoint(tmp_path / "a.ckpt", weights_only=True),
        case.module.from_pretrained(tmp_path / "a.ckpt"),
        copy.deepcopy(model),
    ):
        assert outputs(case, loaded, data) == outputs(case, model, data)


def test_bfloat16(model, data):
    trainer = world.trainer(precision="bf16-mixed", limit_train_batches=3)
    trainer.fit(model, data)
    assert all(value.isfinite().all() for value in [*trainer.callback_metrics.values(), *model.parameters()])


class Killed(L.Callback):
    def on_train_batch_start(self, trainer, module, batch, batch_idx):
        if (trainer.current_epoch, batch_idx) == (1, 1):
            raise RuntimeError("killed")


def test_resuming_is_exact(case, toy, data, tmp_path):
    def train(name, *callbacks):
        model, folder = case.build(toy, data), RunFolder(tmp_path / name)
        trainer = world.trainer(3, callbacks=[folder, *callbacks], enable_checkpointing=True, limit_train_batches=2)
        folder.fit(trainer, model, data)
        return model.state_dict(), trainer.global_step, folder.best

    with pytest.raises(RuntimeError, match="killed"):
        train("broken", Killed())
    torch.testing.assert_close(train("broken"), train("whole"), rtol=0, atol=0)


def test_a_run_that_diverges_fails_and_saves_no_model(case, toy, data, tmp_path):
    model, run = case.build(toy, data, learning_rate=1e9), RunFolder(tmp_path)
    with pytest.raises(VidparaError, match=r"diverged at step \d+.*Lower learning_rate"):
        run.fit(world.trainer(2, limit_train_batches=2), model, data)
    assert not run.model.exists()


def test_damaged_or_pickled_weights_are_refused(case, model, tmp_path):
    model.save_pretrained(tmp_path)
    weights = tmp_path / "model.safetensors"
    for content in (weights.read_bytes()[:-9], pickle.dumps({"a": 1})):
        weights.write_bytes(content)
        with pytest.raises(VidparaError, match=r"model.safetensors: damaged, or a pickle"):
            case.module.from_pretrained(tmp_path)


def test_other_features_are_refused(case, toy):
    ours, theirs = case.data(toy, extractor="ours"), case.data(toy, extractor="theirs")
    model = case.build(toy, ours)
    refusal = pytest.raises(VidparaError, match=r"from theirs.*from ours")
    with refusal if "features" in model.hparams else contextlib.nullcontext():
        world.trainer().validate(model, theirs)
