"""A data module for your own videos and captions."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Unpack

from vidpara.data.examples import Example, Splits, Table, example_of, split_off
from vidpara.data.extraction import attach_videos, extract_store
from vidpara.data.module import DataOptions, FeatureSource, ParagraphDataModule
from vidpara.data.stores import FeatureStore
from vidpara.errors import DataError, SettingError, first_few, require_choice, warn
from vidpara.paths import PathLike
from vidpara.readers.captions import read_entries, source_name


class VideoTextDataModule(ParagraphDataModule):
    """Captions from a table, with a folder of videos or with their features.

    A table is a CSV, Excel, JSON or JSON Lines file, a pandas DataFrame or a list of dicts. It needs the
    columns ``video`` and ``sentence``, and may have ``start``, ``end`` and ``duration``, in seconds.

    Args:
        train: The table of training captions. Leave it out to validate or test only.
        val: A table, or the fraction of the training videos to hold out.
        test: A table, or the fraction of the training videos to hold out.
        videos: A folder of video files. If a model needs their features, these are extracted once and cached.
        features: In place of `videos`: a feature folder, an HDF5 file, or ``{id: (rows, width) array}``.
        columns: The table's own name for any column, such as ``{"sentence": "what happens"}``.
        untimed_rows: Whether a video's rows without times are its ``"sentences"``, in order, or
            alternative ``"references"``. If this matters and is not given, they are sentences, with a warning.
        cache: The folder for what is computed from the videos, in place of vidpara's cache folder.
        step (float): Seconds between feature rows. For `videos` it is 1 by default.
        extractor (str): The image encoder behind the features. For `videos` it is SigLIP by default.
        skip_missing (bool): Leave out, with a warning, videos that are missing or unreadable.
        batch_size (int): The number of videos in a batch, over all processes together.
        num_workers (int): The number of worker processes of each data loader.
        seed (int): Seeds the validation split and the shuffling.

    Example:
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
        untimed_rows: Literal["sentences", "references"] | None = None,
        cache: PathLike | None = None,
        **options: Unpack[DataOptions],
    ) -> None:
        super().__init__(features, **options)
        if videos and features:
            raise SettingError("Both videos= and features= are given. Give one of them.")
        require_choice("untimed_rows", untimed_rows, ["sentences", "references", None])
        self.train, self.val, self.test = train, val, test
        self.videos, self.columns, self.untimed_rows, self.cache = videos, columns or {}, untimed_rows, cache

    def read_splits(self) -> Splits:
        """Read the tables, and hold out the splits that are given as fractions."""
        return split_off(self._read, self.train, self.val, self.test, self.seed)

    def open_features(self, ids: Sequence[str]) -> FeatureStore | None:
        """Return the store of these videos' features, first extracting any that are not cached."""
        if not self.videos:
            return super().open_features(ids)
        store, errors = extract_store(self.videos, ids, self.extractor, self.step, self.cache)
        for error in errors:
            warn(str(error))
        return store

    def _attach_videos(self, splits: Splits) -> tuple[Splits, dict[str, Path], list[str]]:
        if not self.videos:
            return super()._attach_videos(splits)
        return attach_videos(splits, self.videos, self.skip_missing, self.cache)

    def _read(self, table: Table) -> list[Example]:
        examples, unclear = [], []
        for video, entry in read_entries(table, self.columns).items():
            timed = [caption for caption in entry.captions if caption.span]
            untimed = [caption for caption in entry.captions if not caption.span]
            paragraphs = [entry.captions]
            if untimed and (self.untimed_rows == "references" or (not self.untimed_rows and entry.alternatives)):
                paragraphs = [sorted(timed, key=lambda caption: caption.span or ()), *([one] for one in untimed)]
            elif not self.untimed_rows and (entry.unclear or (len(untimed) > 1 and not entry.sentences)):
                unclear.append(video)
            try:
                examples.append(example_of(video, paragraphs, entry.duration))
            except DataError as error:
                raise DataError(f"{source_name(table)}: {error}") from None
        if unclear:
            warn(
                f"{source_name(table)}: {first_few(unclear)} have several rows, some without times, which are read "
                "as one paragraph's sentences. Say untimed_rows='sentences' or 'references'."
            )
        return examples
