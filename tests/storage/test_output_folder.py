import os
from pathlib import Path

import pytest

from vidpara.errors import DataError
from vidpara.storage.atomic import partial_path, write_text
from vidpara.storage.output_folder import OutputFolder, WouldOverwriteError


@pytest.fixture(autouse=True)
def _one_input(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.mp4").write_text("video")


def produce(settings, extra=""):
    folder = OutputFolder("out", ".txt", settings)
    return folder.produce("a", Path("a.mp4"), lambda _, path: write_text(path, settings + extra), extra)


def test_a_result_is_redone_only_when_something_that_it_depends_on_changes():
    assert [produce("x"), produce("x"), produce("y"), produce("y", "s"), produce("y", "s")] == [1, 0, 1, 1, 0]
    assert Path("out/a.txt").read_text() == "ys"


def test_a_corrected_result_counts_as_done_and_survives_new_settings():
    produce("x")
    Path("out/a.txt").write_text("corrected")
    assert not produce("x")
    with pytest.raises(WouldOverwriteError, match=r"a.txt: it was edited"):
        produce("y")
    assert Path("out/a.txt").read_text() == "corrected"
    Path("out/a.txt").unlink()
    assert produce("y")


def test_a_correction_made_while_the_new_result_is_computed_survives():
    def write(_, path):
        Path("out/a.txt").write_text("corrected")
        write_text(path, "y")

    produce("x")
    with pytest.raises(WouldOverwriteError):
        OutputFolder("out", ".txt", "y").produce("a", Path("a.mp4"), write)
    assert Path("out/a.txt").read_text() == "corrected"


@pytest.mark.parametrize("renames", range(1, 4))
def test_an_interruption_at_any_step_leaves_a_result_that_is_redone(renames, monkeypatch):
    def replace(source, target, original=Path.replace):
        if len(done) == renames:
            raise KeyboardInterrupt
        done.append(original(source, target))

    produce("x")
    done = []
    with monkeypatch.context() as patched:
        patched.setattr(Path, "replace", replace)
        with pytest.raises(KeyboardInterrupt):
            produce("y")
    assert produce("y")
    assert Path("out/a.txt").read_text() == "y"


def test_a_users_own_failure_log_is_kept():
    write_text("out/failures.log", "a.mp4: too dark.\n")
    produce("x")
    folder = OutputFolder("out", ".txt", "x")
    folder.note_failure(DataError("b.mp4: damaged."))
    assert (folder.failure_list.name, folder.failure_list.read_text()) == ("vidpara-failures.log", "b.mp4: damaged.\n")
    OutputFolder("out", ".txt", "x")
    assert [path.read_text() for path in Path("out").glob("*.log")] == ["a.mp4: too dark.\n"]


def test_old_partial_files_are_cleared_and_a_running_shards_are_not():
    old, recent = partial_path(Path("out")), partial_path(Path("out"))
    for path in (old, recent):
        write_text(path, "half")
    os.utime(old, (0, 0))
    produce("x")
    assert (old.exists(), recent.exists()) == (False, True)
