import inspect
import json
import re

import pytest

from tests.toys import official
from vidpara import ActivityNetDataModule, CharadesDataModule, VidparaError, VidparaWarning, YouCookIIDataModule
from vidpara.data.module import DataOptions


def sizes(data):
    return {name: len(examples) for name, examples in data.splits.items()}


def events(*splits):
    return sum(len(example.events) for examples in splits for example in examples)


@pytest.mark.slow
def test_activitynet_counts(real_data):
    data = ActivityNetDataModule(real_data / "activitynet")
    with pytest.warns(VidparaWarning, match="Repaired"):
        assert sizes(data) == {"train": 10_009, "val": 2_460, "test": 2_457}
    train, val, test = data.splits.values()
    assert (events(train), events(val, test)) == (37_421, 17_505)
    assert [sum(len(example.references) == 1 for example in split) for split in (val, test)] == [19, 13]
    assert data.repairs == {"reversed": 2, "empty": 2, "overlong": 261 + 134}
    assert all(0 <= event.start < event.end <= example.duration for example in train for event in example.events)


def test_youcook2_counts(real_data):
    data = YouCookIIDataModule(real_data / "youcook2")
    assert sizes(data) == {"train": 1_200, "val": 133, "test": 457}
    assert (events(data.splits["train"], data.splits["val"]), events(data.splits["test"])) == (10_337, 3_492)


@pytest.mark.filterwarnings("ignore:Repaired")
@pytest.mark.slow
def test_charades_counts(real_data):
    assert sizes(CharadesDataModule(real_data / "charades", val=0)) == {"train": 7_449, "test": 1_760}
    lists = {split: real_data / f"charades-mini/{split}.txt" for split in ("train", "val", "test")}
    mini = CharadesDataModule(real_data / "charades", real_data / "charades-mini/features", split_lists=lists, step=1)
    assert sizes(mini) == {"train": 910, "val": 98, "test": 173}
    references = json.loads((real_data / "charades-mini/test_references.json").read_text())
    for example in mini.splits["test"]:
        assert list(example.references) == references[example.id]


def test_quirks_are_repaired_and_references_keep_their_order(tmp_path):
    official.activitynet(tmp_path)
    times = [[8, 6], [0, 0], [7, 10.01]]
    quirky = {"v_a": {"duration": 10, "sentences": [" Late.", "First\none", "Last."], "timestamps": times}}
    (tmp_path / "annotations/train.json").write_text(json.dumps(quirky))
    data = ActivityNetDataModule(tmp_path / "annotations")
    with pytest.warns(VidparaWarning, match="1 reversed, 1 empty, 1 overlong"):
        (example,) = data.splits["train"]
    assert example.references == ("Late. First one. Last.",)
    assert example.events == (("First one", 0, 1), ("Late.", 6, 8), ("Last.", 7, 10))


@pytest.mark.parametrize(
    ("write", "module"), [(official.youcook2, YouCookIIDataModule), (official.charades, CharadesDataModule)]
)
def test_validation_is_a_seeded_cut_of_training(write, module, tmp_path):
    write(tmp_path)
    first, again, other = (module(tmp_path / "annotations", tmp_path / "features", seed=seed) for seed in (0, 0, 1))
    assert sizes(first) == {"train": 18, "val": 2, "test": 3}
    assert first.splits == again.splits
    assert first.splits["val"] != other.splits["val"]
    assert first.splits["test"] == other.splits["test"]


def test_a_charades_video_with_no_description_belongs_to_no_split(tmp_path):
    for split, rows in [("train", "a,A cook stirs.;{},9\nb,{},9"), ("test", "c,A boy runs.,9")]:
        (tmp_path / f"Charades_v1_{split}.csv").write_text(f"id,descriptions,length\n{rows}\n")
    data = CharadesDataModule(tmp_path, val=0)
    assert [(example.id, example.references) for example in data.examples("train")] == [("a", ("A cook stirs.",))]


def test_charades_actions_and_own_lists(tmp_path):
    official.charades(tmp_path)
    (tmp_path / "annotations/Charades_v1_classes.txt").write_text("c001 Holding a cup\n")
    (tmp_path / "val.txt").write_text("00001.mp4\n00021\n")
    data = CharadesDataModule(tmp_path / "annotations", events="actions", split_lists={"val": tmp_path / "val.txt"})
    assert sizes(data) == {"train": 19, "val": 2, "test": 2}
    assert data.splits["val"][0].events[0].text == "Holding a cup"
    (tmp_path / "val.txt").write_text("1\n")
    with pytest.raises(VidparaError, match=r"val.txt: 1 ids have no annotations"):
        CharadesDataModule(tmp_path / "annotations", split_lists={"val": tmp_path / "val.txt"}).setup()


@pytest.mark.parametrize("module", [ActivityNetDataModule, YouCookIIDataModule, CharadesDataModule])
def test_a_wrong_folder_is_not_an_empty_data_set(module, tmp_path):
    with pytest.raises(VidparaError, match=r"there is no \S+ in it.*docs/datasets\.md"):
        module(tmp_path).setup()


def test_missing_features_and_a_parent_folder_get_advice(tmp_path):
    official.activitynet(tmp_path)
    with pytest.raises(VidparaError, match=r"absent: no such folder of features.*docs/datasets\.md"):
        ActivityNetDataModule(tmp_path / "annotations", tmp_path / "absent").setup()
    with pytest.raises(VidparaError, match=r"Give its subfolder \S+annotations"):
        ActivityNetDataModule(tmp_path).setup()


def test_pdvcs_file_names(tmp_path):
    official.youcook2(tmp_path)
    expected = YouCookIIDataModule(tmp_path / "annotations", tmp_path / "features", val=0).splits
    for split, examples in zip(["train", "val"], expected.values(), strict=True):
        videos = {
            f"v_{e.id}": {"sentences": [event.text for event in e.events], "timestamps": [s[:2] for s in e.spans]}
            for e in examples
        }
        for name in {"train": ["yc2_train", "train_modified"], "val": ["yc2_val", "val_1"]}[split]:
            (tmp_path / f"{name}.json").write_text(json.dumps(videos))
    youcook2 = YouCookIIDataModule(tmp_path, tmp_path / "features", val=0, step=0.5)
    assert [e.events for e in youcook2.splits["test"]] == [e.events for e in expected["test"]]
    with pytest.warns(VidparaWarning, match="all of val_1"):
        assert sizes(ActivityNetDataModule(tmp_path, val=0)) == sizes(youcook2) == {"train": 20, "test": 3}


@pytest.mark.parametrize("module", [ActivityNetDataModule, YouCookIIDataModule, CharadesDataModule])
def test_help_explains_every_argument(module):
    arguments = {*inspect.signature(module).parameters, *DataOptions.__annotations__} - {"options"}
    assert set(re.findall(r"^ {4}(\w+):", inspect.getdoc(module), re.MULTILINE)) == arguments
