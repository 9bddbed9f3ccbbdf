"""Paragraphs to and from files: text, JSON, CSV, subtitles, chapters and a web page. And plots."""

from vidpara.export.loading import load, load_all
from vidpara.export.plots import plot_attention, plot_predictions
from vidpara.export.rendering import SUFFIXES, render, save

__all__ = ["SUFFIXES", "load", "load_all", "plot_attention", "plot_predictions", "render", "save"]
