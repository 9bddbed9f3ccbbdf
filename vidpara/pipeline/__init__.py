"""`Pipeline`, and the protocols that its stages follow."""

from vidpara.pipeline.pipeline import Pipeline
from vidpara.pipeline.roles import (
    Captioner,
    Describer,
    Proposer,
    Sectioner,
    Summarizer,
    Transcriber,
    VisualScorer,
    Writer,
)

__all__ = [
    "Captioner",
    "Describer",
    "Pipeline",
    "Proposer",
    "Sectioner",
    "Summarizer",
    "Transcriber",
    "VisualScorer",
    "Writer",
]
