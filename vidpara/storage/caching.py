"""Cache keys that follow content, never a path or a date, and the location of vidpara's cache."""

import functools
import hashlib
import json
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import torch

_KEY_LENGTH = 16
_SMALL_BYTES = 2**18  # Hashing this much costs no more than looking up the answer.
_MODEL_FILES = "*config.json *.safetensors* *token*.json vocab* merges.txt *.model chat_template.*".split()
_CLOCK_TICK_SECONDS = 2.0  # On the coarsest file systems, two writes this close get the same times.


def digest(*values: Any) -> str:
    """Hash JSON values into a short cache key."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:_KEY_LENGTH]


def file_fingerprint(path: Path) -> str:
    """Hash all of a file's bytes. A large file is read only once: its hash is cached until it is written to again."""
    status = path.stat()
    if status.st_size <= _SMALL_BYTES or _is_fresh(status):
        return _hash_file(path)
    return _cached_hash(path, file_version(path))


def folder_fingerprint(folder: Path) -> str:
    """Hash the files that a model loads from its folder. Notes, logs and checkpoints may come and go beside them."""
    files = {file for pattern in _MODEL_FILES for file in folder.glob(pattern) if not file.name.startswith(".")}
    return digest({file.name: file_fingerprint(file) for file in files if file.is_file()})


def file_version(path: Path) -> str:
    """Return a key that changes whenever a file is written to, without reading it. A copy has another key.

    It is for caches that can be filled again by reading the file once.
    """
    status = path.stat()
    if _is_fresh(status):
        return _hash_file(path)
    # Unlike the modification time, the change time cannot be set back, so no write goes unnoticed.
    return digest(path.resolve(), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def tensors_fingerprint(tensors: Iterable["torch.Tensor"]) -> str:
    """Hash the bytes of some tensors, in order."""
    import torch

    content = hashlib.sha256()
    for tensor in tensors:
        content.update(tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return content.hexdigest()


def cache_folder(*parts: str) -> Path:
    """Return a path in vidpara's cache: ``$VIDPARA_CACHE``, or ``vidpara`` in the user's cache folder."""
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("VIDPARA_CACHE") or user_cache / "vidpara", *parts)


def _is_fresh(status: os.stat_result) -> bool:
    return abs(time.time() - status.st_ctime) < _CLOCK_TICK_SECONDS


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:_KEY_LENGTH]


@functools.lru_cache(maxsize=2**16)
def _cached_hash(path: Path, version: str) -> str:
    entry = cache_folder("fingerprints", version)
    with suppress(OSError, UnicodeDecodeError):
        if len(known := entry.read_text(encoding="ascii")) == _KEY_LENGTH:  # A half-written entry is shorter.
            return known
    fingerprint = _hash_file(path)
    with suppress(OSError):  # Without a cache, the next process only reads the file again.
        entry.parent.mkdir(parents=True, exist_ok=True)
        entry.write_text(fingerprint, encoding="ascii")
    return fingerprint
