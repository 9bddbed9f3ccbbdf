"""Collecting what a module predicts for a split, across ranks, in the submission format."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from vidpara.data.examples import Example
from vidpara.metrics.evaluation import LABELS, evaluate
from vidpara.metrics.gathering import PerVideoMetric
from vidpara.metrics.tokenization import protocol_for
from vidpara.records import Paragraph
from vidpara.storage.submission import entries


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


def paragraph_scores(results: dict[str, Any], final: bool) -> dict[str, float]:
    """Score as ``vidpara evaluate`` does. Unless `final`, compute only CIDEr and Rep@4, which need no Java."""
    predictions = {video: [entry["sentence"] for entry in result["output"]] for video, result in results.items()}
    references = {video: result["references"] for video, result in results.items()}
    protocol = protocol_for(text for texts in references.values() for text in texts)
    return evaluate(predictions, references, protocol=protocol, metrics=LABELS if final else ["cider", "rep4"]).scores


def segment_pairs(results: dict[str, Any]) -> list[tuple[list[list[float]], list[list[float]]]]:
    """Pair each video's predicted spans with its true ones."""
    return [([entry["segment"] for entry in result["output"]], result["events"]) for result in results.values()]
