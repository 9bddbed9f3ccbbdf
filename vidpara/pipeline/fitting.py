"""Training a pipeline's stages in order, each on the cached output of those before it, then tuning and scoring it."""

import copy
import math
import random
import statistics
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray

from vidpara.data import Example, ParagraphDataModule
from vidpara.errors import DataError, require_choice
from vidpara.export.results import entries, submission, write_submission
from vidpara.metrics import evaluate
from vidpara.models import VidparaModule
from vidpara.models.results import paragraph_scores
from vidpara.pipeline.roles import ROLES
from vidpara.pipeline.saving import fingerprint
from vidpara.pipeline.stage_training import ModelRecipe, ProcessGroup, StageTraining, check_trainer_options
from vidpara.progress import track
from vidpara.readers.captions import read_entries
from vidpara.records import Caption, Segment
from vidpara.runtime import Runtime, is_main_process
from vidpara.selection.selection import Selection, weighted
from vidpara.storage import migrations
from vidpara.storage.atomic import write_json, write_text
from vidpara.storage.caching import digest
from vidpara.text.tokens import words

if TYPE_CHECKING:
    from vidpara.pipeline.pipeline import Pipeline

VIDEOS_PER_FILE = 100  # The most work that an interruption can lose.
VISUAL_WEIGHTS = (0.0, 0.25, 0.5, 1.0, 2.0)
FIRST_STAGES = ("describer", "proposer", "captioner")  # They write the candidates that the others learn from.

# A pipeline whose first stages are trained, the name of a split, and the videos of that split that it describes.
_Assignment: TypeAlias = tuple["Pipeline", str, list[Example]]


class Ranked(NamedTuple):
    """A video's candidates with their text and visual scores, and the embeddings that its selection is given."""

    captions: Sequence[Caption]
    embeddings: NDArray[np.float32] | None = None


class Fitting:
    """One call of ``Pipeline.fit``, which explains the arguments."""

    def __init__(
        self,
        pipeline: "Pipeline",
        data: ParagraphDataModule,
        trainer: Mapping[str, Any],
        folder: Path,
        cross_fit: int,
        keep: Collection[str],
        seed: int | None = None,
    ) -> None:
        for role in keep:
            require_choice("A stage to keep", role, ROLES)
        self.target, self.pipeline = pipeline, copy.copy(pipeline)
        self.data, self.folder, self.cross_fit = data, folder.expanduser(), cross_fit
        self.seed = data.seed if seed is None else seed
        shared = {name: value for name, value in trainer.items() if name not in ROLES}
        self.options = {role: shared | trainer.get(role, {}) for role in ROLES}
        self.untrained = {
            role: stage
            for role, stage in pipeline.stages.items()
            if isinstance(stage, ModelRecipe) or (isinstance(stage, VidparaModule) and role not in keep)
        }
        self._check()
        self._as_before = True  # So far, every first stage and every candidate was found in an earlier release's run.
        self.group = ProcessGroup.join(shared)
        if self.group.size > 1 and pipeline.runtime.device.type == "cuda":
            self.pipeline.runtime = pipeline.runtime._replace(device=Runtime.of_this_rank().device)

    def fit(self, tune: bool) -> None:
        """Train, tune if asked, and only then update the pipeline, so that a failure leaves it as it was."""
        stages, val = self._train_stages(describe_val=tune)
        for role, stage in stages.items():
            setattr(self.pipeline, role, stage)
        if val:
            self._tune(val)
        for name in [*stages, "visual_weight", "selection", "runtime"]:  # Each rank stays on its own GPU.
            setattr(self.target, name, getattr(self.pipeline, name))

    def _train_stages(self, describe_val: bool) -> tuple[dict[str, Any], list[Example]]:
        """Return the trained stages and, if `describe_val`, the validation videos with their candidates."""
        describe_val = describe_val and self.pipeline.describer is None  # A describer leaves nothing to tune.
        train, val = self.data.examples("train"), self.data.splits.get("val", [])
        final = self._first_stages(train)
        later = [role for role in ROLES if role in self.pipeline.stages and role not in final.stages]
        assignments: list[_Assignment] = [(final, "val", val)]
        if self.untrained.keys() & later:
            assignments += self._folds(train) if self.cross_fit else [(final, "train", train)]
        elif not describe_val:
            assignments = []
        if final.event_sequence:  # The visual scorer then stands between the proposer and the captioner.
            final.visual_scorer = self._train("visual_scorer", self._with_outputs(assignments, captions=False))
            later.remove("visual_scorer")
            for pipeline, _, _ in assignments:
                pipeline.visual_scorer = final.visual_scorer
        described = self._with_outputs(assignments, captions=True)
        stages = final.stages | {role: self._train(role, described) for role in later}
        return stages, described.splits.get("val", []) if describe_val else []

    def _check(self) -> None:
        """Find out now, and not after hours of training, if a later stage could not train."""
        for role, stage in self.untrained.items():
            check_trainer_options(self.options[role])
            (stage.class_path if isinstance(stage, ModelRecipe) else type(stage)).require_events(self.data)
            if isinstance(stage, ModelRecipe):
                stage.check()
        if self.cross_fit and not 2 <= self.cross_fit <= len(self.data.examples("train")):
            raise DataError(f"The training videos cannot make {self.cross_fit} folds. Give cross_fit=0, or from 2 up.")

    def _folds(self, train: list[Example]) -> list[_Assignment]:
        """Have each fold described by stages that were trained without it, as new videos will be."""
        order = random.Random(self.data.seed).sample(range(len(train)), len(train))
        fold_of = [position % self.cross_fit for position in order]
        assignments: list[_Assignment] = []
        for fold in range(self.cross_fit):
            others = [example for example, number in zip(train, fold_of, strict=True) if number != fold]
            own = [example for example, number in zip(train, fold_of, strict=True) if number == fold]
            assignments.append((self._first_stages(others), "train", own))
        return assignments

    def _first_stages(self, train: list[Example]) -> "Pipeline":
        """Return a pipeline with only the stages that write candidates, trained on these videos."""
        pipeline, data = copy.copy(self.pipeline), self.data.with_splits(train=train)
        for role in ROLES:
            setattr(pipeline, role, None)
        pipeline.describer = self._train("describer", data)
        pipeline.proposer = self._train("proposer", data)
        captioner = self.untrained.get("captioner")
        if captioner is not None and _settings(captioner).get("segments") == "predicted":
            data = self._with_outputs([(pipeline, "train", train)], captions=False)
        pipeline.captioner = self._train("captioner", data)
        return pipeline

    def _train(self, role: str, data: ParagraphDataModule) -> Any:
        """Return the stage in this role, trained on `data` if it is one to train."""
        if role not in self.untrained:
            return getattr(self.pipeline, role)
        stage, options, data = self.untrained[role], dict(self.options[role]), data.with_splits()
        data.batch_size = options.pop("batch_size", data.batch_size)
        torch.manual_seed(self.seed)
        if isinstance(stage, ModelRecipe):
            model, origin = stage.build(data)
        else:
            model, origin = copy.deepcopy(stage), stage.fingerprint()
        job = StageTraining(model, data, {"max_epochs": model.default_epochs} | options, origin, self.seed)
        adopt = self._as_before or not any(example.candidates for example in data.examples("train"))
        folder, adopted = self.group.first(lambda: job.folder(self.folder, role, adopt=adopt))
        self._as_before &= adopted or role not in FIRST_STAGES
        return job.result(folder, self.group)

    def _tune(self, val: list[Example]) -> None:
        pipeline = self.pipeline

        def rank(example: Example) -> Ranked:
            captions = pipeline.rank(example.candidates, pipeline.open(self.data.video(example)))
            return Ranked(captions, pipeline.embeddings(captions))

        scored = dict(zip([example.id for example in val], self.group.map(rank, val, "Tuning"), strict=True))
        references = {example.id: example.references for example in val}
        both = pipeline.summarizer is not None and pipeline.visual_scorer is not None
        weights = VISUAL_WEIGHTS if both else [pipeline.visual_weight]
        pipeline.visual_weight, pipeline.selection = tune_selection(scored, references, pipeline.selection, weights)

    def _with_outputs(self, assignments: Sequence[_Assignment], captions: bool) -> ParagraphDataModule:
        """Return the data with each video's captions, or just its proposals, as its candidates."""
        splits: dict[str, list[Example]] = {}
        for pipeline, split, examples in assignments:
            if examples:
                splits.setdefault(split, []).extend(self._cached(pipeline, split, examples, captions))
        return self.data.with_splits(**splits)

    def _cached(self, pipeline: "Pipeline", split: str, examples: list[Example], captions: bool) -> list[Example]:
        def describe(example: Example) -> Sequence[Caption] | Sequence[Segment]:
            video = pipeline.open(self.data.video(example))
            if pipeline.describer is not None:
                return pipeline.describer.generate(video).captions
            return pipeline.candidates(video) if captions else pipeline.proposals(video)

        stages = pipeline.stages if captions else {"proposer": pipeline.proposer}
        features = any(getattr(stage, "needs_features", True) for stage in stages.values())
        textless = [Example(e.id, (), duration=e.duration) for e in examples]  # Edited references change no candidate.
        videos = [e.id for e in examples], self.data.with_splits(train=textless, val=[]).fingerprint(features)
        key = digest({role: fingerprint(stage) for role, stage in stages.items()}, videos)
        prefix = f"{'candidates' if captions else 'proposals'}-{split}"
        # One rank decides, since the fingerprint of a user's own object can differ between processes.
        folder, adopted = self.group.first(lambda: self._cache_folder(prefix, key, examples, describe))
        self._as_before &= adopted
        parts = {
            folder / f"{start // VIDEOS_PER_FILE:05}.json": examples[start : start + VIDEOS_PER_FILE]
            for start in range(0, len(examples), VIDEOS_PER_FILE)
        }
        for path in track(list(parts)[self.group.rank :: self.group.size], f"Writing {folder.name}"):
            if not path.exists():
                write_json(path, submission({e.id: entries(describe(e), scores=True) for e in parts[path]}))
        self.group.wait()
        found = {video: entry.captions for path in parts for video, entry in read_entries(path).items()}
        return [e._replace(candidates=tuple(replace(c, index=i) for i, c in enumerate(found[e.id]))) for e in examples]

    def _cache_folder(
        self, prefix: str, key: str, examples: list[Example], describe: Callable[[Example], Sequence[Caption | Segment]]
    ) -> tuple[Path, bool]:
        """Return the folder for the candidates with this `key`, and whether an earlier release named it.

        A hidden file in each folder holds its key. An earlier release's folder lacks one, and gets it if it lists
        the same videos, and its first few are described now as they were then.
        """
        own, folders = self.folder / f"{prefix}-{key}", sorted(self.folder.glob(f"{prefix}-*"))
        for folder in folders:
            if (folder / f".{key}.key").exists():
                return folder, folder != own
        earlier = [one for one in folders if not any(one.glob(".*.key")) and (one / "00000.json").exists()]
        ids, sample, found = [example.id for example in examples[:VIDEOS_PER_FILE]], examples[:3], own
        for folder in earlier if self._as_before else []:
            if list(old := read_entries(folder / "00000.json")) == ids and migrations.same_candidates(
                [caption for e in sample for caption in old[e.id].captions],
                [one for e in sample for one in describe(e)],
            ):
                found = folder
        write_text(found / f".{key}.key", "")
        return found, found != own


def score_pipeline(pipeline: "Pipeline", data: ParagraphDataModule, split: str, predictions: Path) -> dict[str, float]:
    """Describe a split, divided among the ranks, and write the paragraphs to the file `predictions`.

    Returns:
        On the first rank, the scores that ``vidpara validate`` or ``vidpara test`` gives. On the others, none.
    """
    examples = data.examples(split)
    outputs = ProcessGroup.current().map(lambda e: entries(pipeline(data.video(e)).captions), examples, "Scoring")
    if not is_main_process():
        return {}
    pairs = list(zip(examples, outputs, strict=True))
    write_submission(predictions, {example.id: output for example, output in pairs})
    results = {example.id: {"output": output, "references": example.references} for example, output in pairs}
    return paragraph_scores(results, final=split == "test")


def tune_selection(
    scored: Mapping[str, Ranked],
    references: Mapping[str, Sequence[str]],
    selection: Selection,
    visual_weights: Sequence[float] = VISUAL_WEIGHTS,
) -> tuple[float, Selection]:
    """Search for the visual weight and the selection settings with the best CIDEr.

    Args:
        scored: Each video's candidates.
        references: Each video's reference paragraphs.
        selection: The settings to start from. Its ``max_sentences``, if set, is an upper bound.
        visual_weights: The values of λ to try.

    Returns:
        The best weight and selection.
    """
    texts = [text for some in references.values() for text in some]
    reference_words = statistics.mean(len(words(text)) for text in texts)
    caption_words = statistics.mean([len(words(c.text)) for captions, _ in scored.values() for c in captions] or [1])
    # Count in words: the captions may be much shorter than the references' sentences.
    counts = range(1, (selection.max_sentences or math.ceil(2 * reference_words / max(caption_words, 1))) + 1)

    def cider(choice: tuple[float, Selection]) -> float:
        weight, select = choice
        chosen = {
            video: select([weighted(caption, weight) for caption in captions], embeddings)
            for video, (captions, embeddings) in scored.items()
        }
        predictions = {video: [caption.sentence for caption in captions] for video, captions in chosen.items()}
        return evaluate(predictions, references, metrics=["cider"]).scores["cider"]

    one_by_one = [replace(selection, max_sentences=n, sentence_words=None) for n in counts]
    weight, best = max(product(visual_weights, one_by_one), key=cider)
    if selection.sentence_words is None:
        return weight, best
    # Choosing whole sets is slower, so they are tried at that weight alone. Each aims at the references' length.
    return max(
        ((weight, replace(selection, max_sentences=n, sentence_words=reference_words / n)) for n in counts), key=cider
    )


def _settings(stage: ModelRecipe | VidparaModule) -> Mapping[str, Any]:
    return stage.init_args if isinstance(stage, ModelRecipe) else stage.hparams
