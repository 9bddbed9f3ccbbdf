import json
import shutil

import h5py
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.toys import world
from tests.toys.modules import FirstAction
from vidpara import VideoTextDataModule, VidparaError, VidparaWarning
from vidpara.data import join_streams
from vidpara.data.module import LengthSampler
from vidpara.data.stores import open_store
from vidpara.records import FeatureSpec
from vidpara.storage.features import from_array, write_features

ROWS = np.arange(24, dtype=np.float32).reshape(4, 6)
BARE = "v_dkYNq8G9Y"  # A bare YouTube id that looks prefixed.


def save(path, rows):
    path.parent.mkdir(exist_ok=True)
    np.save(path, rows)


def densecap(folder):
    save(folder / f"training/{BARE}_resnet.npy", ROWS[:, :4])
    save(folder / f"training/{BARE}_bn.npy", ROWS[:, 4:])


def song(folder):
    for name, part in zip(["resnet200", "i3d.rgb", "i3d.flow"], np.split(ROWS, 3, 1), strict=True):
        save(folder / f"{name}/v_{BARE}.mp4.npy", part)


def youcook2(folder):
    for copy, rows in [("0001", ROWS), ("0002", -ROWS)]:
        (parent := folder / f"train_frame_feat_csv/101/{BARE}/{copy}").mkdir(parents=True)
        np.savetxt(parent / "resnet_34_feat_mscoco.csv", rows, delimiter=",")


def hdf5(name):
    def write(folder):
        with h5py.File(folder / "all.h5", "w") as file:
            file[name] = ROWS

    return write


LAYOUTS = {
    "npy": lambda folder: np.save(folder / f"v_{BARE}.npy", ROWS.astype(np.float16)),
    "npz": lambda folder: np.savez(folder / f"{BARE}.npz", anything=ROWS),
    "densecap": densecap,
    "song": song,
    "bmn": lambda folder: np.savetxt(folder / f"v_{BARE}.csv", ROWS, delimiter=",", header="f0,f1", comments=""),
    "youcook2": youcook2,
    "c3d": hdf5(f"v_{BARE}/c3d_features"),
    "tsp": hdf5(f"v_{BARE}"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_rows_and_their_times(layout, tmp_path):
    LAYOUTS[layout](tmp_path)
    store = open_store(tmp_path)
    features = store.read(store.key(f"v_{BARE}"), duration=8)
    np.testing.assert_array_equal(features.rows, ROWS)
    assert features.times.tolist() == [1, 3, 5, 7]
    assert store.key("v_absent") is None

    stated = open_store(tmp_path, step=1.5, extractor="mine").read(store.key(f"v_{BARE}"), duration=8)
    assert (stated.times.tolist(), stated.spec) == ([0.75, 2.25, 3.75, 5.25], FeatureSpec(6, "mine", 1.5))


@pytest.mark.parametrize(("table", "frames_a_row"), [("anet", 13), ("yc2", 13), ("anet_short", 16)])
def test_densecap_rows_follow_its_frame_counts(table, frames_a_row, tmp_path):
    densecap(tmp_path)
    duration, frames = (3.96, 99) if table == "anet_short" else (10.6, 265)  # Both at 25 frames a second.
    (tmp_path / f"{table}_duration_frame.csv").write_text(f"{BARE},{duration},{frames}\n")
    store = open_store(tmp_path)
    assert np.diff(store.read(store.key(BARE), duration).times) == pytest.approx(frames_a_row / 25)


def test_each_video_is_timed_by_the_frame_table_that_lists_it(tmp_path):
    densecap(tmp_path)
    (tmp_path / "anet_duration_frame.csv").write_text("another,10,300\n")
    store = open_store(tmp_path)
    assert np.diff(store.read(store.key(BARE), 2.2).times) == pytest.approx(0.55), "in no table: spread evenly"
    (tmp_path / "yc2_duration_frame.csv").write_text(f"{BARE},10,250\n")
    store = open_store(tmp_path)
    assert np.diff(store.read(store.key(BARE), 10).times) == pytest.approx(13 / 25)


def test_arrays_in_memory_are_told_apart_by_their_content():
    store, other = open_store({7: torch.from_numpy(ROWS).requires_grad_()}, step=2), open_store({7: ROWS + 1}, step=2)
    features = store.read(store.key("7.mp4"))
    assert (features.rows.tolist(), features.times.tolist()) == (ROWS.tolist(), [1, 3, 5, 7])
    assert store.version("7") == open_store({"7": ROWS}, step=2).version("7") != other.version("7")


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("a/0001.jpg", r"a folder of frames \(a/0001.jpg\)"),
        ("a.mp4", "videos, not features"),
        ("a.pt", "only .pt files"),
    ],
)
def test_a_folder_of_something_else_says_what_it_holds(name, cause, tmp_path):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).touch()
    with pytest.raises(VidparaError, match=cause):
        open_store(tmp_path)


@pytest.fixture
def copy(toy, tmp_path):
    return shutil.copytree(toy, tmp_path / "toy")


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.unlink(), r"1 of 64 videos are missing \(train3\)"),
        (lambda path: path.write_bytes(b""), r"1 of 64 videos cannot be used \(train3\).*empty"),
        (lambda path: np.save(path, np.full((3, 8), np.nan)), r"\(train3\).*NaN"),
        (lambda path: np.save(path, np.zeros((3, 8))), r"\(train3\).*all zeros"),
        (lambda path: np.save(path, np.load(path) * 1e20), r"\(train3\).*reach 1.?\d?e\+20, which overflows"),
    ],
)
def test_a_fault_stops_the_run_unless_skipping_is_asked_for(spoil, cause, copy):
    world.data(copy).setup()  # Cached statistics must not hide what comes later.
    spoil(copy / "features/train3.npy")
    with pytest.raises(VidparaError, match=cause):
        world.data(copy).setup()
    data = world.data(copy, skip_missing=True)
    with pytest.warns(VidparaWarning, match=r"left out 1 unusable videos.*1 in train, 0 in val"):
        assert (len(data.splits["train"]), data.skipped) == (47, ["train3"])


def test_a_wrong_width_or_folder_always_stops_it(copy, tmp_path):
    np.save(copy / "features/train3.npy", np.ones((3, 9)))
    with pytest.raises(VidparaError, match=r"47 videos have 8-wide.*train3.*9-wide"):
        world.data(copy, skip_missing=True).setup()
    save(tmp_path / "other/x.npy", ROWS)
    with pytest.raises(VidparaError, match="none of the 64 videos"):
        world.data(copy, features=tmp_path / "other", skip_missing=True).setup()


@pytest.mark.parametrize("pattern", ["train3.npy", "*.npy"])
def test_transposed_features_are_recognised(pattern, copy):
    for number, path in enumerate(sorted(copy.glob("features/*"))):
        rows = np.ones((3 + number % 3, 8))
        np.save(path, rows.T if path.match(pattern) else rows)
    with pytest.raises(VidparaError, match=r"arrays look transposed \(\S+ has the shape \(8, \d\)"):
        world.data(copy).setup()


def test_a_name_that_nearly_matches_is_shown(copy):
    (copy / "features/train3.npy").rename(copy / "features/9f2c-Train03.npy")
    with pytest.raises(VidparaError, match=r"'train3' nearly matches '9f2c-Train03\.npy'"):
        world.data(copy).setup()


def test_implausible_features_are_reported_before_training(copy):
    np.save(copy / "features/train3.npy", np.random.default_rng(0).normal(40, 30, (20, 8)))
    with pytest.warns(VidparaWarning, match="implausible features.*features from some/encoder have 1"):
        world.data(copy, extractor="some/encoder").setup()
    for _ in ("measured", "cached"):
        with pytest.warns(VidparaWarning, match=r"1 of 64 videos have implausible features \(train3"):
            world.data(copy).setup()


def test_a_label_stays_a_label_though_the_features_folder_is_called_so(copy, monkeypatch):
    monkeypatch.chdir(copy)
    assert world.data(copy, extractor="features").feature_spec.extractor == "features"


def test_workers_read_hdf5_as_the_main_process_reads_files(toy, tmp_path):
    with h5py.File(tmp_path / "all.hdf5", "w") as file:
        for path in (toy / "features").iterdir():
            file[path.stem] = np.load(path)
    loaders = [world.data(toy, features=tmp_path / "all.hdf5", num_workers=2), world.data(toy)]
    for ours, plain in zip(*(data.train_dataloader() for data in loaders), strict=True):
        assert ours.examples == plain.examples
        assert ours.features.equal(plain.features)
        assert [len(video.features.rows) for video in ours.videos] == ours.mask.sum(1).tolist()


def test_the_statistics_are_of_the_training_rows(toy):
    rows = np.concatenate([np.load(path) for path in toy.glob("features/train*")])
    stats = world.data(toy).feature_stats
    np.testing.assert_allclose([stats.mean, stats.variance], [rows.mean(0), rows.var(0)], atol=1e-5)


def joined(*streams, duration=None, **options):
    rows = [{"video": "a", "sentence": "One.", **({"duration": duration} if duration else {})}]
    data = VideoTextDataModule(rows, val=0, features=list(streams), **options)
    return data.video(data.examples("train")[0]).features


def column(*values):
    return np.array(values, np.float32)[:, None]


@pytest.mark.parametrize(
    ("flow", "expected"),
    [([5, 6, 7, 8], [5, 6, 7, 8]), ([5, 7], [5, 5, 7, 7]), ([1, 3, 5, 7, 2, 4, 6, 8], [2, 6, 3, 7]), ([9], [9] * 4)],
)
@pytest.mark.parametrize("timing", [{"duration": 8}, {"step": 2}])
def test_streams_are_aligned_on_the_first_ones_rows(flow, expected, timing, tmp_path):
    save(tmp_path / "flow/v_a.mp4.npy", column(*flow))
    features = joined({"a": column(1, 2, 3, 4)}, tmp_path / "flow", **timing)
    assert features.rows.T.tolist() == [[1, 2, 3, 4], expected]
    assert (features.times.tolist(), features.duration) == ([1, 3, 5, 7], 8)
    assert join_streams([column(1, 2, 3, 4), tmp_path / "flow/v_a.mp4.npy"]).rows.tolist() == features.rows.tolist()


def test_streams_go_by_the_times_that_they_record_and_keep_their_order(tmp_path):
    def stream(name, step, *values):
        features = from_array(column(*values), name, step)
        write_features(tmp_path / name / "a.npz", features._replace(spec=FeatureSpec(1, name, step)))
        return tmp_path / name

    rgb, flow = stream("rgb", 1, 1, 2, 3, 4), stream("flow", 3, 10, 20)  # At 0.5, 1.5, 2.5, 3.5 and at 1.5, 4.5.
    features = joined(rgb, flow)
    assert features.rows[:, 1].tolist() == [10, 10, 10, 20]
    assert not features.spec.accepts(joined(flow, rgb).spec)
    assert joined({"a": column(1, 2)}, flow).times.tolist() == [1.5, 4.5]
    with pytest.raises(VidparaError, match="its streams last 4 s and 30 s"):
        joined(rgb, stream("other", 1, *range(1, 31)))
    with pytest.raises(VidparaError, match="none of the 1 videos"):
        joined(rgb, {"b": column(1)})
    with pytest.raises(VidparaError, match="features cannot be this ndarray"):
        joined(rgb, column(1))


def test_a_model_learns_what_only_the_second_stream_shows(toy):
    random = np.random.default_rng(0)
    flow = {path.stem: np.load(path) for path in toy.glob("features/*")}
    rgb = {video: 0.05 * random.standard_normal((len(rows) * 2, 2)) for video, rows in flow.items()}
    data = world.data(toy, features=[rgb, toy / "features"], step=0.5)
    model = FirstAction.for_data(data)
    world.trainer(10, limit_val_batches=0).fit(model, data)
    for example in data.examples("test"):
        video = model.open(join_streams([rgb[example.id], flow[example.id]]))
        assert model.generate(video).text == example.events[0].text


def test_a_video_that_one_stream_lacks_is_missing():
    rows, rgb = [{"video": name, "text": "One."} for name in "ab"], {"a": column(1, 2), "b": column(3, 4)}
    with pytest.raises(VidparaError, match=r"1 of 2 videos are missing \(b\)\. "):
        VideoTextDataModule(rows, val=0, features=[rgb, {"a": column(5, 6)}], step=1).examples("train")


def test_a_recipe_lists_streams(toy, run, tmp_path):
    streams = {"train": str(toy / "train.csv"), "features": [str(toy / "features")] * 2, "step": 1}
    recipe = {
        "model": {"class_path": "tests.toys.modules.FirstAction"},
        "data": {"class_path": "vidpara.VideoTextDataModule", "init_args": streams},
        "trainer": {"fast_dev_run": True},
    }
    (tmp_path / "recipe.yaml").write_text(json.dumps(recipe))
    code, _, error = run("fit", "--config", tmp_path / "recipe.yaml", "--output", tmp_path / "run")
    assert code == 0, error
    assert FirstAction.from_pretrained(tmp_path / "run/model").feature_spec.width == 16


@given(st.lists(st.integers(1, 99), min_size=1, max_size=90), st.integers(1, 7), st.integers(1, 4), st.booleans())
def test_ranks_take_equal_steps_over_everything_in_sorted_batches(lengths, size, ranks, shuffle):
    shares = [list(LengthSampler(lengths, size, ranks, rank, shuffle, seed=0)) for rank in range(ranks)]
    assert len(set(map(len, shares))) == 1
    assert set().union(*shares) == set(range(len(lengths)))
    batches = [[lengths[i] for i in shares[0][start : start + size]] for start in range(0, len(shares[0]), size)]
    assert all(batch == sorted(batch) for batch in batches)
