import os
import shutil
from pathlib import Path

import pytest

from vidpara.storage.atomic import partial_path, write_text
from vidpara.storage.output_folder import OutputFolder, ResultSettings, WouldOverwriteError


@pytest.fixture(autouse=True)
def _one_input(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    Path("a.mp4").write_text("video")


def produce(settings, source="a.mp4", write=None):
    """Return the name under which the result was written, or None if it was done already."""
    folder = OutputFolder("out", ".txt")
    if name := folder.pending("a", Path(source), ResultSettings(lambda *_: settings)):
        folder.write(name, write or (lambda path: write_text(path, settings)))
    return name


def test_a_result_is_redone_only_when_something_that_it_depends_on_changes():
    assert [produce("x"), produce("x"), produce("y"), produce("y")] == ["a", None, "a", None]
    assert Path("out/a.txt").read_text() == "y"
    os.utime("a.mp4", (0, 0))
    assert produce("y") is None


def test_a_change_far_into_a_video_is_noticed_though_its_size_and_date_stay():
    for ending in b"12":
        Path("a.mp4").write_bytes(bytes(2**17) + bytes([ending]))
        os.utime("a.mp4", (0, 0))
        assert produce("x") == "a"


def test_a_copy_is_not_redone_and_its_namesakes_keep_their_names(tmp_path, monkeypatch):
    write_text("other/a.mp4", "another video")
    names = [produce("x"), produce("x", "other/a.mp4")]
    assert names[0] != names[1]
    monkeypatch.chdir(shutil.copytree(".", tmp_path / "copy", copy_function=shutil.copy))
    Path("other").rename("moved")
    assert [produce("x"), produce("x", "moved/a.mp4")] == [None, None]
    for source in ("a.mp4", "moved/a.mp4"):
        write_text(source, f"{source}, cut again")
    assert [produce("x"), produce("x", "moved/a.mp4")] == names


def test_two_jobs_at_once_cannot_give_namesakes_one_file():
    def write(path):
        produce("second", "other/a.mp4")
        write_text(path, "first")

    write_text("other/a.mp4", "another video")
    with pytest.raises(WouldOverwriteError, match="another job"):
        produce("first", write=write)
    assert Path(f"out/{produce('first')}.txt").read_text() == "first"
    assert Path("out/a.txt").read_text() == "second"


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
    def write(path):
        Path("out/a.txt").write_text("corrected")
        write_text(path, "y")

    produce("x")
    with pytest.raises(WouldOverwriteError):
        produce("y", write=write)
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


@pytest.mark.parametrize("name", ["mine.txt", "a.txt"])
def test_an_extra_file_gives_way_to_a_users_file_and_to_a_result(name):
    write_text("out/mine.txt", "x")
    produce("x")
    folder = OutputFolder("out", ".txt")
    assert folder.write_extra(name, lambda: "extra").read_text() == "extra"
    folder.remove_extra(name)
    assert {path.name: path.read_text() for path in Path("out").glob("*.txt")} == {"a.txt": "x", "mine.txt": "x"}


def test_old_partial_files_are_cleared_and_a_running_shards_are_not():
    old, recent = partial_path(Path("out")), partial_path(Path("out"))
    for path in (old, recent):
        write_text(path, "half")
    os.utime(old, (0, 0))
    produce("x")
    assert (old.exists(), recent.exists()) == (False, True)
