import errno
import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from vidpara import MemoryParagraphCaptioner, Pipeline, VidparaError
from vidpara.stages import LexRank, VLMCaptioner, WindowProposer
from vidpara.storage.atomic import atomic_folder, locked, partial_path, write_json, write_text


def test_a_full_disk_leaves_the_old_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    write_text(tmp_path / "a.txt", "old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(VidparaError, match=r"a.txt: cannot be written \(No space"):
        write_text(tmp_path / "a.txt", "new")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a.txt": "old"}


def test_an_interrupted_save_leaves_the_old_one_and_other_files(tmp_path):
    def interrupted():
        with atomic_folder(tmp_path) as staging:
            write_text(staging / "config.json", "half")
            raise KeyboardInterrupt

    (tmp_path / "notes.txt").write_text("mine")
    WindowProposer(max_parts=5).save_pretrained(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert WindowProposer.from_pretrained(tmp_path).max_parts == 5
    assert sorted(path.name for path in tmp_path.iterdir()) == ["config.json", "notes.txt"]


def test_a_save_that_dies_while_moving_into_place_is_finished_by_the_reader(tmp_path, monkeypatch):
    def dying(source, target, replace=Path.replace):
        if source.parent.name == ".committed":
            raise KeyboardInterrupt
        return replace(source, target)

    WindowProposer(max_parts=5).save_pretrained(tmp_path)
    with monkeypatch.context() as patched:
        patched.setattr(Path, "replace", dying)
        with pytest.raises(KeyboardInterrupt):
            WindowProposer(max_parts=6).save_pretrained(tmp_path)
    assert WindowProposer.from_pretrained(tmp_path).max_parts == 6


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"format_version": 2}, "format_version 2"),
        ({"model_type": "bert"}, "not a vidpara configuration"),
        ({"format_version": 1, "class": "Pipeline", "hyper_parameters": {}}, "holds a Pipeline"),
        ({"format_version": 1, "class": "WindowProposer", "hyper_parameters": {"colour": 1}}, "colour"),
    ],
)
def test_foreign_folders_are_refused(config, cause, tmp_path):
    write_json(tmp_path / "config.json", config)
    with pytest.raises(VidparaError, match=cause):
        WindowProposer.from_pretrained(tmp_path)


def captioner(words=("word",)):
    return MemoryParagraphCaptioner({"width": 3}, list(words), width=4, heads=1, feedforward=4, embedding_width=4)


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", ["config.json", "describer/config.json", "describer/vocabulary.json", "describer"])
def test_a_save_never_replaces_someone_elses_file(name, tmp_path):
    write_text(tmp_path / name, '{"model_type": "bert"}')
    before = contents(tmp_path)
    with pytest.raises(VidparaError, match=f"saving would replace {name},"):
        Pipeline(describer=captioner()).save_pretrained(tmp_path)
    assert contents(tmp_path) == before


def test_saving_again_removes_only_what_the_earlier_save_wrote(tmp_path):
    write_text(tmp_path / "describer/notes.txt", "mine")
    Pipeline(describer=captioner()).save_pretrained(tmp_path)
    captioner(["other"]).save_pretrained(tmp_path / "describer")
    Pipeline(proposer=WindowProposer(), captioner=VLMCaptioner(), summarizer=LexRank()).save_pretrained(tmp_path)
    Pipeline(proposer=WindowProposer(), captioner=VLMCaptioner()).save_pretrained(tmp_path)
    assert set(contents(tmp_path)) == {
        "config.json",
        "proposer/config.json",
        "captioner/config.json",
        "describer/notes.txt",
    }
    assert not (tmp_path / "summarizer").exists()


def test_a_config_cannot_make_a_save_touch_files_outside_its_folder(tmp_path):
    write_text(tmp_path / "outside/keep.txt", "mine")
    WindowProposer().save_pretrained(folder := tmp_path / "saved")
    (folder / "link").symlink_to(tmp_path / "outside")
    listed = ["../outside/keep.txt", "link/keep.txt", str(tmp_path / "outside/keep.txt")]
    write_json(folder / "config.json", json.loads((folder / "config.json").read_text()) | {"files": listed})
    WindowProposer().save_pretrained(folder)
    assert (tmp_path / "outside/keep.txt").read_text() == "mine"


def test_saves_at_once_take_turns(tmp_path):
    models = [captioner([f"word{i}" for i in range(count)]) for count in range(1, 5)]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda model: model.save_pretrained(tmp_path), models))
    loaded = MemoryParagraphCaptioner.from_pretrained(tmp_path)
    saved = models[len(loaded.vocabulary.words) - 1].state_dict()
    assert all(tensor.equal(saved[name]) for name, tensor in loaded.state_dict().items())
    assert set(contents(tmp_path)) == {"config.json", "model.safetensors", "vocabulary.json"}


def test_a_save_clears_what_a_killed_one_left(tmp_path):
    write_text(partial_path(tmp_path) / "model.safetensors", "half")
    (tmp_path / ".save.lock").touch()
    write_text(tmp_path / ".mine.partial/notes.txt", "mine")
    WindowProposer().save_pretrained(tmp_path)
    assert set(contents(tmp_path)) == {"config.json", ".mine.partial/notes.txt"}


def test_a_locked_folder_is_refused_until_it_is_released(tmp_path):
    with locked(tmp_path):
        with pytest.raises(VidparaError, match="another run is using this folder"), locked(tmp_path):
            pass
        WindowProposer().save_pretrained(tmp_path)  # Saving has a lock of its own.
    with locked(tmp_path):
        assert WindowProposer.from_pretrained(tmp_path) == WindowProposer()


def test_saved_json_is_read_as_utf8_without_guessing(tmp_path):
    captioner(["°C", "½"]).save_pretrained(tmp_path)
    assert MemoryParagraphCaptioner.from_pretrained(tmp_path).vocabulary.words == ["°C", "½"]
    (tmp_path / "vocabulary.json").write_text('["°C", "½"]', encoding="cp1252")
    with pytest.raises(VidparaError, match=r"vocabulary.json: not UTF-8"):
        MemoryParagraphCaptioner.from_pretrained(tmp_path)
