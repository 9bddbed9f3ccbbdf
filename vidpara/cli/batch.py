"""What ``caption`` and ``extract`` share: many inputs, of which some may fail."""

from argparse import Namespace
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from vidpara.cli import report
from vidpara.errors import DataError, SettingError, VideoError, VidparaError
from vidpara.progress import track
from vidpara.storage.inputs import list_inputs, name_inputs
from vidpara.storage.output_folder import OutputFolder, WouldOverwriteError
from vidpara.storage.text_files import read_lines


def named_inputs(options: Namespace, *kinds: Collection[str]) -> dict[str, Path]:
    """List and name the inputs of the whole job, so that every shard gives them the same names."""
    paths = options.inputs + (read_lines(options.inputs_from) if options.inputs_from else [])
    if not paths:
        raise SettingError("No input was given. Name a video or a folder, or use --inputs-from FILE.")
    return name_inputs(list_inputs(paths, *kinds))


def for_each(
    inputs: Mapping[str, Path],
    shard: tuple[int, int],
    work: Callable[[str, Path], object],
    on_error: Callable[[VidparaError], None] | None = None,
) -> int:
    """Call ``work(name, path)`` on one shard's inputs, reporting those that fail. Return the exit code."""
    code = 0
    selected = list(inputs.items())[shard[0] :: shard[1]]
    for name, path in track(selected, "Videos") if len(selected) > 1 else selected:
        try:
            work(name, path)
        except (DataError, VideoError, WouldOverwriteError) as error:
            code = 1
            report(error)
            if on_error:
                on_error(error)
    return code


def fill_folder(
    folder: OutputFolder,
    inputs: Mapping[str, Path],
    shard: tuple[int, int],
    write: Callable[[Path, str, Path], None],
    depends_on: Callable[[Path], str] | None = None,
) -> int:
    """Call ``write(source, name, target)`` for each input whose result is not in the folder yet.

    Args:
        folder: Where the results go.
        inputs: The whole job's input files, by name.
        shard: This process's index, and the number of processes.
        write: Writes one input's result to `target`, a temporary file in the folder.
        depends_on: Given an input, returns a digest of whatever else its result depends on.

    Returns:
        The exit code.
    """
    written = []

    def work(name: str, source: Path) -> None:
        extra = depends_on(source) if depends_on else ""
        written.append(folder.produce(name, source, lambda name, target: write(source, name, target), extra))

    code = for_each(inputs, shard, work, folder.note_failure)
    failed = f", {len(folder.failures):,} failed (see {folder.failure_list})" if folder.failures else ""
    report(f"{folder.folder}: {written.count(True):,} written, {written.count(False):,} already done{failed}.")
    return code
