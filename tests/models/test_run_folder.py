"""A run folder holds one run, and nothing else can pass for it."""

import json
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import lightning as L
import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping

from tests.toys import world
from tests.toys.launch import SLURM
from tests.toys.modules import FirstAction
from vidpara import Pipeline, VidparaError
from vidpara.errors import VidparaWarning
from vidpara.models import RunFolder
from vidpara.models.optimization import warmup_then
from vidpara.storage import migrations


class Scheduled(FirstAction):
    """Has a learning-rate schedule, and a validation loss that follows a script."""

    monitor = "val/loss"
    predicts_during_fit = False

    def __init__(self, features, schedule="constant", losses=(9, 8, 7, 6), dropout=0.1):
        super().__init__(features, dropout)
        self.save_hyperparameters(logger=False)

    def validation_loss(self, batch):
        return torch.tensor(float(self.hparams.losses[self.current_epoch]))

    def configure_optimizers(self):
        return self.adam(0.01, warmup_then(self.hparams.schedule, 1, self.total_steps))


class During(L.Callback):
    """Calls a function in the second epoch."""

    def __init__(self, action):
        self.action = action

    def on_train_batch_start(self, trainer, module, batch, batch_idx):
        if (trainer.current_epoch, batch_idx) == (1, 0):
            self.action()


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch):
    monkeypatch.setattr(
        os, "environ", {name: value for name, value in os.environ.items() if not name.startswith("PL_")}
    )


@pytest.fixture(scope="module")
def data(toy):
    return world.data(toy)


@pytest.fixture
def fit(data, tmp_path):
    def train(name="run", epochs=2, seed=0, data=data, model=None, settings=None, callbacks=(), **options):
        L.seed_everything(seed, verbose=False)
        run, model = RunFolder(tmp_path / name), model or Scheduled.for_data(data, **settings or {})
        options = {"enable_checkpointing": True, "limit_train_batches": 2, "default_root_dir": run.folder} | options
        run.fit(world.trainer(epochs, callbacks=[*callbacks, run], **options), model, data)
        return run, model

    return train


def same_weights(first, second):
    return all(map(torch.equal, first.parameters(), second.parameters()))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_any_change_that_would_alter_the_weights_is_refused_by_name(fit, toy):
    run, _ = fit()
    before = contents(run.folder)
    for changes, message in [
        ({"seed": 1}, "seed was 0 and is now 1"),
        ({"settings": {"dropout": 0.5}}, "model differed .*dropout was 0.1 and is now 0.5"),
        ({"data": world.data(toy, batch_size=4)}, "data differed .*batch_size was 8 and is now 4"),
        ({"data": world.data(toy, val=toy / "test.csv", test=None)}, "the text or features changed"),
        ({"precision": "bf16-mixed"}, "precision was 32-true"),
        ({"accumulate_grad_batches": 2}, "accumulate_grad_batches was 1"),
        ({"gradient_clip_val": 0.1}, "gradient_clip_val was None"),
        ({"limit_val_batches": 1}, "limit_val_batches was 1.0 and is now 1"),
        ({"callbacks": [EarlyStopping("val/loss")]}, "is now .*EarlyStopping"),
        ({"epochs": 1}, "already past max_epochs=1"),
        ({"max_steps": 3}, "already past max_steps=3"),
    ]:
        with pytest.raises(VidparaError, match=message):
            fit(**changes)
    assert contents(run.folder) == before

    run.checkpoint.unlink()  # As users do, to save space.
    with pytest.raises(VidparaError, match="seed was 0"):
        fit(seed=1)


def test_loaded_weights_identify_themselves(fit):
    first, second = (fit(name, epochs=1, seed=seed)[0].model for seed, name in enumerate("ab"))
    run, _ = fit(model=Scheduled.from_pretrained(first))
    with pytest.raises(VidparaError, match="the starting weights changed"):
        fit(model=Scheduled.from_pretrained(second))
    assert fit(epochs=3, model=Scheduled.from_pretrained(run.model))[0].best == 7


def test_a_trainer_that_only_has_the_callback_is_checked_too(fit, data):
    run, _ = fit()
    trainer = world.trainer(callbacks=[RunFolder(run.folder)], enable_checkpointing=True, limit_train_batches=2)
    with pytest.raises(VidparaError, match="dropout was"):
        trainer.fit(Scheduled.for_data(data, dropout=0.3), data)
    assert fit(epochs=3)[0].best == 7  # The lock was released.


def test_extending_a_run_equals_a_longer_run_or_says_that_it_does_not(fit, recwarn):
    fit()
    assert same_weights(fit(epochs=3)[1], fit("longer", epochs=3)[1])
    assert not [warning for warning in recwarn if warning.category is VidparaWarning]

    fit("cosine", settings={"schedule": "cosine"})
    with pytest.warns(VidparaWarning, match="learning rate jumps"):
        run, _ = fit("cosine", epochs=3, settings={"schedule": "cosine"})
    assert list(json.loads((run.folder / "run.json").read_text())["notes"]) == ["step 4"]


def test_the_lowest_loss_is_best_and_a_run_that_stopped_early_stays_stopped(fit):
    settings = {"losses": [5, 3, 4, 1]}
    for _ in range(2):
        run, _ = fit(epochs=4, settings=settings, callbacks=[EarlyStopping("val/loss", patience=1)])
        assert run.best_scores == {"val/loss": 3}
    assert same_weights(Scheduled.from_pretrained(run.model), fit("two", settings=settings)[1])


def test_a_folder_in_use_is_refused(fit):
    def intrude():
        with ThreadPoolExecutor() as pool:
            errors.append(pool.submit(fit).exception())

    errors = []
    fit(callbacks=[During(intrude)])
    assert isinstance(errors[0], VidparaError)
    assert "another" in str(errors[0])


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_is_no_success_and_the_run_resumes(number, fit):
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(SystemExit if number == signal.SIGTERM else KeyboardInterrupt) as stop:
            fit(epochs=3, callbacks=[During(lambda: signal.raise_signal(number))])
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, previous)
    assert getattr(stop.value, "code", 143) == 143
    assert same_weights(fit(epochs=3)[1], fit("whole", epochs=3)[1])


def test_under_slurm_another_runs_requeue_checkpoint_is_not_loaded(fit, tmp_path):
    (other, _), (_, expected) = fit("other", seed=5), fit("expected")
    (tmp_path / "run").mkdir()
    shutil.copy(other.checkpoint, tmp_path / "run/hpc_ckpt_1.ckpt")
    os.environ.update(SLURM)
    assert same_weights(fit()[1], expected)
    assert os.environ["SLURM_JOB_NAME"] == SLURM["SLURM_JOB_NAME"]
    assert not list(tmp_path.glob("run/hpc*"))


def test_an_earlier_releases_run_keeps_a_setting_whose_preset_has_changed(fit, monkeypatch):
    _, expected = fit("expected", epochs=3)
    run, _ = fit()
    record = json.loads((run.folder / "run.json").read_text())
    (run.folder / "run.json").write_text(
        json.dumps({name: record[name] for name in ("model", "data", "seed", "trainer")})
    )
    monkeypatch.setattr(Scheduled, "presets", {"small": {"dropout": 0.9}})
    with pytest.raises(VidparaError, match=r"dropout was 0\.1 and is now 0\.9"):
        fit()
    monkeypatch.setitem(migrations.RETUNED, "Scheduled", {"dropout"})
    with pytest.raises(VidparaError, match=r"dropout was 0\.1 and is now 0\.9"):
        fit(settings={"dropout": 0.9})
    with pytest.warns(VidparaWarning, match="resumes with its own dropout"):
        assert same_weights(fit(epochs=3)[1], expected)


def test_a_copied_project_resumes_with_an_empty_cache(fit, toy, tmp_path):
    run, _ = fit()
    shutil.copytree(run.folder, tmp_path / "copy", copy_function=shutil.copy)
    moved = shutil.copytree(toy, tmp_path / "toy", copy_function=shutil.copy)
    os.environ["VIDPARA_CACHE"] = str(tmp_path / "empty")
    assert same_weights(fit("copy", epochs=3, data=world.data(moved))[1], fit(epochs=3)[1])


def test_a_model_or_checkpoint_that_the_run_did_not_write_is_never_replaced(fit, data, tmp_path):
    mine = Scheduled.for_data(data)
    fit("trained")
    (tmp_path / "checkpoint").mkdir()
    torch.save({"state_dict": mine.state_dict()}, tmp_path / "checkpoint/last.ckpt")
    for name in ("project", "trained"):
        mine.save_pretrained(tmp_path / name / "model")
    with pytest.raises(VidparaError, match="diverged"):
        fit("failed", settings={"losses": [float("nan")]})
    Pipeline(describer=mine).save_pretrained(tmp_path / "failed/model")
    before = contents(tmp_path)
    for name in ("project", "trained", "checkpoint", "failed"):
        with pytest.raises(VidparaError, match=r"(model|last\.ckpt): no run in this folder wrote it"):
            fit(name, epochs=3)
    assert contents(tmp_path) == before


def test_neither_a_score_nor_weights_that_are_not_finite_replace_the_best(fit, data, tmp_path):
    _, first = fit("one", epochs=1)
    with pytest.raises(VidparaError, match="diverged"):
        fit(settings={"losses": [9, float("nan")]})
    assert same_weights(Scheduled.from_pretrained(tmp_path / "run/model"), first)
    model = Scheduled.for_data(data, losses=[5, 5])
    with pytest.raises(VidparaError, match="diverged"):
        fit("tie", model=model, callbacks=[During(lambda: next(model.parameters()).data.fill_(float("nan")))])
    for source in ("model", "last.ckpt"):
        assert all(p.isfinite().all() for p in Scheduled.from_pretrained(tmp_path / "tie" / source).parameters())
