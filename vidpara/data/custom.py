"""Data modules for your own videos and captions, and for the candidates that a summarizer learns from."""

import os
from collections.abc import Collection, Iterator
from typing import Any, Literal, TypeAlias, TypeGuard, Unpack

from vidpara.data.examples import Example, Splits, Table, events_of, examples_of, split_off
from vidpara.data.module import DataOptions, ParagraphDataModule
from vidpara.data.stores import FeatureSource
from vidpara.data.video_folder import VideoFolder
from vidpara.errors import DataError, SettingError, first_few, require_choice, warn
from vidpara.paths import PathLike
from vidpara.readers.captions import gather_references, read_entries, source_name
from vidpara.readers.entries import VideoCaptions
from vidpara.text.ids import match_ids, near_miss

Source: TypeAlias = Table | dict[str, Any]


class VideoTextDataModule(ParagraphDataModule):
    """Captions from a table, with a folder of videos or with their features.

    A table is a CSV, Excel, JSON or JSON Lines file, a pandas DataFrame or a list of dicts. It needs the
    columns ``video`` and ``sentence``, and may have ``start``, ``end`` and ``duration``, in seconds.

    Args:
        train: The table of training captions. Leave it out to validate or test only.
        val: A table, or the fraction of the training videos to hold out.
        test: A table, or the fraction of the training videos to hold out.
        videos: A folder of video files. If a model needs their features, these are extracted once and cached.
        features: In place of `videos`: a feature folder, an HDF5 file, ``{id: (rows, width) array}``, or a list
            of these, such as ``[rgb, flow]``.
        columns: The table's own name for any column, such as ``{"sentence": "what happens"}``.
        encoding: The tables' text encoding, such as ``"cp1252"``, if it is not UTF-8.
        untimed_rows: Whether a video's rows with no times, or the same times, are its ``"sentences"``, in order, or
            alternative ``"references"``. If this matters and is not given, they are sentences, with a warning.
        cache: The folder for what is computed from the videos, in place of vidpara's cache folder.
        step (float): Seconds between feature rows. For `videos` it is 1 by default.
        extractor (str): The image encoder behind the features. For `videos` it is SigLIP by default.
        skip_missing (bool): Leave out, with a warning, videos that are missing or unreadable.
        batch_size (int): The number of videos in a batch, over all processes together.
        num_workers (int): The number of worker processes of each data loader.
        seed (int): Seeds the validation split and the shuffling.

    Examples:
        >>> rows = [{"video": "clip00.mp4", "sentence": "A bird walks."}, {"video": "clip02", "sentence": "A dog."}]
        >>> data = VideoTextDataModule(rows, val=0, videos="clips/")
        >>> [(example.id, example.duration) for example in data.examples("train")]
        [('clip00.mp4', 3.0), ('clip02', 3.0)]
    """

    def __init__(
        self,
        train: Table | None = None,
        val: float | Table | None = 0.1,
        test: float | Table | None = None,
        *,
        videos: PathLike | None = None,
        features: FeatureSource | None = None,
        columns: dict[str, str] | None = None,
        encoding: str | None = None,
        untimed_rows: Literal["sentences", "references"] | None = None,
        cache: PathLike | None = None,
        **options: Unpack[DataOptions],
    ) -> None:
        super().__init__(features, **options)
        if videos and self.features is not None:
            raise SettingError("Both videos= and features= are given. Give one of them.")
        require_choice("untimed_rows", untimed_rows, ["sentences", "references", None])
        self.train, self.val, self.test, self.encoding = train, val, test, encoding
        self.videos, self.columns, self.untimed_rows, self.cache = videos, columns or {}, untimed_rows, cache

    def read_splits(self) -> Splits:
        """Read the tables, and hold out the splits that are given as fractions."""
        return split_off(self._read, self.train, self.val, self.test, self.seed)

    def open_videos(self) -> VideoFolder | None:
        """Return the folder of video files, if one was given."""
        return VideoFolder(self.videos, self.extractor, self.step, self.cache) if self.videos else None

    def _read(self, table: Table) -> list[Example]:
        columns = ({"rows": self.untimed_rows} if self.untimed_rows else {}) | self.columns
        entries = read_entries(table, columns, encoding=self.encoding)
        if "rows" not in columns and (unclear := [video for video, entry in entries.items() if _is_unclear(entry)]):
            warn(
                f"{source_name(table)}: {first_few(unclear)} have several rows with no times, or the same times, which "
                "are read as one paragraph's sentences. Say untimed_rows='sentences' or 'references'."
            )
        return examples_of(source_name(table), ((video, e.references, e.duration) for video, e in entries.items()))


class CandidateDataModule(ParagraphDataModule):
    """Each video's candidate captions or transcript, with its reference text. It needs no video.

    A source of text is a file or folder in any format that ``vidpara evaluate`` reads, a DataFrame, a list of
    records, or a dict from video id to sentences. Subtitle cues and speech segments are joined into sentences.

    Args:
        candidates: The source of the training candidates, such as a folder that ``Pipeline.fit`` cached.
        references: The source of the references of all the splits, or a list of such files. `ESGNScorer` needs
            their event times.
        features: The videos' features, which only `ESGNScorer` needs.
        val: The source of the validation candidates, or the fraction of the training videos to hold out.
        test: The same, for the test split.
        columns: The tables' own name for any column, such as ``{"sentence": "what happens"}``.
        encoding: The files' text encoding, such as ``"cp1252"``, if it is not UTF-8.
        **options: The other arguments of `ParagraphDataModule`, such as ``batch_size`` and ``skip_missing``.

    Examples:
        >>> data = CandidateDataModule({"a": ["so we chop the onion.", "subscribe!"]}, {"a": "Chop an onion."}, val=0)
        >>> [(len(example.candidates), example.references) for example in data.examples("train")]
        [(2, ('Chop an onion.',))]
    """

    def __init__(
        self,
        candidates: Source,
        references: list[PathLike] | Source,
        features: FeatureSource | None = None,
        *,
        val: float | Source | None = 0.1,
        test: float | Source | None = None,
        columns: dict[str, str] | None = None,
        encoding: str | None = None,
        **options: Unpack[DataOptions],
    ) -> None:
        super().__init__(features, **options)
        self.candidates, self.val, self.test = candidates, val, test
        self.columns, self.encoding = columns, encoding
        given = list(references) if isinstance(references, Iterator) else references
        self.references: Collection[Any] = given if _is_file_list(given) else [given]

    def read_splits(self) -> Splits:
        """Pair each video's candidates with its references, and hold out the splits that are given as fractions."""
        references = gather_references(self.references, self.columns, encoding=self.encoding)

        def read(source: Source) -> list[Example]:
            entries = match_ids(read_entries(source, self.columns, encoding=self.encoding), references)
            if missing := [video for video in entries if video not in references]:
                shown = "; ".join(filter(None, [first_few(missing), near_miss(missing, references.keys() - entries)]))
                fault = (
                    f"{source_name(source)}: {len(missing):,} of {len(entries):,} videos have no reference ({shown})."
                )
                if not self.skip_missing or len(missing) == len(entries):
                    raise DataError(f"{fault} Add their references, or set skip_missing=True.")
                warn(f"{fault} They are left out.")
            return [
                Example(
                    video,
                    tuple(text for found in references[video] for text in found.paragraphs),
                    next(filter(None, (events_of(found.captions) for found in references[video])), ()),
                    references[video][0].duration,
                    tuple(entry.as_sentences()),
                )
                for video, entry in entries.items()
                if video in references
            ]

        return split_off(read, self.candidates, self.val, self.test, self.seed)


def _is_file_list(value: object) -> TypeGuard[Collection[PathLike]]:
    return isinstance(value, list | tuple | set) and all(isinstance(item, str | os.PathLike) for item in value)


def _is_unclear(entry: VideoCaptions) -> bool:
    return not entry.alternatives and (entry.unclear or (len(entry.captions) > 1 and not entry.sentences))
