"""Data sets as LightningDataModules. They yield features, times and strings, and know no model."""

from vidpara.data.custom import CandidateDataModule, VideoTextDataModule
from vidpara.data.datasets import ActivityNetDataModule, CharadesDataModule, YouCookIIDataModule
from vidpara.data.examples import Event, Example
from vidpara.data.module import Batch, ParagraphDataModule
from vidpara.data.stores import join_streams
from vidpara.data.text_only import TextOnlyDataModule

__all__ = [
    "ActivityNetDataModule",
    "Batch",
    "CandidateDataModule",
    "CharadesDataModule",
    "Event",
    "Example",
    "ParagraphDataModule",
    "TextOnlyDataModule",
    "VideoTextDataModule",
    "YouCookIIDataModule",
    "join_streams",
]
