"""The LightningModules, and the base class for one of your own."""

from vidpara.models.base import VidparaModule
from vidpara.models.memory_captioner import MemoryParagraphCaptioner
from vidpara.models.run_folder import RunFolder

__all__ = ["MemoryParagraphCaptioner", "RunFolder", "VidparaModule"]
