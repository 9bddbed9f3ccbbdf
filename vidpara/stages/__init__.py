"""Pipeline stages with nothing to train."""

from vidpara.stages.agreement import CaptionAgreement, ImageTextAgreement
from vidpara.stages.baselines import LSA, LexRank, TrueSegments
from vidpara.stages.vlm import VLMCaptioner
from vidpara.stages.windows import WindowProposer

__all__ = ["LSA", "CaptionAgreement", "ImageTextAgreement", "LexRank", "TrueSegments", "VLMCaptioner", "WindowProposer"]
