"""Paragraphs to and from files: text, JSON, CSV, subtitles, chapters and a web page. And plots."""

from vidpara.export.formats import SUFFIXES, load, load_all, render, save
from vidpara.export.plots import plot_attention, plot_predictions

__all__ = ["SUFFIXES", "load", "load_all", "plot_attention", "plot_predictions", "render", "save"]
