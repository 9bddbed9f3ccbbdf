"""A folder with one result for each input, which a later run resumes."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from vidpara.errors import DataError, StorageError, VidparaError, reason
from vidpara.paths import PathLike
from vidpara.storage.atomic import locked, partial_path, remove_leftovers, write_json, write_text, writing
from vidpara.storage.caching import digest, file_stamp
from vidpara.storage.inputs import with_path_digest
from vidpara.storage.saved_format import read_saved_json

Record = dict[str, Any]

_COPY_SLACK_SECONDS = 1.0  # Copying a folder can change the order of two files' modification times.


class WouldOverwriteError(StorageError):
    """A result's place is taken by a file that vidpara did not write, or that was edited since."""


class OutputFolder:
    """A folder with one result for each input.

    Each result has a record in ``.vidpara/``, with its input, its settings and a hash of its contents. So a job
    skips the results that are still valid, and replaces a file only if it is exactly as vidpara wrote it.

    Args:
        folder: The folder, which is created if needed.
        suffix: The results' file extension, with its dot.
        settings: A digest of everything besides the input that a result depends on. A folder that is
            opened without one is only written to, and keeps no list of failures.
        shard: This process's index, and the number of processes. Each keeps its own list of failures.
    """

    def __init__(self, folder: PathLike, suffix: str, settings: str = "", shard: tuple[int, int] = (0, 1)) -> None:
        self.folder, self.suffix, self.settings = Path(folder), suffix, settings
        self.failures: list[VidparaError] = []
        self._records = self.folder / ".vidpara"
        self.failure_list = self.folder / ("failures.log" if shard[1] == 1 else "failures-{}-of-{}.log".format(*shard))
        with writing(folder):
            self.folder.mkdir(parents=True, exist_ok=True)
            remove_leftovers(self.folder)
            if settings:
                self._clear_failure_list()

    def produce(self, name: str, source: Path, write: Callable[[str, Path], None], extra: str = "") -> bool:
        """Make the result for one input, unless it is there and still valid.

        Args:
            name: The result's file name, without the suffix. If another input's result has that name,
                a hash of this input's path is appended.
            source: The input file.
            write: Called as ``write(name, path)``. It writes the result to `path`, a temporary file in the folder.
            extra: A digest of anything else that this result alone depends on, such as its video's subtitles.

        Returns:
            Whether `write` was called.

        Raises:
            WouldOverwriteError: If a file that vidpara did not write, or that was edited since, is in the way.
        """
        try:
            stamp = file_stamp(source)
        except OSError as error:
            raise DataError(f"{source}: {reason(error).lower()}. Check the path.") from None
        origin = {"source": str(source.resolve()), "stamp": stamp}
        settings = self.settings + extra
        result = self.folder / (name + self.suffix)
        record = self._record(result)
        if "source" in record and all(record.get(key) != value for key, value in origin.items()):
            name = with_path_digest(name, source)
            result = self.folder / (name + self.suffix)
            record = self._record(result)
        if result.exists() and (record.get("stamp"), record.get("settings")) == (stamp, settings):
            return False
        if not _is_from_0_1(record):  # Fail before the slow work. Without a hash, the new result may yet be the same.
            self._check_replaceable(result)
        self._write(result, lambda path: write(name, path), origin, {"settings": settings})
        return True

    def write(self, name: str, write: Callable[[Path], None]) -> None:
        """Write one result, whether or not an earlier run wrote it.

        Args:
            name: The result's file name, without the suffix.
            write: Called with the path of a temporary file in the folder, to which it writes the result.

        Raises:
            WouldOverwriteError: If a different file that vidpara did not write, or that was edited, is in the way.
        """
        self._write(self.folder / (name + self.suffix), write, {}, {})

    def note_failure(self, error: VidparaError) -> None:
        """Add an error to the folder's list of failures."""
        self.failures.append(error)
        text = "".join(f"{failure}\n" for failure in self.failures)
        self._write(self.failure_list, lambda path: write_text(path, text), {}, {})

    def _write(self, result: Path, write: Callable[[Path], None], origin: Record, when_done: Record) -> None:
        partial = partial_path(self.folder)
        try:
            try:
                write(partial)
            except StorageError as error:
                raise StorageError(str(error).replace(str(partial), str(result))) from None
            with locked(self._records, "update", wait=True), writing(result):
                new, old = _hash(partial), _hash(result) if result.is_file() else None
                if new != old:
                    self._check_replaceable(result)
                hashes = self._record(result).get("hashes", {})  # By exact name: "A" and "a" share a record.
                # If the process dies between these steps, either file is recognised, and neither counts as done.
                write_json(self._record_path(result), origin | {"hashes": hashes | {result.name: [old, new]}})
                partial.replace(result)
                write_json(self._record_path(result), origin | when_done | {"hashes": hashes | {result.name: [new]}})
        finally:
            partial.unlink(missing_ok=True)

    def _check_replaceable(self, result: Path) -> None:
        if self._is_replaceable(result):
            return
        cause = "it was edited after vidpara wrote it" if self._record(result) else "another program wrote this file"
        raise WouldOverwriteError(f"{result}: {cause}, so it is kept. Move or delete it, or choose another output.")

    def _is_replaceable(self, result: Path) -> bool:
        if not result.is_file():
            return not result.exists()
        record = self._record(result)
        if _is_from_0_1(record):  # It kept no hash, but it wrote each record just after its result.
            return result.stat().st_mtime <= self._record_path(result).stat().st_mtime + _COPY_SLACK_SECONDS
        return _hash(result) in record.get("hashes", {}).get(result.name, [])

    def _clear_failure_list(self) -> None:
        """Delete the previous run's list. If the user has a file of that name, pick another."""
        while not (self._is_replaceable(self.failure_list) or self._lists_failures_of_0_1(self.failure_list)):
            self.failure_list = self.failure_list.with_name(f"vidpara-{self.failure_list.name}")
        self.failure_list.unlink(missing_ok=True)

    def _lists_failures_of_0_1(self, path: Path) -> bool:
        """Recognise the list that version 0.1 left unrecorded: each line names an input that it did not finish."""
        lines = path.read_text(encoding="utf-8", errors="replace").splitlines() if path.is_file() else []
        records = (self._record(self.folder / (Path(line.partition(": ")[0]).stem + self.suffix)) for line in lines)
        return bool(lines) and all(record.keys() == {"source", "stamp"} for record in records)

    def _record_path(self, result: Path) -> Path:
        name, _, extension = result.name.rpartition(".")
        return self._records / f"{digest(name.casefold(), f'.{extension}')}.json"

    def _record(self, result: Path) -> Record:
        """Return a result's record. A missing or damaged one is empty, which protects the result."""
        try:
            record = read_saved_json(self._record_path(result))
        except VidparaError:
            return {}
        return record if isinstance(record, dict) else {}


def _is_from_0_1(record: Record) -> bool:
    return bool(record) and "hashes" not in record


def _hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
