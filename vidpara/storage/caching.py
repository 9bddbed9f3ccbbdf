"""Cache keys, and the location of vidpara's cache."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any


def digest(*values: Any) -> str:
    """Hash JSON values into a short cache key."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:16]


def file_stamp(path: Path) -> str:
    """Hash a file's size, modification time and first 64 KiB, to notice a change without reading all of it."""
    with path.open("rb") as file:
        status = os.fstat(file.fileno())
        return digest(status.st_size, status.st_mtime_ns, hashlib.sha256(file.read(2**16)).hexdigest())


def cache_folder(*parts: str) -> Path:
    """Return a path in vidpara's cache: ``$VIDPARA_CACHE``, or ``vidpara`` in the user's cache folder."""
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("VIDPARA_CACHE") or user_cache / "vidpara", *parts)
