import os
import shutil

import pytest

from vidpara.storage import caching
from vidpara.storage.caching import file_fingerprint, folder_fingerprint

LARGE = bytes(2**20)


@pytest.fixture
def reads(monkeypatch):
    """Treat every file as written long ago, and list those that are read."""
    files, read = [], caching._hash_file
    monkeypatch.setattr(caching, "_CLOCK_TICK_SECONDS", -1.0)
    monkeypatch.setattr(caching, "_hash_file", lambda path: files.append(path.name) or read(path))
    return files


def test_files_of_one_size_and_date_differ_by_any_byte_and_a_copy_does_not(tmp_path):
    for name, middle in [("a", b"1"), ("b", b"2")]:
        (tmp_path / name).write_bytes(LARGE + middle + LARGE)
        os.utime(tmp_path / name, (1, 1))
    shutil.copy(tmp_path / "a", tmp_path / "copy")
    assert file_fingerprint(tmp_path / "copy") == file_fingerprint(tmp_path / "a") != file_fingerprint(tmp_path / "b")


def test_a_large_file_is_read_once_until_it_is_rewritten_even_with_its_date_set_back(tmp_path, reads):
    path = tmp_path / "video"
    path.write_bytes(LARGE + b"1")
    os.utime(path, (1, 1))
    first, changed = file_fingerprint(path), path.stat().st_ctime_ns
    caching._cached_hash.cache_clear()  # As in a new process.
    assert (file_fingerprint(path), reads) == (first, ["video"])
    while path.stat().st_ctime_ns == changed:
        path.write_bytes(LARGE + b"2")
        os.utime(path, (1, 1))
    assert file_fingerprint(path) != first


def test_a_folder_is_known_by_its_model_files_wherever_it_is(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a/config.json").write_text("{}")
    copy = shutil.copytree(tmp_path / "a", tmp_path / "b")
    (copy / "checkpoint-9").mkdir()
    for name in ("checkpoint-9/config.json", "._config.json", "README.md", "notes.txt", "results.json"):
        (copy / name).write_text("beside the point")
    seen = [folder_fingerprint(tmp_path / "a")]
    assert folder_fingerprint(copy) == seen[0]
    for name in ("config.json", "model.safetensors", "preprocessor_config.json", "tokenizer.json", "vocab.txt"):
        (copy / name).write_text("[]")
        assert folder_fingerprint(copy) not in seen
        seen.append(folder_fingerprint(copy))
