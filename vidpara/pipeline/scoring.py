"""Moved."""

from vidpara.pipeline.fitting import score_pipeline as score_pipeline
