"""Where a command's paragraphs go: standard output, one file, or a folder with a file for each video."""

import os
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from vidpara import export
from vidpara.errors import DataError, SettingError
from vidpara.export.rendering import ONE_VIDEO_FORMATS, format_of, text_line
from vidpara.records import Paragraph
from vidpara.storage.atomic import check_writable
from vidpara.storage.inputs import check_not_input
from vidpara.storage.output_folder import OutputFolder, WouldOverwriteError
from vidpara.storage.saved_format import saved_files


class Output:
    """Interprets ``--format`` and ``--output``, and refuses an unusable output before any work is done.

    Args:
        options: The parsed arguments.
        sources: The files and folders that the command reads, which are never overwritten. The files of
            ``--inputs-from`` and ``--model`` are protected too.
        videos: The number of paragraphs to come.
        ids: Their video ids, if they will go through `collecting`. In a folder, these name the files.
    """

    def __init__(self, options: Namespace, sources: list[Path], videos: int, ids: Iterable[str] = ()) -> None:
        given = options.output
        self.path, self.several = Path(given) if given else None, videos > 1
        self.is_folder = self.path is not None and (
            self.path.is_dir() or given.endswith(("/", os.sep)) or not (self.path.suffix or self.path.exists())
        )
        self.format = options.format or format_of(None if self.is_folder else given)
        self.suffix = export.SUFFIXES[self.format]
        inputs = [*sources, getattr(options, "inputs_from", None)]
        if model := getattr(options, "model", None):
            inputs += [model / file for file in saved_files(Path(model))]
        if self.is_folder:
            for video in ids:
                if Path(video).name != video or "\0" in video:
                    raise DataError(f"{sources[0]}: the id {video!r} cannot be a file name. Give a file as --output.")
                check_not_input(Path(given, video + self.suffix), inputs)
        elif self.several and self.format in ONE_VIDEO_FORMATS:
            kind = ONE_VIDEO_FORMATS[self.format]
            raise SettingError(f"{kind} holds one video, not {videos}. Give a folder as --output.")
        elif self.path:
            check_not_input(self.path, inputs)
            check_writable(self.path)

    @contextmanager
    def collecting(self) -> Iterator[Callable[[Paragraph], None]]:
        """Yield a function to call with each paragraph. Those received are written even if the block raises."""
        if self.path and self.is_folder:
            yield from self._into_folder(OutputFolder(self.path, self.suffix))
            return
        paragraphs: list[Paragraph] = []

        def add(paragraph: Paragraph) -> None:
            if self.path is None and self.format == "text":
                print(text_line(paragraph, paragraph.video_id if self.several else None), end="", flush=True)
            else:
                paragraphs.append(paragraph)

        try:
            yield add
        finally:
            if paragraphs and self.path:
                export.save(paragraphs, self.path, self.format)
            elif paragraphs:
                sys.stdout.write(export.render(paragraphs, self.format))

    def _into_folder(self, folder: OutputFolder) -> Iterator[Callable[[Paragraph], None]]:
        """Write every result whose place is free, and then report the others."""
        refusals: list[WouldOverwriteError] = []

        def add(paragraph: Paragraph) -> None:
            try:
                folder.write(paragraph.video_id or "video", lambda path: export.save(paragraph, path, self.format))
            except WouldOverwriteError as error:
                refusals.append(error)

        yield add
        if refusals:
            others = f" {len(refusals) - 1:,} more files were kept likewise." if len(refusals) > 1 else ""
            raise WouldOverwriteError(f"{refusals[0]}{others}")
