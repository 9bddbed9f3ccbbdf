import json
import os
import signal
import subprocess
import sys
import time

import pytest
import torch
import yaml

from tests.toys import launch, official, world
from tests.toys.commands import check_arguments
from tests.toys.modules import MEMORY, FirstAction
from vidpara import Pipeline, VidparaError, zoo
from vidpara.data import ParagraphDataModule
from vidpara.export.results import submission
from vidpara.models import search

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
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(settings), "utf-8-sig")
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
    assert run("fit", *recipe, "--trainer.max_epochs=4")[0] == 0
    assert set(json.loads(run("validate", *recipe)[1])) >= {"cider", "rep4"}
    (tmp_path / "truth.json").write_text(json.dumps({e.id: e.references for e in world.data(toy).splits["test"]}))
    scores = []
    for protocol in ([], ["--protocol=tokens"]):
        scores.append(tested := json.loads(run("test", *recipe, *protocol)[1]))
        evaluated = json.loads(
            run("evaluate", "run/test.json", "--references=truth.json", "--format=json", *protocol)[1]
        )
        tested.pop("loss")
        assert tested == pytest.approx({name: evaluated[name] for name in tested}, abs=1e-3)
    assert 0 < scores[0]["cider"] != scores[1]["cider"]
    assert json.loads(run("test", *recipe, "--ckpt_path", "run/last.ckpt")[1]).keys() >= tested.keys()


@pytest.mark.slow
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


@pytest.fixture
def tiny(recipe, tmp_path):
    """The same recipe, with a model that trains in an instant."""
    settings = yaml.safe_load((tmp_path / "recipe.yaml").read_bytes())
    settings["model"] = {"class_path": "tests.toys.modules.FirstAction"}
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(settings))
    return recipe


def test_another_seed_is_refused_and_the_written_recipe_repeats_the_run(tiny, run, tmp_path):
    assert run("fit", *tiny, "--seed_everything=3")[0] == 0
    code, _, err = run("fit", *tiny, "--seed_everything=1")
    assert code == 1
    assert "seed was 3 and is now 1" in err
    assert run("fit", "--config", "run/recipe.yaml", "--output", "again")[0] == 0
    assert weights(tmp_path / "again") == weights(tmp_path / "run")


def weights(folder):
    return (folder / "model/model.safetensors").read_bytes()


def test_the_users_own_files_in_the_output_folder_are_kept(tiny, run, tmp_path):
    (tmp_path / "test.json").write_text('{"test0": ["A dog runs."]}')
    before = [(tmp_path / name).read_bytes() for name in ("recipe.yaml", "test.json")]
    assert run("fit", *tiny, "--output=.")[0] == 0
    assert "this is an input" in run("test", *tiny, "--output=.", "--data.test=test.json")[2]
    assert [(tmp_path / name).read_bytes() for name in ("recipe.yaml", "test.json")] == before


@pytest.mark.parametrize("text", ['{"a": "Mine."}', "[1]", "notes", json.dumps(submission({}) | {"durations": {}})])
def test_a_test_json_that_no_run_wrote_is_kept(text, tiny, run, tmp_path):
    assert run("fit", *tiny, "--trainer.max_epochs=1")[0] == run("predict", *tiny)[0] == run("predict", *tiny)[0] == 0
    (tmp_path / "run/test.json").write_text(text)
    code, _, err = run("test", *tiny)
    assert (code, (tmp_path / "run/test.json").read_text()) == (1, text)
    assert "test.json: not a run's predictions" in err


def test_a_trained_model_decodes_as_the_command_says(recipe, run, tmp_path, monkeypatch):
    assert run("fit", *recipe, "--trainer.max_epochs=1")[0] == 0
    assert run("predict", *recipe, "--model.init_args.max_generated=1")[0] == 0
    results = json.loads((tmp_path / "run/predict.json").read_text())["results"].values()
    assert max(sum(len(entry["sentence"].split()) for entry in entries) for entries in results) == 1
    assert "beams cannot be -3" in run("predict", *recipe, "--model.init_args.beams=-3")[2]
    widths, real = set(), search.beam_search
    monkeypatch.setattr(search, "beam_search", lambda *given: widths.add(given[2]) or real(*given))
    assert (run("predict", *recipe, "--model.init_args.beams=2")[0], widths) == (0, {2})


def test_predictions_that_were_edited_are_kept(tiny, run, tmp_path):
    assert run("fit", *tiny, "--trainer.max_epochs=1")[0] == run("predict", *tiny)[0] == 0
    document = json.loads((path := tmp_path / "run/predict.json").read_text())
    for unedited in (submission(document["results"]), document):  # As 0.2.0 wrote it, and only laid out anew.
        path.write_text(json.dumps(unedited))
        assert run("predict", *tiny)[0] == 0
    document["results"]["test0"] = [{"sentence": "I corrected this."}]
    path.write_text(json.dumps(document))
    assert (run("predict", *tiny)[0], json.loads(path.read_text())) == (1, document)


def test_a_pipeline_that_no_run_saved_is_kept(toy, run, tmp_path):
    model = FirstAction.for_data(world.data(toy))
    Pipeline(describer=model).save_pretrained(tmp_path / "pipeline")
    data = {"class_path": "vidpara.VideoTextDataModule", "init_args": world.data_arguments(toy)}
    flags = "--data", json.dumps(data), "--describer.class_path=tests.toys.modules.FirstAction"
    flags += "--trainer", json.dumps(QUIET | {"max_epochs": 1})
    assert "pipeline: no run in this folder saved it" in run("fit-pipeline", *flags, "--output", tmp_path)[2]
    assert FirstAction.from_pretrained(tmp_path / "pipeline/describer").fingerprint() == model.fingerprint()
    assert [run("fit-pipeline", *flags, "--output", tmp_path / "own")[0] for _ in range(2)] == [0, 0]


def test_a_run_that_diverges_exits_with_an_error(tiny, run, tmp_path):
    code, out, err = run("fit", *tiny, "--model.init_args.learning_rate=1e9")
    assert (code, out, (tmp_path / "run/model").exists()) == (1, "", False)
    assert "Training diverged" in err.splitlines()[-1]


def test_resuming_a_checkpoint_into_a_new_folder(tiny, run, tmp_path):
    run("fit", *tiny, "--trainer.max_epochs=1")
    assert run("fit", *tiny, "--ckpt_path=run/last.ckpt", "--output=branch")[0] == run("fit", *tiny)[0] == 0
    assert weights(tmp_path / "branch") == weights(tmp_path / "run")


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 143), (signal.SIGINT, 130)])
def test_a_signal_sets_the_exit_status(number, status, tiny, run, monkeypatch):
    monkeypatch.setattr(FirstAction, "on_train_batch_start", lambda *_: signal.raise_signal(number))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        assert run("fit", *tiny)[:2] == (status, "")
    finally:
        signal.signal(signal.SIGINT, previous)


def test_after_a_slurm_requeue_the_model_asked_for_is_scored(tiny, run, monkeypatch):
    run("fit", *tiny, "--trainer.max_epochs=6")
    expected = run("validate", *tiny)[1]
    checkpoint = torch.load("run/last.ckpt", weights_only=True)
    checkpoint["state_dict"]["net.1.weight"].neg_()
    torch.save(checkpoint, "run/hpc_ckpt_1.ckpt")
    monkeypatch.setattr(os, "environ", {**os.environ, **launch.SLURM})
    assert run("validate", *tiny)[1] == expected != run("validate", *tiny, "--trained=run/hpc_ckpt_1.ckpt")[1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("trainer: {max_epochs: 1}\noutput: a\ntrainer: {devices: 1}", "trainer is set twice, on lines 1 and 3"),
        ("trainer:\n  devices: 1\ntrainer.devices: 2", "trainer.devices is set twice, on lines 2 and 3"),
        ("trainer:\n  callbacks:\n  - {a: 1, a: 2}", "trainer.callbacks.0.a is set twice"),
    ],
)
def test_a_repeated_key_is_refused(text, message, run, tmp_path):
    (tmp_path / "twice.yaml").write_text(text)
    assert message in run("fit", "--config", tmp_path / "twice.yaml")[2]


def test_flags_can_be_checked_without_any_data():
    for command, recipe, good, bad in [
        ("fit", "charades/memory", "--data.skip_missing=true", "--data.skip=true"),
        ("fit", "charades/memory", "--model.init_args.dropout=0", "--model.init_args.depth=1"),
        ("fit-pipeline", "youcook2/vpcsum", "--trainer.devices=4", "--trainer.device=4"),
        ("fit-pipeline", "youcook2/vpcsum", "--captioner.trainer.batch_size=4", "--captioner.trainer.epochs=4"),
        ("fit-pipeline", "youcook2/vpcsum", "--pipeline.visual_weight=1", "--pipeline.weight=1"),
        ("fit-pipeline", "youcook2/vpcsum", "--cross_fit=2", "--cross-fit=2"),
    ]:
        check_arguments([command, "--config", recipe, good])
        with pytest.raises(VidparaError):
            check_arguments([command, "--config", recipe, bad])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["fit", "--config", "nowhere.yaml"], "neither a file nor a shipped recipe"),
        (["fit", "--trainer.max_epoks=3"], "max_epoks"),
        (["fit", "--trainer.accelerator=abacus"], "abacus"),
        (["fit", "--model.init_args.depth=3"], "no option depth"),
        (["fit", "--model.init_args.width=wide"], "width cannot be 'wide'"),
        (["fit", "--trainer.callbacks+=ModelCheckpoint", "--trainer.callbacks.mode=up"], "got up"),
        (["fit", "--data.batch_size=0"], "batch_size cannot be 0"),
        (["fit-pipeline", "--config", "activitynet/vpcsum", "--data.step=-1"], "step cannot be -1"),
        (["fit", "--data.features=nowhere"], "nowhere: neither a folder"),
        (["fit", "--model.init_from=runs/first/model"], "run that first"),
        (["fit", "--seeds", "1", "1"], "Give distinct ones"),
        (["fit", "--monitor=val/cidr"], "cannot be 'val/cidr'"),
        (["test"], "no trained model"),
        (["test", "--ckpt_path=recipe.yaml"], "not a checkpoint"),
    ],
)
def test_mistakes_are_one_line(arguments, cause, recipe, run):
    code, _, err = run(*arguments, *(() if "--config" in arguments else recipe))
    assert code == 1
    assert cause in err.splitlines()[-1]
