"""What a module reports: its predictions and losses on a split, gathered across ranks, and what loggers are sent."""

import json
from collections.abc import Sequence
from itertools import islice
from typing import Any

from lightning.pytorch.loggers import Logger, MLFlowLogger, TensorBoardLogger, WandbLogger
from tabulate import tabulate
from torch import Tensor

from vidpara.data.examples import Example
from vidpara.export.results import entries
from vidpara.metrics.evaluation import LABELS, evaluate
from vidpara.metrics.paragraph import PerVideoMetric
from vidpara.records import Paragraph

LOGGED_PARAGRAPHS = 5


class Results(PerVideoMetric):
    """For each video, a module's ``output`` beside the true ``references`` and ``events``."""

    def update(self, examples: Sequence[Example], outputs: Sequence[Any]) -> None:
        """Record one of the `outputs` for each of the `examples`."""
        for example, output in zip(examples, outputs, strict=True):
            output = entries(output.captions if isinstance(output, Paragraph) else output)
            spans = [[span.start, span.end] for span in example.spans]
            self.record(example.id, {"output": output, "references": example.references, "events": spans})

    def compute(self) -> dict[str, Any]:
        """Return the records from all ranks, by video id."""
        return self.records()


class Losses(PerVideoMetric):
    """Each video's validation loss, or None if it has none."""

    def update(self, examples: Sequence[Example], loss: Tensor | None) -> None:
        """Record the `loss` of a batch of `examples`: their mean, one for each, or None."""
        values = [None] * len(examples) if loss is None else loss.expand(len(examples)).tolist()
        for example, value in zip(examples, values, strict=True):
            self.record(example.id, value)

    def compute(self) -> dict[str, float]:
        """Return the losses from all ranks, by video id."""
        return {video: loss for video, loss in self.records().items() if loss is not None}


def paragraph_scores(results: dict[str, Any], final: bool, protocol: str | None = None) -> dict[str, float]:
    """Score as ``vidpara evaluate`` does. Unless `final`, compute only CIDEr and Rep@4, which need no Java."""
    predictions = {video: [entry["sentence"] for entry in result["output"]] for video, result in results.items()}
    references = {video: result["references"] for video, result in results.items()}
    return evaluate(predictions, references, protocol=protocol, metrics=LABELS if final else ["cider", "rep4"]).scores


def segment_pairs(results: dict[str, Any]) -> list[tuple[list[list[float]], list[list[float]]]]:
    """Pair each video's predicted spans with its true ones."""
    return [([entry["segment"] for entry in result["output"]], result["events"]) for result in results.values()]


def log_hparams(loggers: Sequence[Logger], hparams: dict[str, Any]) -> None:
    """Send `hparams` to each logger as JSON values, so that ``hparams.yaml`` holds no Python tags."""
    for logger in loggers:
        logger.log_hyperparams(json.loads(json.dumps(hparams, default=str)))


def log_paragraphs(loggers: Sequence[Logger], key: str, results: dict[str, Any], step: int) -> None:
    """Send the first few videos' paragraphs, each beside a reference, to those loggers that take text."""
    columns, rows = ["video", "prediction", "reference"], []
    for video, result in islice(results.items(), LOGGED_PARAGRAPHS):
        if sentences := [
            entry["sentence"] for entry in result["output"] if isinstance(entry, dict) and "sentence" in entry
        ]:
            rows.append([video, " ".join(sentences), result["references"][0]])
    table = tabulate(rows, columns, "html", disable_numparse=True)  # This format escapes the text.
    for logger in loggers if rows else ():
        if isinstance(logger, TensorBoardLogger):
            logger.experiment.add_text(key, table, step)
        elif isinstance(logger, WandbLogger):
            logger.log_text(key, columns, rows)
        elif isinstance(logger, MLFlowLogger):
            logger.experiment.log_text(logger.run_id, table, f"{key}-{step}.html")
