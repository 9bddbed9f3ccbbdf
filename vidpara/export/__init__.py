"""Paragraphs as text, submission JSON, subtitles or a web page."""

from vidpara.export.formats import SUFFIXES, render, save
from vidpara.export.plots import plot_attention

__all__ = ["SUFFIXES", "plot_attention", "render", "save"]
