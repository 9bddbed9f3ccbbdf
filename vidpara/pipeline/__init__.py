"""`Pipeline`, and the protocols that its stages follow."""

from vidpara.pipeline.core import Pipeline
from vidpara.pipeline.protocols import Captioner, Describer, Proposer, Summarizer, VisualScorer

__all__ = ["Captioner", "Describer", "Pipeline", "Proposer", "Summarizer", "VisualScorer"]
