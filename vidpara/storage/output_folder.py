"""A folder with one result for each input, which a later run resumes, here or in a copy."""

import glob
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from vidpara.errors import DataError, StorageError, VidparaError, reason
from vidpara.paths import PathLike
from vidpara.storage import migrations
from vidpara.storage.atomic import locked, partial_path, remove_leftovers, write_json, write_text, writing
from vidpara.storage.caching import digest, file_fingerprint
from vidpara.storage.text_files import read_json

_SUFFIX_LENGTH = 8  # Of the hash that tells namesakes apart.


class WouldOverwriteError(StorageError):
    """A result's place is taken by a file that vidpara did not write, or that was edited since."""


class ResultSettings(NamedTuple):
    """Everything besides its input that a result depends on.

    Attributes:
        digest: Given an input and its name, returns a digest of the models and settings, and of any other file
            that is read for it, such as its subtitles.
        earlier: Given the path that an earlier release recorded for an input, returns the digests that such
            releases gave the same settings.
    """

    digest: Callable[[Path, str], str]
    earlier: Callable[[Path], Collection[str]] = lambda _: ()


def name_inputs(paths: Sequence[Path]) -> dict[str, Path]:
    """Name each file by its stem. Files that share a stem get the part of their paths that differs."""
    by_stem = defaultdict(list)
    for path in paths:
        by_stem[path.stem.casefold()].append(path)
    names = {}
    for same_stem in by_stem.values():
        if len(same_stem) == 1:
            names[same_stem[0]] = same_stem[0].stem
            continue
        root = os.path.commonpath([path.absolute().parent for path in same_stem])
        names |= {path: "__".join(path.absolute().relative_to(root).parts) for path in same_stem}
    named: dict[str, Path] = {}
    taken = set()
    for path in paths:
        name = names[path]
        while name.casefold() in taken:  # Such as A.mp4 and a.mp4, which are one file on some systems.
            name = f"{names[path]}-{digest(name)[:_SUFFIX_LENGTH]}"
        taken.add(name.casefold())
        named[name] = path
    return named


class OutputFolder:
    """A folder with one result for each input.

    Each result has a record in ``.vidpara/``: hashes of its input, of its settings and of itself. So a job skips the
    results that are still valid, and replaces a file only if it is exactly as vidpara wrote it. The input's path is
    recorded too, but only to tell a video that has changed from another one of the same name. A file that was not
    made from an input has a ``kind``: ``derived`` from other results, or an ``extra`` such as an index.

    Args:
        folder: The folder, which is created if needed.
        suffix: The results' file extension, with its dot.
    """

    def __init__(self, folder: PathLike, suffix: str) -> None:
        self.folder, self.suffix = Path(folder), suffix
        self._records = self.folder / ".vidpara"
        self._origins: dict[str, dict[str, str]] = {}
        with writing(folder):
            self.folder.mkdir(parents=True, exist_ok=True)
            remove_leftovers(self.folder)

    def pending(self, name: str, source: Path, settings: ResultSettings) -> str | None:
        """Return the name under which to `write` an input's result, or None if it is there and still valid.

        That is `name`, with a hash appended if another input's result has it.

        Raises:
            WouldOverwriteError: If a file that vidpara did not write, or that was edited since, is in the way.
        """
        try:
            origin = {"source": self._relative(source), "content": file_fingerprint(source)}
        except OSError as error:
            raise DataError(f"{source}: {reason(error).lower()}. Check the path.") from None
        origin["settings"] = settings.digest(source, name)
        name = self._name_for(name, source, origin)
        result = self._path(name)
        record = self._record(result)
        is_valid = all(record.get(key) == origin[key] for key in ("content", "settings")) or (
            migrations.was_made_from(record, source)
            and record.get("settings") in settings.earlier(Path(record["source"]))
        )
        if is_valid and result.exists():
            if not origin.items() <= record.items():
                with suppress(StorageError):  # A read-only folder is done all the same.
                    kept = {key: record[key] for key in ("hashes", "kind") if key in record}
                    write_json(self._record_path(result), origin | kept)
            return None
        self._check_replaceable(result, by_model=True)  # Fail before the slow work.
        self._origins[result.name] = origin
        return name

    def write(self, name: str, write: Callable[[Path], None]) -> None:
        """Write one result. If it was `pending`, it now counts as done.

        Args:
            name: The result's file name, without the suffix.
            write: Called with the path of a temporary file in the folder, to which it writes the result.

        Raises:
            WouldOverwriteError: If a different file that vidpara did not write, or that was edited, is in the way.
        """
        result = self._path(name)
        self._write(result, write, self._origins.pop(result.name, {"kind": "derived"}))

    def write_extra(self, name: str, text: Callable[[], str]) -> Path:
        """Write a file that is no result, such as an index, and return it. Processes that do so take turns."""
        with locked(self._records, "extra", wait=True):
            path = self._extra_path(name)
            self._write(path, lambda partial: write_text(partial, text()), {"kind": "extra"})
        return path

    def remove_extra(self, name: str) -> None:
        """Delete what `write_extra` wrote under this name, if anything."""
        path = self._extra_path(name)
        if path.exists():
            with writing(path):
                path.unlink()

    def _extra_path(self, name: str) -> Path:
        """Return the path for `name` or, if a result or a user's file has that, another."""
        path = self.folder / name
        if migrations.is_earlier_failure_list(path, lambda stem: self._record(self._path(stem))):
            path.unlink()
        while not self._is_replaceable(path) or (
            path.suffix == self.suffix and path.exists() and self._record(path).get("kind") != "extra"
        ):
            path = path.with_name(f"vidpara-{path.name}")
        return path

    def _name_for(self, name: str, source: Path, origin: dict[str, str]) -> str:
        def is_own(name: str) -> bool:
            record = self._record(self._path(name))
            return (
                self._is_same_input(record, origin)
                or migrations.was_made_from(record, source)
                or migrations.has_moved_with(record, source, self.folder)
            )

        if "source" not in self._record(self._path(name)) or is_own(name):
            return name
        namesakes = self.folder.glob(f"{glob.escape(name)}-{'[0-9a-f]' * _SUFFIX_LENGTH}{self.suffix}")
        names = sorted(path.name.removesuffix(self.suffix) for path in namesakes)
        return next(filter(is_own, names), f"{name}-{origin['content'][:_SUFFIX_LENGTH]}")

    def _is_same_input(self, record: dict[str, Any], origin: dict[str, str]) -> bool:
        if record.get("content") == origin["content"]:
            return True
        return "source" in record and self._relative(self.folder.resolve() / record["source"]) == origin["source"]

    def _write(self, result: Path, write: Callable[[Path], None], origin: dict[str, str]) -> None:
        partial = partial_path(self.folder)
        try:
            try:
                write(partial)
            except StorageError as error:
                raise StorageError(str(error).replace(str(partial), str(result))) from None
            with locked(self._records, "update", wait=True), writing(result):
                self._replace(result, partial, origin)
        finally:
            partial.unlink(missing_ok=True)

    def _replace(self, result: Path, partial: Path, origin: dict[str, str]) -> None:
        record = self._record(result)
        old, new = [file_fingerprint(result)] if result.is_file() else [], [file_fingerprint(partial)]
        if new != old:
            self._check_replaceable(result, by_model="content" in origin)
        if "content" not in origin:  # Like an edit, a rendered correction stands in for the result that it replaces.
            origin = record | origin
        elif "content" in record and not self._is_same_input(record, origin):
            raise WouldOverwriteError(f"{result}: another job has just given this name to a result. Run this again.")
        hashes = record.get("hashes", {})  # By exact name: "A" and "a" share a record.
        # If the process dies between these steps, either file is recognised, and neither counts as done.
        write_json(self._record_path(result), origin | {"settings": None, "hashes": hashes | {result.name: old + new}})
        partial.replace(result)
        write_json(self._record_path(result), origin | {"hashes": hashes | {result.name: new}})

    def _check_replaceable(self, result: Path, by_model: bool) -> None:
        record = self._record(result)
        if not self._is_replaceable(result):
            cause = "it was edited after vidpara wrote it" if record else "another program wrote this file"
        elif by_model and record.get("kind") == "derived" and result.exists():
            cause = "it was made from a file of results, which may have held corrections"
        else:
            return
        raise WouldOverwriteError(f"{result}: {cause}, so it is kept. Move or delete it, or choose another output.")

    def _is_replaceable(self, result: Path) -> bool:
        if not result.is_file():
            return not result.exists()
        return file_fingerprint(result) in self._record(result).get("hashes", {}).get(result.name, [])

    def _relative(self, source: Path) -> str:
        try:
            return Path(os.path.relpath(source.resolve(), self.folder.resolve())).as_posix()
        except ValueError:  # On Windows, no relative path leads to another drive.
            return source.resolve().as_posix()

    def _path(self, name: str) -> Path:
        return self.folder / (name + self.suffix)

    def _record_path(self, result: Path) -> Path:
        name, _, extension = result.name.rpartition(".")
        return self._records / f"{digest(name.casefold(), f'.{extension}')}.json"

    def _record(self, result: Path) -> dict[str, Any]:
        """Return a result's record. A missing or damaged one is empty, which protects the result."""
        file = self._record_path(result)
        try:
            record = read_json(file)
        except VidparaError:
            return {}
        return migrations.upgrade_output_record(record, file, result) if record and isinstance(record, dict) else {}
