"""Large jobs: listing inputs, naming their results, sharding, and remembering what is done."""

import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path

from vidpara.errors import DataError, StorageError, VidparaError, reason
from vidpara.storage import digest, file_stamp, write_json, write_text, writing
from vidpara.textfiles import PathLike, read_json

VIDEO_SUFFIXES = frozenset(
    ".3gp .avi .flv .gif .h264 .m2ts .m4v .mkv .mov .mp4 .mpeg .mpg .mts .mxf .ogv .ts .vob .webm .wmv".split()
)
FEATURE_SUFFIXES = frozenset({".npy", ".npz"})


def files_under(folder: Path, suffixes: Collection[str]) -> list[Path]:
    """List a folder's files at any depth, in a fixed order, passing over hidden ones."""
    found, visited = [], set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        visited.add(Path(parent).resolve())
        folders[:] = sorted(name for name in folders if name[0] != "." and Path(parent, name).resolve() not in visited)
        found += [Path(parent, name) for name in files if name[0] != "."]
    return sorted(path for path in found if path.suffix.lower() in suffixes)


def list_inputs(paths: Iterable[PathLike], *kinds: Collection[str]) -> list[Path]:
    """Replace each folder by its files of the first kind (a set of suffixes) that it has. Drop repeats."""
    found: dict[Path, Path] = {}
    for path in map(Path, paths):
        files = next(filter(None, (files_under(path, kind) for kind in kinds)), []) if path.is_dir() else [path]
        if not files:
            raise DataError(f"{path}: there are no videos in this folder. Check the path, or name the files.")
        for file in files:
            found.setdefault(file.parent.resolve() / file.name, file)
    return list(found.values())


def name_inputs(paths: Sequence[Path]) -> dict[str, Path]:
    """Key files by stem. Those that share one get as much of their paths as tells them apart."""
    by_stem = defaultdict(list)
    for path in paths:
        by_stem[path.stem.casefold()].append(path)
    names = {}
    for namesakes in by_stem.values():
        if len(namesakes) == 1:
            names[namesakes[0]] = namesakes[0].stem
            continue
        root = os.path.commonpath([path.absolute().parent for path in namesakes])
        names |= {path: "__".join(path.absolute().relative_to(root).parts) for path in namesakes}
    named: dict[str, Path] = {}
    taken = set()
    for path in paths:
        name = names[path] if names[path].casefold() not in taken else _with_path_digest(names[path], path)
        taken.add(name.casefold())
        named[name] = path
    return named


def _with_path_digest(name: str, path: Path) -> str:
    return f"{name}-{digest(path.resolve())[:8]}"


class OutputFolder:
    """A folder with one result for each input.

    Beside each result, a hidden record says which file and which settings it came from. So a job
    skips exactly what is still valid, and never writes over the result of another input.

    Args:
        suffix: The results' file extension, with its dot.
        settings: A digest of everything besides the input that a result depends on.
        shard: Which of how many processes this is. Each keeps its own list of failures.
    """

    def __init__(self, folder: PathLike, suffix: str, settings: str, shard: tuple[int, int] = (0, 1)) -> None:
        self.folder, self.suffix, self.settings = Path(folder), suffix, settings
        self.failures: list[VidparaError] = []
        part = "" if shard[1] == 1 else "-{}-of-{}".format(*shard)
        self.failure_list = self.folder / f"failures{part}.log"
        with writing(folder):
            self.folder.mkdir(parents=True, exist_ok=True)
            self.failure_list.unlink(missing_ok=True)

    def produce(self, name: str, source: Path, write: Callable[[str, Path], None]) -> bool:
        """Call ``write(name, path)`` unless the result is there already. Return whether it was called."""
        try:
            stamp = file_stamp(source)
        except OSError as error:
            raise DataError(f"{source}: {reason(error).lower()}. Check the path.") from None
        claim = {"source": str(source.resolve()), "stamp": stamp}
        record = self._record(name)
        if record and all(record.get(key) != value for key, value in claim.items()):
            name = _with_path_digest(name, source)
            record = self._record(name)
        result = self.folder / (name + self.suffix)
        if result.exists():
            if not record:
                raise StorageError(f"{result}: another program wrote this file. Move it, or choose another output.")
            if (record.get("stamp"), record.get("settings")) == (stamp, self.settings):
                return False
        write_json(self._record_path(name), claim)
        write(name, result)
        write_json(self._record_path(name), claim | {"settings": self.settings})
        return True

    def note_failure(self, error: VidparaError) -> None:
        self.failures.append(error)
        write_text(self.failure_list, "".join(f"{failure}\n" for failure in self.failures))

    def _record_path(self, name: str) -> Path:
        return self.folder / ".vidpara" / f"{digest(name.casefold(), self.suffix)}.json"

    def _record(self, name: str) -> dict[str, str]:
        path = self._record_path(name)
        return read_json(path) if path.exists() else {}
