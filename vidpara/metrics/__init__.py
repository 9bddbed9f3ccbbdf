"""Paragraph metrics as ``torchmetrics`` classes, and whole evaluations. Scores are ×100, as papers print them."""

from vidpara.metrics.evaluation import Evaluation, evaluate
from vidpara.metrics.paragraph import Bleu, Cider, Diversity, Meteor, ParagraphMetric, Repetition, RougeL
from vidpara.metrics.proposals import AverageRecall

__all__ = [
    "AverageRecall",
    "Bleu",
    "Cider",
    "Diversity",
    "Evaluation",
    "Meteor",
    "ParagraphMetric",
    "Repetition",
    "RougeL",
    "evaluate",
]
