"""A researcher's subclass of any module is built, adapted, saved and loaded as its parent is."""

from functools import partial
from inspect import signature

import lightning as L
import pytest
import torch
import yaml
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger

from tests.toys import world
from tests.toys.modules import CASES, MEMORY
from vidpara import MemoryParagraphCaptioner, VidparaError, VidparaWarning
from vidpara.models import RunFolder
from vidpara.pipeline.stage_training import ModelRecipe

ONE_OF_EACH_CLASS = {case.module: name for name, case in CASES.items()}.values()


class Gated(MemoryParagraphCaptioner):
    def __init__(self, *args, smooth=0.1, **kwargs):
        super().__init__(*args, **kwargs)
        self.gate = torch.nn.Linear(self.hparams.width, 1)
        self.project.register_forward_hook(self._keep)

    def _keep(self, layer, inputs, output):
        self.projected = output.detach()


@pytest.fixture
def data(toy):
    return world.data(toy)


@pytest.mark.parametrize("name", ONE_OF_EACH_CLASS)
def test_every_module_can_be_subclassed(name, toy, tmp_path, monkeypatch):
    case = CASES[name]

    class Mine(case.module):
        def __init__(self, *args, smooth=0.1, **kwargs):
            super().__init__(*args, **kwargs)

    data, parent = case.data(toy), case.module
    with monkeypatch.context() as patch:  # The case knows its parent's tiny settings.
        patch.setattr(parent, "for_data", classmethod(lambda _, data, **hparams: hparams))
        hparams = case.build(toy, data)
    model, run = Mine.for_data(data, smooth=0.3, **hparams), RunFolder(tmp_path)
    run.fit(world.trainer(limit_train_batches=1, limit_val_batches=0), model, data)
    for loaded in (
        Mine.from_pretrained(run.model),
        Mine.from_pretrained(run.checkpoint),
        Mine.load_from_checkpoint(run.checkpoint, weights_only=True),
    ):
        assert (type(loaded), loaded.hparams.smooth) == (Mine, 0.3)
        assert loaded.fingerprint() == model.fingerprint()
    assert str(toy) not in (run.model / "config.json").read_text("utf-8")
    for build in (Mine, partial(Mine.for_data, data), partial(Mine.from_pretrained, run.model)):
        with pytest.raises(VidparaError, match=r"no option smoth.*dropout.*smooth"):
            build(smoth=1)


@pytest.mark.parametrize("name", [name for name in ONE_OF_EACH_CLASS if name != "third party"])
def test_a_public_method_lists_its_options(name, toy):
    model = CASES[name].build(toy, CASES[name].data(toy))
    names = "adapt caption embed export generate propose push_to_hub save_pretrained score select summarize write"
    for method in (getattr(model, name) for name in names.split() if hasattr(model, name)):
        positional = [p for p in signature(method).parameters.values() if p.kind < p.VAR_POSITIONAL]
        with pytest.raises(VidparaError, match=r"no option smoth\. (It has|The options are): "):
            method(*[None for p in positional if p.default is p.empty], smoth=1)


@pytest.mark.parametrize("saves_again", [False, True])
def test_hparams_hold_what_the_parent_was_built_with(saves_again, data, tmp_path):
    class Plain(MemoryParagraphCaptioner):
        def __init__(self, *args, smooth=0.1, **kwargs):
            super().__init__(*args, **kwargs | {"keyframes": "uniform"})
            if saves_again:
                self.save_hyperparameters()

    Plain.for_data(data, **MEMORY).save_pretrained(tmp_path)  # The preset has keyframes="all".
    loaded = Plain.from_pretrained(tmp_path)
    assert (loaded.hparams.keyframes, loaded.hparams.smooth) == ("uniform", 0.1)


def test_adapt_keeps_a_subclasss_arguments_layers_and_hooks(data):
    model = Gated.for_data(data, smooth=0.3, **MEMORY)
    gate, model.note = model.gate.weight.clone(), "mine"
    assert model.adapt(data, learning_rate=0.5) is model
    assert (model.hparams.smooth, model.hparams.learning_rate, model.note) == (0.3, 0.5, "mine")
    assert model.gate.weight.equal(gate)
    model.project(torch.ones(world.WIDTH))
    assert model.projected.shape == (MEMORY["width"],)
    with pytest.raises(VidparaError, match=r"Gated\.adapt has no option frese\. It has: freeze, "):
        model.adapt(data, frese=["encoder"])


def test_an_adapt_that_fails_leaves_the_model_as_it_was(data):
    model = Gated.for_data(data, **MEMORY)
    before, gate = model.fingerprint(), model.gate
    with pytest.raises(VidparaError, match="change the shape"):
        model.adapt(data, width=16, smooth=0.5)
    assert (model.fingerprint(), model.gate) == (before, gate)


def test_a_subclass_may_fix_its_parents_arguments(data, tmp_path):
    class Narrow(MemoryParagraphCaptioner):
        def __init__(self, features, vocabulary, width=16):
            super().__init__(features, vocabulary, **MEMORY | {"width": width})

    Narrow.for_data(data, width=8).adapt(data).save_pretrained(tmp_path)
    loaded = Narrow.from_pretrained(tmp_path)
    assert (loaded.hparams.width, loaded.hparams.heads) == (8, MEMORY["heads"])


@pytest.mark.parametrize("saved", ["model", "last.ckpt"])
def test_new_layers_start_from_trained_weights(saved, data, tmp_path):
    parent = MemoryParagraphCaptioner.for_data(data, **MEMORY)
    trainer = world.trainer(limit_train_batches=1, limit_val_batches=0)
    RunFolder(tmp_path).fit(trainer, parent, data)
    with pytest.raises(VidparaError, match=r"gate\.weight.*strict=False"):
        Gated.from_pretrained(tmp_path / saved)
    with pytest.warns(VidparaWarning, match=r"are new, and need training: gate\.$"):
        model = Gated.from_pretrained(tmp_path / saved, strict=False, smooth=0.2)
    assert all(model.state_dict()[name].equal(tensor) for name, tensor in parent.state_dict().items())
    with pytest.warns(VidparaWarning, match="need training: gate"):
        model, _ = ModelRecipe(Gated, init_from=str(tmp_path / saved), init_args={"smooth": 0.2}).build(data)
    assert (model.hparams.smooth, model.project.weight.equal(parent.project.weight)) == (0.2, True)


class Board(TensorBoardLogger):
    """TensorBoard's logger, without the package."""

    experiment = property(lambda self: self)

    def __init__(self):
        self.texts = []

    def add_text(self, *arguments):
        self.texts.append(arguments)

    def log_hyperparams(self, *_, **__): ...

    log_metrics = log_graph = save = finalize = log_hyperparams


def test_loggers_get_the_hyperparameters_and_some_paragraphs(data, tmp_path):
    model, table, board = Gated.for_data(data, **MEMORY), CSVLogger(tmp_path), Board()
    options = world.QUIET | {"logger": [table, board], "num_sanity_val_steps": 1}
    L.Trainer(max_steps=1, val_check_interval=1, **options).fit(model, data)
    logged = yaml.safe_load((tmp_path / "lightning_logs/version_0/hparams.yaml").read_text("utf-8"))
    assert (logged["smooth"], logged["width"], "vocabulary" in logged) == (0.1, 32, False)
    ((key, text, step),) = board.texts
    assert (key, step, text.count("<td>val")) == ("val/paragraphs", 1, 5)
    assert data.splits["val"][0].references[0] in text
    assert model.outputs["val0"][0]["sentence"] in text
