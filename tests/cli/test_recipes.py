import json
from argparse import Namespace
from pathlib import Path

import pytest
import yaml

from tests.toys import official, world
from tests.toys.modules import CAPTIONER, MEMORY, PROPOSER, SCORER, FirstAction
from vidpara import zoo
from vidpara.cli import train

QUIET = {name: value for name, value in world.QUIET.items() if name != "enable_checkpointing"}
ROWS = {
    "Warm-up": {"hidden": True},
    "w/o dropout": {"model.init_args.dropout": 0.0, "published": {"cider": 1.5, "meteor": 2}},
    "A|B": {"start_from": "Warm-up", "model": {"init_args": {"learning_rate": 0.0}}},
}


@pytest.fixture(autouse=True)
def _scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", "")  # No Java: METEOR takes seconds to start.


@pytest.fixture
def table(toy, run):
    def command(name, *flags, rows=ROWS):
        recipe = {
            "output": "run",
            "model": {"class_path": "tests.toys.modules.FirstAction", "init_args": {"dropout": 0.2}},
            "data": {"class_path": "vidpara.VideoTextDataModule", "init_args": world.data_arguments(toy)},
            "trainer": QUIET | {"max_epochs": 1},
        }
        Path("recipe.yaml").write_text(yaml.safe_dump(recipe | ({"rows": rows} if rows else {}), sort_keys=False))
        return run(name, "--config", "recipe.yaml", *flags)

    return command


def cells(text):
    header, _, *lines = ([cell.strip() for cell in line[1:-1].split(" | ")] for line in text.splitlines())
    return [header, *lines]


def weights(folder):
    return Path(folder, "model/model.safetensors").read_bytes()


def hparams(folder):
    return json.loads(Path(folder, "config.json").read_text("utf-8"))["hyper_parameters"]


def test_rows_and_seeds_run_resume_and_follow_their_own_chain(table, run, monkeypatch):
    flags = "--seeds", 0, 1, "--score_on=test"
    code, printed, err = table("fit", *flags)
    assert code == 0, err
    assert weights("run/a-b/seed-1") == weights("run/warm-up/seed-1") != weights("run/warm-up/seed-0")
    assert [hparams(f"run/{row}/seed-0/model")["dropout"] for row in ("w-o-dropout", "a-b")] == [0, 0.2]
    a, b = (json.loads(run("test", "--config", f"run/w-o-dropout/seed-{n}/recipe.yaml")[1])["cider"] for n in (0, 1))
    header, first, second = cells(printed)
    assert header == ["Row", "CIDEr (published)", "METEOR (published)"]
    assert first == ["w/o dropout", f"{(a + b) / 2:.2f} ± {abs(a - b) / 2**0.5:.2f} (1.50)", "n/a (2.00)"]
    assert second[::2] == [r"A\|B", "n/a"]
    monkeypatch.setattr(FirstAction, "training_step", lambda *_: pytest.fail("It trained again."))
    assert table("fit", *flags)[1] == table("test", *flags)[1] == printed


def test_some_rows_bring_those_that_they_start_from_and_flags_win(table):
    code, printed, _ = table("fit", "--only_rows", "A|B", "--model.init_args.learning_rate=0.5", "--table=latex")
    assert code == 0
    assert sorted(path.name for path in Path("run").iterdir()) == ["a-b", "warm-up"]
    assert hparams("run/a-b/model")["learning_rate"] == 0.5
    assert printed.startswith("\\begin{tabular}{lrr}\n\\toprule")


def test_a_second_recipe_changes_only_the_keys_that_it_names():
    own_data = {"class_path": "vidpara.VideoTextDataModule", "init_args": {"train": "mine.csv"}}
    rows = {"Theirs": None, "Mine": {"model": {"init_args": {"history": 3}}, "data": own_data, "protocol": None}}
    Path("rows.yaml").write_text(yaml.safe_dump({"model.init_args.width": 64, "rows": rows}, sort_keys=False))
    arguments = ["--config=activitynet/song-table-3", "--config=rows.yaml"]
    theirs, mine = (run.config for run in train.parse(Namespace(command="fit", rest=arguments)))
    assert theirs.model.init_args.items() >= {"width": 64, "keyframes": "all", "max_generated": 59}.items()
    assert mine.model.init_args == theirs.model.init_args | {"history": 3}
    assert (theirs.data.init_args.batch_size, "annotations" in mine.data.init_args) == (10, False)
    assert (theirs.protocol, mine.protocol) == ("tokens", None)


def test_seeds_alone_give_a_line_each(table):
    code, printed, _ = table("fit", "--seeds", 0, 1, rows=None)
    assert code == 0
    alone = json.loads(table("fit", "--seed_everything=1", "--output=alone", rows=None)[1])["val/cider"]
    assert weights("alone") == weights("run/seed-1") != weights("run/seed-0")
    assert [line[0] for line in cells(printed)] == ["Seed", "0", "1", "Mean ± SD"]
    assert cells(printed)[2][1] == f"{alone:.2f}"
    assert table("validate", "--seeds", 0, 1, rows=None)[1] == printed

    next_step = "--model.init_from=run/model", "--model.init_args.learning_rate=0", "--output=next"
    assert table("fit", "--seeds", 1, *next_step, rows=None)[0] == 0
    assert weights("next/seed-1") == weights("run/seed-1")


@pytest.mark.parametrize(
    ("rows", "flags", "cause"),
    [
        (["a"], [], "rows must map each row's name"),
        ({"a": {}, "b": {"model.init_args.depth": 1}}, [], "no option depth"),
        ({"a": {}, "b": {"trainer.epochs": 1}}, [], "The row b: "),
        ({"a": {"start_from": "b"}, "b": {}}, [], "starts from b, which is not a row above it"),
        ({"a b": {}, "A/B": {}}, [], "'A/B' would not have a folder of its own"),
        ({"..": {}}, [], "would not have a folder of its own"),
        ({"a": {"published": {"cider": "high"}}}, [], "rows.a.published.cider cannot be 'high'"),
        ({"a": {"output": "x"}}, [], "sets output"),
        ({"a": {}}, ["--only_rows", "b"], "Choose from: a"),
        ({"a": {}}, ["--ckpt_path=a.ckpt"], "one run's"),
        ({"a": {}}, ["--score_on=test", "--data.test=null"], "no test videos"),
    ],
)
def test_mistakes_are_refused_before_any_training(rows, flags, cause, table):
    code, _, err = table("fit", *flags, rows=rows)
    assert (code, Path("run").exists()) == (1, False)
    assert cause in err.splitlines()[-1]


def run_shipped(run, command, name, *flags):
    """Run a shipped table on generated data in the published layout, and check it against its recipe."""
    dataset = name.partition("/")[0]
    getattr(official, dataset)(Path("data", dataset))
    code, printed, err = run(command, "--config", name, "--data.num_workers=0", "--trainer.accelerator=cpu", *flags)
    assert code == 0, err
    rows = yaml.safe_load(zoo.recipes()[name].read_text("utf-8"))["rows"]
    published = {title: row["published"] for title, row in rows.items() if not row.get("hidden")}
    assert [line[0] for line in cells(printed)[1:]] == list(published)
    for title, _, _, cider, *_ in cells(printed)[1:]:
        measured, theirs = cider.split()
        assert (float(measured) >= 0, theirs) == (True, f"({published[title]['cider']:.2f})")
    return Path("runs", name)


@pytest.mark.parametrize(
    ("name", "row", "expected"),
    [
        ("activitynet/song-table-3", "relevance-reward", {"objective": "reinforce", "diversity_weight": 0}),
        ("activitynet/song-table-4", "all-three", {"objective": "likelihood", "warmup_steps": 8000, "dropout": 0.1}),
        ("charades/song-table-2", "full", {"objective": "reinforce", "keyframes": "all", "min_count": 2}),
    ],
)
def test_songs_tables(name, row, expected, run):
    tiny = [f"--model.init_args.{key}={value}" for key, value in (MEMORY | {"max_generated": 6}).items()]
    folder = run_shipped(run, "fit", name, "--trainer.max_epochs=1", *tiny)
    assert hparams(folder / row / "model").items() >= expected.items()


@pytest.mark.slow
def test_vpcsums_table_trains_shared_stages_once(run, toy):
    stages = {"proposer": PROPOSER, "captioner": CAPTIONER | {"min_count": 1}, "visual_scorer": SCORER}
    stages["summarizer"] = SCORER | {"encoder": toy / "bert"}
    flags = [f"--{role}.init_args.{name}={value}" for role, own in stages.items() for name, value in own.items()]
    flags += [f"--{role}.trainer.max_epochs=1" for role in stages]
    folder = run_shipped(run, "fit-pipeline", "activitynet/vpcsum-table-3", *flags)
    assert [len(list(folder.glob(f"_stages/{role}-*"))) for role in stages] == [1, 1, 1, 3]
    assert [set(hparams(folder / row / "pipeline")["stages"]) for row in ("full", "lsa")] == [
        set(stages),
        set(stages) - {"visual_scorer"},
    ]
    assert hparams(folder / "w-o-tri-blk/pipeline")["selection"]["blocking"] == "none"
