"""Candidate captions with their references: the training data of the summarizer, the writer and ESGN."""

import os
from collections.abc import Collection, Iterator
from typing import Any, TypeAlias, TypeGuard, Unpack

from vidpara.data.examples import Example, Splits, Table, events_of, split_off
from vidpara.data.module import DataOptions, FeatureSource, ParagraphDataModule
from vidpara.errors import DataError, first_few, warn
from vidpara.paths import PathLike
from vidpara.readers.captions import gather_references, read_entries, source_name
from vidpara.text.fragments import join_fragments
from vidpara.text.ids import match_ids, near_miss

Source: TypeAlias = Table | dict[str, Any]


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
        **options: The other arguments of `ParagraphDataModule`, such as ``batch_size`` and ``skip_missing``.

    Example:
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
        **options: Unpack[DataOptions],
    ) -> None:
        super().__init__(features, **options)
        self.candidates, self.val, self.test = candidates, val, test
        given = list(references) if isinstance(references, Iterator) else references
        self.references: Collection[Any] = given if _is_file_list(given) else [given]

    def read_splits(self) -> Splits:
        """Pair each video's candidates with its references, and hold out the splits that are given as fractions."""
        references = gather_references(self.references)

        def read(source: Source) -> list[Example]:
            entries = match_ids(read_entries(source), references)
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
                    tuple(join_fragments(entry.captions) if entry.spoken else entry.captions),
                )
                for video, entry in entries.items()
                if video in references
            ]

        return split_off(read, self.candidates, self.val, self.test, self.seed)


def _is_file_list(value: object) -> TypeGuard[Collection[PathLike]]:
    return isinstance(value, list | tuple | set) and all(isinstance(item, str | os.PathLike) for item in value)
