"""Scoring a whole pipeline on one split of a data module."""

from pathlib import Path

from vidpara.data import ParagraphDataModule
from vidpara.models.results import paragraph_scores
from vidpara.pipeline.pipeline import Pipeline
from vidpara.pipeline.processes import ProcessGroup
from vidpara.runtime import is_main_process
from vidpara.storage.atomic import write_json
from vidpara.storage.submission import entries, submission


def score_pipeline(pipeline: Pipeline, data: ParagraphDataModule, split: str, predictions: Path) -> dict[str, float]:
    """Describe a split, divided among the ranks, and write the paragraphs to the file `predictions`.

    Returns:
        On the first rank, the scores that ``vidpara validate`` or ``vidpara test`` gives. On the others, none.
    """
    examples = data.examples(split)
    outputs = ProcessGroup.current().map(lambda e: entries(pipeline(data.video(e)).captions), examples, "Scoring")
    if not is_main_process():
        return {}
    pairs = list(zip(examples, outputs, strict=True))
    write_json(predictions, submission({example.id: output for example, output in pairs}))
    results = {example.id: {"output": output, "references": example.references} for example, output in pairs}
    return paragraph_scores(results, final=split == "test")
