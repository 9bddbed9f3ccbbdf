import json
import subprocess
import sys
import time

import pytest
import torch
import yaml

from tests.toys import launch, official, world
from tests.toys.modules import MEMORY
from vidpara import VidparaError, zoo
from vidpara.data import ParagraphDataModule

QUIET = {name: value for name, value in world.QUIET.items() if name != "enable_checkpointing"}


@pytest.fixture
def recipe(toy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = {
        "output": "run",
        "model": {"class_path": "vidpara.MemoryParagraphCaptioner", "init_args": MEMORY | {"learning_rate": 0.01}},
        "data": {"class_path": "vidpara.VideoTextDataModule", "init_args": world.data_arguments(toy)},
        "trainer": QUIET | {"max_epochs": 2},
    }
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(settings), "utf-16")
    return "--config", "recipe.yaml"


@pytest.mark.parametrize("name", ["activitynet", "charades", "youcook2"])
def test_the_shipped_recipes_run_in_turn(name, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    getattr(official, name)(tmp_path / "data" / name)
    short = ["--trainer.max_epochs=1", "--trainer.accelerator=cpu", "--data.num_workers=0"]
    steps = [f"{name}/{step}" for step in ("memory-embedding", "memory", "memory-reinforce")]
    assert set(steps) == {recipe for recipe in zoo.recipes() if recipe.startswith(f"{name}/memory")}
    for step in steps:
        smaller = [f"--model.init_args.{key}={value}" for key, value in (MEMORY | {"max_words": 13}).items()]
        code, _, err = run("fit", "--config", step, *short, *smaller)
        assert code == 0, err
    assert (
        json.loads((tmp_path / "runs" / step / "model/config.json").read_text())["hyper_parameters"]["objective"]
        == "reinforce"
    )
    assert run("predict", "--config", step, *short)[0] == 0
    assert len(json.loads((tmp_path / "runs" / step / "predict.json").read_text())["results"]) == 3


class OwnData(ParagraphDataModule):
    def __init__(self, batch_size: int = 3, num_workers: int = 0):
        raise VidparaError(f"batches of {batch_size}, {num_workers} workers")

    def read_splits(self):
        return {}


@pytest.mark.parametrize("command", ["fit --model.class_path=vidpara.ProposalNet", "fit-pipeline"])
@pytest.mark.parametrize("flags", ["--config r.yaml --data.num_workers=2", "--data.num_workers 2 --config=r.yaml"])
def test_a_flag_wins_wherever_it_stands_and_a_subclass_keeps_its_defaults(command, flags, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = {"class_path": f"{__name__}.OwnData", "init_args": {"num_workers": 1}}
    (tmp_path / "r.yaml").write_text(yaml.safe_dump({"data": data}))
    assert "batches of 3, 2 workers" in run(*command.split(), *flags.split())[2]


def test_test_scores_as_evaluate_does(recipe, run, toy, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert run("fit", *recipe, "--trainer.max_epochs=6")[0] == 0
    assert set(json.loads(run("validate", *recipe)[1])) == {"cider", "rep4"}
    tested = json.loads(run("test", *recipe)[1])
    (tmp_path / "truth.json").write_text(json.dumps({e.id: e.references for e in world.data(toy).splits["test"]}))
    evaluated = json.loads(run("evaluate", "run/test.json", "--references", "truth.json", "--format", "json")[1])
    assert tested["cider"] > 0
    assert tested == pytest.approx({name: evaluated[name] for name in tested}, abs=1e-3)
    assert json.loads(run("test", *recipe, "--ckpt_path", "run/last.ckpt")[1]).keys() == tested.keys()


def test_a_killed_run_resumes_to_the_same_weights(recipe, run, tmp_path):
    job = ["fit", *recipe, "--trainer.max_epochs=8"]
    with subprocess.Popen([sys.executable, "-m", "vidpara", *job], env=launch.environment()) as process:
        while process.poll() is None and not (tmp_path / "run/last.ckpt").exists():
            time.sleep(0.01)
        process.kill()
    assert torch.load("run/last.ckpt", weights_only=True)["epoch"] < 7
    assert run(*job)[0] == run(*job, "--output", "whole")[0] == 0
    resumed, whole = (torch.load(f"{folder}/last.ckpt", weights_only=True) for folder in ("run", "whole"))
    torch.testing.assert_close(resumed["state_dict"], whole["state_dict"], atol=1e-3, rtol=0)


def test_another_run_is_not_resumed_by_mistake(recipe, run):
    run("fit", *recipe)
    code, _, err = run("fit", *recipe, "--model.init_args.dropout=0.5")
    assert code == 1
    assert "holds a run whose model differed" in err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["fit", "--config", "nowhere.yaml"], "neither a file nor a shipped recipe"),
        (["fit", "--trainer.max_epoks=3"], "max_epoks"),
        (["fit", "--trainer.accelerator=abacus"], "abacus"),
        (["fit", "--model.init_args.depth=3"], "no setting depth"),
        (["fit", "--model.init_args.width=wide"], "width cannot be 'wide'"),
        (["fit", "--trainer.callbacks+=ModelCheckpoint", "--trainer.callbacks.mode=up"], "got up"),
        (["fit", "--data.batch_size=0"], "batch_size cannot be 0"),
        (["fit-pipeline", "--config", "activitynet/vpcsum", "--data.step=-1"], "step cannot be -1"),
        (["fit", "--data.features=nowhere"], "nowhere: neither a folder"),
        (["fit", "--model.init_from=runs/first/model"], "run that first"),
        (["test"], "no trained model"),
        (["test", "--ckpt_path=recipe.yaml"], "not a checkpoint"),
    ],
)
def test_mistakes_are_one_line(arguments, cause, recipe, run):
    code, _, err = run(*arguments, *(() if "--config" in arguments else recipe))
    assert code == 1
    assert cause in err.splitlines()[-1]
