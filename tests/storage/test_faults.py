"""Killed processes, full disks, missing packages, and generated input."""

import csv
import errno
import json
import os
import subprocess
import sys
import time

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from lightning.pytorch.callbacks import LambdaCallback

from tests.toys import films, launch, world
from tests.toys.modules import CASES, MEMORY
from vidpara import MemoryParagraphCaptioner, Pipeline, VideoTextDataModule, VidparaError
from vidpara.models import RunFolder
from vidpara.readers.captions import read_entries
from vidpara.storage.features import read_features

shares_a_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


@pytest.fixture
def job(request, encoder, tmp_path):
    """A batch command over 12 videos, and how to tell that one of its results is whole."""
    film = films.write(tmp_path / "clips/0.mp4", ["red"]).read_bytes()
    for number in range(1, 12):
        (tmp_path / f"clips/{number}.mp4").write_bytes(film)
    command = request.param, tmp_path / "clips", "--output", tmp_path / "out"
    if request.param == "extract":
        return (*command, "--extractor", encoder), "*.npz", read_features
    model = MemoryParagraphCaptioner({"width": 16, "extractor": encoder}, ["word"], **MEMORY, max_words=4)
    model.save_pretrained(tmp_path / "model")
    return (*command, "--model", tmp_path / "model", "--format", "json"), "*.json", read_entries


@pytest.mark.slow
@pytest.mark.parametrize("job", ["extract"], indirect=True)
def test_a_killed_batch_keeps_what_is_whole_and_resumes(job, run, tmp_path):
    command, pattern, read = job
    with subprocess.Popen([sys.executable, "-m", "vidpara", *command], env=launch.environment()) as process:
        while process.poll() is None and len(list((tmp_path / "out").glob(pattern))) < 3:
            time.sleep(0.002)
        process.kill()
    kept = [read(path) for path in (tmp_path / "out").glob(pattern)]
    code, _, report = run(*command)
    assert code == 0
    assert any(f"{12 - done} written, {done} already done" in report for done in (len(kept), len(kept) - 1))


@pytest.fixture
def disk(monkeypatch):
    """A disk that fills after ``disk.room`` more files."""

    def sync(descriptor, sync=os.fsync):
        disk.room -= 1
        if disk.room < 0:
            raise OSError(errno.ENOSPC, "No space left on device")
        sync(descriptor)

    disk = type("Disk", (), {"room": float("inf")})
    monkeypatch.setattr(os, "fsync", sync)
    return disk


@pytest.mark.parametrize("job", ["extract", "caption"], indirect=True)
def test_a_full_disk_stops_a_batch_with_one_line(job, disk, run):
    disk.room = 7
    code, _, error = run(*job[0])
    assert (code, error.count("\n")) == (1, 1)
    assert "No space left" in error
    disk.room = float("inf")
    assert "10 written, 2 already done" in run(*job[0])[2]


@pytest.mark.parametrize("room", range(4))
def test_a_full_disk_leaves_the_earlier_save_whole(room, disk, toy, tmp_path):
    data = world.data(toy)
    old, new = (Pipeline(describer=CASES["memory"].build(toy, data, width=width)) for width in (8, 16))
    old.save_pretrained(tmp_path)
    disk.room = room
    with pytest.raises(VidparaError, match="No space left"):
        new.save_pretrained(tmp_path)
    assert Pipeline.from_pretrained(tmp_path).fingerprint() == old.fingerprint()


def test_a_full_disk_stops_training_and_it_resumes(disk, toy, tmp_path):
    def fit():
        data, run = world.data(toy), RunFolder(tmp_path)
        callbacks = [run, LambdaCallback(on_train_batch_start=lambda trainer, *_: fill_the_disk(trainer))]
        trainer = world.trainer(3, callbacks=callbacks, enable_checkpointing=True, limit_val_batches=0)
        run.fit(trainer, CASES["third party"].build(toy, data), data)
        return trainer.fit_loop.epoch_loop.total_batch_idx

    def fill_the_disk(trainer):
        if trainer.current_epoch == 1 and not filled:
            filled.append(True)
            disk.room = 1  # Half of the second epoch's model.

    filled = []
    with pytest.raises(VidparaError, match="No space left"):
        fit()
    assert (tmp_path / "last.ckpt").exists()
    disk.room = float("inf")
    assert fit() == 3 * 6 - 1


@pytest.mark.slow
def test_training_and_summarizing_need_neither_pyav_nor_pycocoevalcap(toy):
    script = f"""
import sys
sys.modules.update(dict.fromkeys(["av", "pycocoevalcap"]))
from pathlib import Path
from tests.toys import modules, world
for case in (modules.CASES["memory"], modules.CASES["summarizer"]):
    data, trainer = case.data(Path({str(toy)!r})), world.trainer()
    trainer.fit(case.build(Path({str(toy)!r}), data), data)
    print(*trainer.callback_metrics)
"""
    assert launch.python("-c", script).stdout.count("val/cider") == 2


text = st.text(st.characters(categories=["L", "N", "P", "Zs"]), min_size=1, max_size=12).map(str.strip).filter(bool)
sentences = text.map("{} word".format)
rows = st.tuples(st.sampled_from(["007", "1e5", "été", "a b"]), sentences, st.integers(0, 999), st.integers(1, 99))


@shares_a_folder
@given(
    st.lists(rows, min_size=1, max_size=5), st.sampled_from(",;\t"), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"])
)
def test_any_table_reads_back(tmp_path, rows, separator, encoding):
    rows = [(video, sentence, start / 4, (start + length) / 4) for video, sentence, start, length in rows]
    with (tmp_path / "a.csv").open("w", newline="", encoding=encoding) as file:
        csv.writer(file, delimiter=separator).writerows([("video", "sentence", "start", "end"), *rows])
    data = VideoTextDataModule(tmp_path / "a.csv", 0, encoding=encoding if encoding == "utf-16" else None)
    read = [(e.id, *event) for e in data.splits["train"] for event in e.events]
    assert sorted(read) == sorted((video, " ".join(sentence.split()), *times) for video, sentence, *times in rows)


keys = st.sampled_from(["results", "sentence", "sentences", "timestamp", "timestamps", "duration", "video", "a"])
values = st.recursive(
    st.none() | st.booleans() | st.floats() | st.sampled_from(["", "x", "1"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3),
)


@settings(shares_a_folder, max_examples=100)
@given(values)
@pytest.mark.filterwarnings("ignore")
def test_any_json_is_read_or_refused_by_name(tmp_path, value):
    (tmp_path / "a.json").write_text(json.dumps(value))
    for read in (read_entries, lambda path: VideoTextDataModule(path, 0).splits):
        try:
            outcome = "a.json" if read(tmp_path / "a.json") else "nothing"
        except VidparaError as error:
            outcome = str(error)
        assert "a.json" in outcome or "start after" in outcome


@settings(shares_a_folder, max_examples=10)
@given(st.lists(text, min_size=1, max_size=5, unique_by=str.lower), st.booleans(), st.sampled_from(["learned", "all"]))
def test_any_model_saves_and_loads(tmp_path, words, exposure, keyframes):
    model = MemoryParagraphCaptioner({"width": 3}, words, **MEMORY, exposure=exposure, keyframes=keyframes, max_words=4)
    model.save_pretrained(tmp_path)
    loaded = MemoryParagraphCaptioner.from_pretrained(tmp_path)
    assert (loaded.vocabulary.words, loaded.generate(np.eye(3))) == (words, model.generate(np.eye(3)))
