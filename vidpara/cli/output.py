"""A job of many inputs, some of which may fail, and where its results go: standard output, one file or a folder."""

import csv
import os
import re
import time
from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from vidpara import export
from vidpara.cli import report
from vidpara.errors import DataError, SettingError, StorageError, VideoError, VidparaError, first_few
from vidpara.export.formats import SHARED_FORMATS, format_of
from vidpara.export.html import to_index
from vidpara.paths import check_not_input, list_inputs
from vidpara.progress import track
from vidpara.records import Paragraph
from vidpara.storage.atomic import check_writable, locked, write_text
from vidpara.storage.caching import cache_folder, digest, file_fingerprint
from vidpara.storage.output_folder import OutputFolder, ResultSettings, WouldOverwriteError, name_inputs
from vidpara.storage.saved_format import saved_files
from vidpara.storage.text_files import read_bytes, read_lines

T = TypeVar("T")

_ERRORS_OF_ONE_INPUT = DataError, VideoError, WouldOverwriteError
_SHARE_OF_TIME_FOR_SAVING = 0.05
# What is left of the start of vidpara's JSON or CSV, however it was edited or saved since.
_OWN_START = re.compile(rb"Written by vidpara|video\W+start\W+end\W+sentence\W+confidence")


def named_inputs(options: Namespace, *kinds: Collection[str]) -> dict[str, Path]:
    """List and name the inputs of the whole job, so that every shard gives them the same names."""
    paths = options.inputs + (read_lines(options.inputs_from, options.encoding) if options.inputs_from else [])
    if not paths:
        raise SettingError("No input was given. Name a video or a folder, or use --inputs-from FILE.")
    return name_inputs(list_inputs(paths, *kinds))


class Job:
    """Works through inputs. One that fails costs a line on stderr, and the others go on.

    Args:
        folder: Where the results go, if that is a folder.
    """

    def __init__(self, folder: OutputFolder | None) -> None:
        self.folder = folder
        self._failures: list[VidparaError] = []
        self._failure_list: str | None = None  # Only a job that can be resumed keeps one.
        self._failure_path: Path | None = None
        self._done = self._written = 0

    def pending(self, inputs: Mapping[str, Path], shard: tuple[int, int], settings: ResultSettings) -> dict[str, Path]:
        """Return the inputs of a `shard` that have no valid result yet, under the names that their results take."""
        share = dict(list(inputs.items())[shard[0] :: shard[1]])
        if self.folder is None:
            return share
        self._failure_list = "failures.log" if shard[1] == 1 else "failures-{}-of-{}.log".format(*shard)
        self.folder.remove_extra(self._failure_list)
        pending = {}
        for name, source in track(share.items(), "Checking"):
            with self._surviving():
                if free_name := self.folder.pending(name, source, settings):
                    pending[free_name] = source
                else:
                    self._done += 1
        return pending

    def run(self, items: Iterable[T | VidparaError], write: Callable[[T], None], total: int) -> int:
        """Call `write` on each of the `total` items, except those that are errors. Return the exit code."""
        for item in track(items, "Videos", total) if total > 1 else items:
            with self._surviving():
                if isinstance(item, VidparaError):
                    raise item
                write(item)
                self._written += 1
        if self.folder and self._failure_list:
            failed = f", {len(self._failures):,} failed (see {self._failure_path})" if self._failures else ""
            report(f"{self.folder.folder}: {self._written:,} written, {self._done:,} already done{failed}.")
        return 1 if self._failures else 0

    @contextmanager
    def _surviving(self) -> Iterator[None]:
        try:
            yield
        except _ERRORS_OF_ONE_INPUT as error:
            report(error)
            self._failures.append(error)
            if self.folder and self._failure_list:
                lines = "".join(f"{failure}\n" for failure in self._failures)
                self._failure_path = self.folder.write_extra(self._failure_list, lambda: lines)


class Output(Job):
    """A job that writes paragraphs as ``--format`` and ``--output`` say. It refuses an unusable output at once.

    Args:
        options: The parsed arguments.
        sources: The files and folders that the command reads, which are never overwritten. The files of
            ``--inputs-from`` and ``--model`` are protected too.
        ids: The videos of the whole job, over all its shards. In a folder, these name the files.
    """

    def __init__(self, options: Namespace, sources: list[Path], ids: Collection[str]) -> None:
        given = options.output
        self.path, self.ids = Path(given) if given else None, list(ids)
        is_folder = self.path is not None and (
            self.path.is_dir() or given.endswith(("/", os.sep)) or not (self.path.suffix or self.path.exists())
        )
        self.format = options.format or format_of(None if is_folder else given)
        suffix = export.SUFFIXES[self.format]
        inputs = [*sources, getattr(options, "inputs_from", None)]
        if model := getattr(options, "model", None):
            inputs += [model / file for file in saved_files(Path(model))]
        if is_folder:
            names = Counter(map(_file_name, ids))
            if unfit := [repr(v) for v in ids if names[_file_name(v)] > 1 or re.search(r"^$|^\.\.|\0", _file_name(v))]:
                raise DataError(f"{given}: the id {first_few(unfit)} cannot be a file name. Give a file as --output.")
            check_not_input([Path(given, name + suffix) for name in names], inputs)
        elif len(ids) > 1 and self.format not in SHARED_FORMATS:
            raise SettingError(f"The format {self.format} holds one video, not {len(ids)}. Give a folder as --output.")
        elif self.path:
            check_not_input(self.path, inputs)
            check_writable(self.path)
            _parts_in(self.path, self.format)  # Fail before the slow work.
        super().__init__(OutputFolder(given, suffix) if is_folder else None)

    def write_all(self, results: Iterable[Paragraph | VidparaError], total: int | None = None) -> int:
        """Write each paragraph as it comes, and report each error. Return the exit code.

        Args:
            results: For each video, its paragraph or the error that says why there is none.
            total: How many there are, if not one for each of the job's videos.
        """
        with self._collecting() as write:
            return self.run(results, write, len(self.ids) if total is None else total)

    def _collecting(self) -> AbstractContextManager[Callable[[Paragraph], None]]:
        if self.folder:
            return self._into_folder(self.folder)
        if self.path is None or (self.path.exists() and not self.path.is_file()):  # A pipe cannot be read back.
            return self._into_stream()
        return self._into_file(self.path)

    @contextmanager
    def _into_folder(self, folder: OutputFolder) -> Iterator[Callable[[Paragraph], None]]:
        def write(paragraph: Paragraph) -> None:
            folder.write(_file_name(str(paragraph.video_id)), lambda path: export.save(paragraph, path, self.format))

        try:
            yield write
        finally:
            if self.format == "html":
                folder.write_extra("index.html", lambda: to_index(sorted(folder.folder.glob("*.html"))))

    @contextmanager
    def _into_stream(self) -> Iterator[Callable[[Paragraph], None]]:
        paragraphs: list[Paragraph] = []

        def write(paragraph: Paragraph) -> None:
            if self.path is None and self.format == "text" and len(self.ids) > 1:
                print(SHARED_FORMATS["text"].part(str(paragraph.video_id), paragraph, Path()), end="", flush=True)
            else:
                paragraphs.append(paragraph)

        try:
            yield write
        finally:
            if paragraphs and self.path:
                export.save(paragraphs, self.path, self.format)
            elif paragraphs:
                print(export.render(paragraphs, self.format), end="", flush=True)

    @contextmanager
    def _into_file(self, path: Path) -> Iterator[Callable[[Paragraph], None]]:
        if len(self.ids) == 1 and len(_parts_in(path, self.format) or ()) <= 1 and not _is_of_a_larger_job(path):
            yield lambda paragraph: export.save(paragraph, path, self.format)
            return
        file = SharedFile(path, self.format, self.ids)
        try:
            yield file.add
        finally:
            file.close()


class SharedFile:
    """One file of several videos' results. A job replaces those that it finishes, and keeps all the others.

    Each save reads the file again under a lock, so that a rerun that stops early loses nothing, and shards can
    share the file. If it holds something that is not results, it is left alone until the job has all of its own,
    which gather meanwhile in a file beside it.

    Args:
        path: The file.
        format: One of `SHARED_FORMATS`.
        ids: The videos of the whole job, in the order that the file is to have.
    """

    def __init__(self, path: Path, format: str, ids: list[str]) -> None:
        self.path, self.format, self.ids = path, format, ids
        self._unfinished = path.with_stem(f"{path.stem}.unfinished")
        self._new: dict[str, Any] = {}
        self._kept, self._saved, self._saved_to, self._next_save = 0, 0, path, 0.0

    def add(self, paragraph: Paragraph) -> None:
        """Take a result, and save it unless a large file was saved only a moment ago."""
        video = str(paragraph.video_id)
        self._new[video] = SHARED_FORMATS[self.format].part(video, paragraph, self.path.parent)
        if (start := time.monotonic()) >= self._next_save:
            self._save()
            self._next_save = start + (time.monotonic() - start) / _SHARE_OF_TIME_FOR_SAVING

    def close(self) -> None:
        """Save what is left, and say so if the file holds anything but this run's results."""
        if self._saved < len(self._new):
            self._save()
        if self._saved_to != self.path:
            report(f"{self.path} holds something else, so it is kept. The results so far are in {self._saved_to}.")
        elif self._kept:
            report(f"{self.path}: {len(self._new):,} written, and {self._kept:,} kept from other runs.")

    def _save(self) -> None:
        with locked(self.path.resolve().parent, "output", wait=True):
            target = self.path
            if (earlier := _parts_in(target, self.format)) is None:
                target = self._unfinished
                if (earlier := _parts_in(target, self.format)) is None:
                    raise StorageError(f"{target}: another program wrote this file. Move it, or choose another output.")
            parts = earlier | dict(list(self._new.items())[self._saved :])
            if parts.keys() <= set(self.ids):
                parts = {video: parts[video] for video in self.ids if video in parts}
            is_whole = parts.keys() >= set(self.ids)
            self._saved_to = self.path if is_whole else target
            write_text(self._saved_to, SHARED_FORMATS[self.format].join(parts))
            if len(parts) == 1 < len(self.ids):
                with suppress(StorageError):
                    write_text(_note_of_a_larger_job(self._saved_to), "")
            if self._saved_to != target:
                target.unlink(missing_ok=True)
        self._saved, self._kept = len(self._new), len(parts.keys() - self._new.keys())


def _note_of_a_larger_job(path: Path) -> Path:
    """A file that holds only the first result of a job looks like one video's file, which the next video replaces."""
    return cache_folder("unfinished", digest(path.name, file_fingerprint(path)))


def _is_of_a_larger_job(path: Path) -> bool:
    return path.is_file() and _note_of_a_larger_job(path).exists()


def _file_name(video: str) -> str:
    """Name a result's file after its video. A table may name that by a path or a URL."""
    return "__".join(part for part in re.split(r":?[/\\]", video) if part not in ("", "."))


def _parts_in(path: Path, format: str) -> dict[str, Any] | None:
    """Return each video's part of a file, by id. Return None if the file holds something other than results.

    Raises:
        StorageError: If it holds results that can no longer be told apart, which saving would lose.
    """
    content = read_bytes(path) if format in SHARED_FORMATS and path.is_file() else b""
    if not content.strip():
        return {}
    with suppress(ValueError, RecursionError, csv.Error):
        if (parts := SHARED_FORMATS[format].split(content.decode("utf-8-sig").replace("\r\n", "\n"))) is not None:
            return parts
    if _OWN_START.search(content[:500].replace(b"\0", b"")):
        raise StorageError(
            f"{path}: it holds results, in a form that {format} output cannot be added to, so it is kept. "
            "Mend or move it, or choose another output."
        )
    return None
