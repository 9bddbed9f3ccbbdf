import json
import os
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
import yaml
from lightning.pytorch.callbacks import EarlyStopping

from tests.toys import launch, official, seq2seq, vlm, world
from tests.toys.modules import CAPTIONER, CASES, PROPOSER, SCORER, WRITER, FirstAction
from vidpara import (
    CandidateDataModule,
    Caption,
    CaptionSummarizer,
    ESGNScorer,
    Pipeline,
    ProposalCaptioner,
    ProposalNet,
    Selection,
    VidparaError,
    zoo,
)
from vidpara.backbones.image_encoder import FeatureExtractor
from vidpara.metrics import evaluate
from vidpara.models.writer.module import ParagraphWriter
from vidpara.pipeline.fitting import Ranked, tune_selection
from vidpara.pipeline.stage_training import StageTraining
from vidpara.stages import LexRank, TrueSegments, WindowProposer

SHORT = world.QUIET | {"max_epochs": 1}


def untrained(toy, **changes):
    stages = {
        "proposer": (ProposalNet, "small", PROPOSER | {"learning_rate": 5e-3}),
        "captioner": (ProposalCaptioner, "small", CAPTIONER | {"learning_rate": 1e-2}),
        "visual_scorer": (ESGNScorer, "small", SCORER),
        "summarizer": (CaptionSummarizer, "small", SCORER | {"encoder": str(toy / "bert")}),
    }
    return Pipeline(**stages | changes)


@pytest.fixture
def jobs(monkeypatch):
    """Record what gets trained."""
    seen = []
    monkeypatch.setattr(
        StageTraining, "run", lambda self, folder, run=StageTraining.run: seen.append(self) or run(self, folder)
    )
    return seen


def names(jobs):
    return [type(job.model).__name__ for job in jobs]


@pytest.mark.slow
def test_the_whole_pipeline_learns_saves_and_redoes_only_what_changed(toy, tmp_path, jobs):
    data, trainer = world.data(toy), world.QUIET | {"max_epochs": 3, "captioner": {"max_epochs": 15}}
    trainer["proposer"] = {"max_epochs": 9}
    selection = Selection()  # The summarizer's own would compare the embeddings of a random encoder.
    pipeline = untrained(toy, selection=selection)
    with pytest.raises(VidparaError, match="Call fit first"):
        pipeline(np.ones((3, 8)))
    pipeline.fit(data, trainer, folder=tmp_path)
    assert names(jobs) == ["ProposalNet", "ProposalCaptioner", "ESGNScorer", "CaptionSummarizer"]
    examples = data.splits["test"]
    paragraphs = pipeline(list(map(data.video, examples)))
    right = [p.text == e.references[0] for p, e in zip(paragraphs, examples, strict=True)]
    assert np.mean(right) > 0.6  # By chance: 1/12.
    assert pipeline.selection.max_sentences == 2

    pipeline.save_pretrained(tmp_path / "saved")
    assert Pipeline.from_pretrained(tmp_path / "saved")(list(map(data.video, examples))) == paragraphs
    (cache,) = tmp_path.glob("candidates-train-*")
    assert len(CandidateDataModule(cache, toy / "references.json", val=0).splits["train"][0].candidates) == 6

    jobs.clear()
    again = untrained(toy, selection=selection).fit(data, trainer, folder=tmp_path)
    assert again.fingerprint() == pipeline.fingerprint()
    assert jobs == []
    untrained(toy).fit(data, trainer | {"captioner": {"max_epochs": 1}}, folder=tmp_path)
    assert names(jobs) == ["ProposalCaptioner", "ESGNScorer", "CaptionSummarizer"]


def test_cross_fitting_describes_each_video_with_stages_that_never_saw_it(toy, tmp_path, jobs, monkeypatch):
    def confess(self, video, segments):
        saw = video.id in seen[self.hparams.dropout, float(self.network.out.weight.detach().sum())]
        return [Caption("seen" if saw else "new") for _ in segments]

    def result(self, folder, group, result=StageTraining.result):
        model = result(self, folder, group)
        if isinstance(model, ProposalCaptioner):
            seen[model.hparams.dropout, float(model.network.out.weight.detach().sum())] = {
                e.id for e in self.data.splits["train"]
            }
        return model

    seen = {}
    monkeypatch.setattr(StageTraining, "result", result)
    monkeypatch.setattr(ProposalCaptioner, "caption", confess)
    untrained(toy, proposer=WindowProposer(), visual_scorer=None).fit(
        world.data(toy), SHORT, folder=tmp_path, cross_fit=3
    )
    assert sorted(map(len, seen.values())) == [32, 32, 32, 48]
    assert len(learned_from := jobs[-1].data.splits["train"]) == 48
    assert {caption.text for example in learned_from for caption in example.candidates} == {"new"}


def test_the_baselines_are_settings(toy, tmp_path, jobs):
    data = world.data(toy)
    video = data.video(example := data.splits["test"][0])
    mart = ProposalCaptioner, "small", CAPTIONER | {"architecture": "mart", "segments": "predicted"}
    esgn = untrained(toy, captioner=mart, summarizer=None, event_sequence=True, selection=Selection(blocking="none"))
    esgn.fit(data, SHORT, folder=tmp_path, tune=False)
    sequence = esgn.visual_scorer.select(video, esgn.proposer.propose(video))
    assert [caption.span[:2] for caption in esgn(video).captions] == [segment[:2] for segment in sequence]

    nms = Pipeline(proposer=esgn.proposer, captioner=esgn.captioner, selection=Selection(2, "none"))
    assert {c.span[:2] for c in nms(video).captions} == {segment[:2] for segment in esgn.proposer.propose(video)[:2]}

    jobs.clear()
    told = Pipeline(proposer=TrueSegments.of(data), captioner=esgn.captioner, summarizer=LexRank())
    told.fit(data, SHORT, folder=tmp_path, keep=["captioner"]).save_pretrained(tmp_path / "told")
    assert [c.span for c in Pipeline.from_pretrained(tmp_path / "told")(video).candidates] == example.spans
    assert jobs == []


def test_a_describer_trains_too(toy, tmp_path):
    data = world.data(toy)
    pipeline = Pipeline(describer=CASES["third party"].module).fit(data, SHORT | {"max_epochs": 10}, folder=tmp_path)
    assert all(pipeline(data.video(e)).text == e.events[0].text for e in data.splits["test"])


def test_tuning_finds_the_weight_and_the_count():
    truth = {"a": ["red fox runs far. old owl sits still."], "b": ["big ship sails off. wet dog barks loud."]}
    scored = {
        video: [
            *(Caption(text, text_score=0.2, visual_score=1) for text in references[0].split(". ")),
            Caption("nothing of the kind", text_score=0.9, visual_score=0),
        ]
        for video, references in truth.items()
    }
    assert tune_selection({video: Ranked(captions) for video, captions in scored.items()}, truth, Selection()) == (
        1.0,
        Selection(2),
    )


def test_tuning_can_choose_more_sentences_than_the_references_have():
    truth = {"a": ["one two three four five six seven eight nine ten"], "b": ["x y"]}
    pieces = ["one two", "three four", "five six", "seven eight", "nine ten"]
    scored = {
        "a": Ranked([Caption(text, text_score=1) for text in pieces]),
        "b": Ranked([Caption("x y", text_score=1)]),
    }
    assert tune_selection(scored, truth, Selection())[1].max_sentences == 5


class Paraphrases:
    """Every stage of a pipeline in which only the embeddings show that the second caption repeats the first."""

    def propose(self, video):
        self.events = self.examples[video.id].events
        return [(0, 1), (1, 2), (2, 3)]

    def caption(self, video, segments):
        return [Caption(text) for text in (self.events[0].text, "Put otherwise.", self.events[1].text)]

    def score(self, captions):
        return [3, 2, 1]

    def embed(self, captions):
        return np.eye(2, dtype=np.float32)[[0, 0, 1]]


def test_tuning_selects_with_the_embeddings_that_inference_uses(toy, tmp_path):
    data, stage = world.data(toy), Paraphrases()
    stage.examples = {example.id: example for example in data.examples("val")}
    pipeline = Pipeline(proposer=stage, captioner=stage, summarizer=stage).fit(data, SHORT, folder=tmp_path)
    assert pipeline.selection.max_sentences == 2  # Without them it takes three to reach the second event.
    assert all(pipeline(data.video(example)).text == example.references[0] for example in data.examples("val"))


def test_a_moved_project_trains_and_describes_nothing_again(toy, tmp_path, jobs, monkeypatch):
    def fit(project):
        pipeline = untrained(toy, proposer=WindowProposer(), summarizer=None)
        return pipeline.fit(world.data(project), SHORT | {"limit_train_batches": 1}, folder=project / "run", tune=False)

    first = fit(shutil.copytree(toy, tmp_path / "first"))
    jobs.clear()
    monkeypatch.setenv("VIDPARA_CACHE", str(tmp_path / "empty"))
    monkeypatch.setattr(Pipeline, "candidates", lambda *_: pytest.fail("A video was described again."))
    again = fit(shutil.copytree(tmp_path / "first", tmp_path / "second", copy_function=shutil.copy))
    assert (jobs, again.fingerprint()) == ([], first.fingerprint())


def test_mistakes_come_before_any_training(toy, tmp_path, jobs):
    data = world.data(toy)
    untimed = data.with_splits(train=[example._replace(events=()) for example in data.splits["train"]])
    with pytest.raises(VidparaError, match="event times"):
        untrained(toy).fit(untimed, SHORT, folder=tmp_path)
    with pytest.raises(VidparaError, match="no option depth"):
        untrained(toy, summarizer=(CASES["summarizer"].module, "small", {"depth": 1})).fit(data, SHORT, folder=tmp_path)
    assert jobs == []


@pytest.mark.slow
@pytest.mark.parametrize("role", ["describer", "captioner"])
def test_a_vlm_trains_in_either_role_and_a_writer_trains_last_on_its_output(role, toy, tmp_path, jobs, monkeypatch):
    monkeypatch.setattr(FeatureExtractor, "__call__", lambda *_, **__: pytest.fail("Features were extracted."))
    case = vlm.VLMCase(model=str(vlm.folder(toy) / "smolvlm"), dropout=0.0, learning_rate=0.01)
    data = case.data(toy)
    stages = {role: (case.module, "small", case.settings)}
    stages |= {"proposer": EachSecond()} if role == "captioner" else {}
    writer = ParagraphWriter, "small", WRITER | {"model": seq2seq.t5(toy / "t5")}
    trainer = SHORT | {role: {"max_epochs": 20, "limit_val_batches": 0}}
    pipeline = Pipeline(**stages, writer=writer).fit(data, trainer, folder=tmp_path)
    assert names(jobs) == ["VLMParagraphCaptioner", "ParagraphWriter"]
    assert isinstance(pipeline.writer, ParagraphWriter)
    for example in (jobs[-1].data.splits[split][0] for split in ("train", "val")):
        video = pipeline.open(data.video(example))
        written = pipeline.describer.generate(video).captions if role == "describer" else pipeline.candidates(video)
        assert [caption.text for caption in example.candidates] == [caption.text for caption in written] != []


class EachSecond:
    needs_features = False

    def propose(self, video):
        return [(start, start + 1) for start in range(round(video.duration))]


def test_a_terminated_stage_is_not_marked_done(toy, tmp_path, monkeypatch):
    data, pipeline = world.data(toy), Pipeline(describer=FirstAction)
    with monkeypatch.context() as patch:
        patch.setattr(FirstAction, "on_validation_start", lambda _: signal.raise_signal(signal.SIGTERM))
        with pytest.raises(SystemExit) as stop:
            pipeline.fit(data, SHORT | {"max_epochs": 3}, folder=tmp_path)
    assert stop.value.code == 143
    assert not list(tmp_path.glob("*/done"))
    pipeline.fit(data, SHORT | {"max_epochs": 3}, folder=tmp_path)
    (checkpoint,) = tmp_path.glob("*/last.ckpt")
    assert torch.load(checkpoint, weights_only=True)["epoch"] == 2


def test_a_seed_or_a_callback_makes_another_run_and_a_progress_bar_does_not(toy, tmp_path, jobs):
    def fit(seed=None, **options):
        Pipeline(describer=FirstAction).fit(data, SHORT | options, folder=tmp_path, seed=seed)
        return len(jobs)

    data = world.data(toy)
    assert [fit(), fit(seed=0), fit(enable_progress_bar=True, log_every_n_steps=1)] == [1, 1, 1]
    assert [fit(seed=1), fit(callbacks=[EarlyStopping("val/cider")])] == [2, 3]


@pytest.mark.slow
def test_fit_pipeline_under_torchrun_with_two_seeds(toy, tmp_path):
    recipe = {
        "data": {"class_path": "vidpara.VideoTextDataModule", "init_args": world.data_arguments(toy)},
        "proposer": {"class_path": "vidpara.ProposalNet"},
        "captioner": {"class_path": "vidpara.ProposalCaptioner", "init_args": {"learning_rate": 0.01}},
        "visual_scorer": {"class_path": "vidpara.ESGNScorer"},
        "summarizer": {"class_path": "vidpara.CaptionSummarizer"},
        "trainer": SHORT | {"devices": 2},
        "output": str(tmp_path),
    }
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    command = "fit-pipeline", "--config", tmp_path / "recipe.yaml", *smaller(toy), "--seeds", 0, 1
    table = launch.torchrun("-m", "vidpara", *command).stdout
    assert table.count("Mean ± SD") == 1
    assert len(list(tmp_path.glob("seed-*/*/done"))) == 8

    data, pipelines = world.data(toy), [Pipeline.from_pretrained(tmp_path / f"seed-{n}/pipeline") for n in (0, 1)]
    assert pipelines[0].fingerprint() != pipelines[1].fingerprint()
    predictions = {example.id: pipelines[1](data.video(example)).text for example in data.splits["val"]}
    alone = evaluate(predictions, {e.id: e.references for e in data.splits["val"]}, metrics=["cider"])
    assert f"| 1 | {alone.scores['cider']:.2f} |" in " ".join(table.split())


def smaller(toy):
    stages = {"proposer": PROPOSER, "captioner": CAPTIONER, "visual_scorer": SCORER}
    stages["summarizer"] = SCORER | {"encoder": str(toy / "bert")}
    return [
        f"--{role}.init_args.{name}={value}" for role, settings in stages.items() for name, value in settings.items()
    ]


@pytest.mark.parametrize("name", [name for name in zoo.recipes() if "vpcsum" in name and "table" not in name])
def test_the_shipped_recipes_run(name, toy, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dataset = name.partition("/")[0]
    getattr(official, dataset)(tmp_path / "data" / dataset)
    short = [f"--{role}.trainer.max_epochs=1" for role in ("proposer", "captioner", "visual_scorer", "summarizer")]
    flags = (
        *short,
        *smaller(toy),
        "--captioner.init_args.min_count=1",
        "--data.num_workers=0",
        "--trainer.accelerator=cpu",
    )
    code, _, err = run("fit-pipeline", "--config", name, *flags)
    assert code == 0, err
    assert run("caption", toy / "features/test0.npy", "--model", f"runs/{name}/pipeline")[1].strip()


@pytest.mark.slow
def test_a_killed_two_process_command_resumes(toy, tmp_path):
    recipe = {
        "data": {"class_path": "vidpara.VideoTextDataModule", "init_args": world.data_arguments(toy)},
        "proposer": {"class_path": "vidpara.ProposalNet", "init_args": PROPOSER},
        "captioner": {"class_path": "vidpara.ProposalCaptioner", "init_args": CAPTIONER, "trainer": {"max_epochs": 4}},
        "summarizer": {"class_path": "vidpara.stages.LexRank"},
        "trainer": SHORT | {"devices": 2},
        "output": "run",
    }
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    command = "-m", "vidpara", "fit-pipeline", "--config", "recipe.yaml"
    with subprocess.Popen(
        [sys.executable, *command], cwd=tmp_path, env=launch.environment(), start_new_session=True
    ) as job:
        while job.poll() is None and not list(tmp_path.glob("run/captioner-*/last.ckpt")):
            time.sleep(0.01)
        os.killpg(job.pid, signal.SIGKILL)
    (finished,) = tmp_path.glob("run/*/done")
    stamp = finished.stat().st_mtime_ns

    assert "Restoring states" in launch.python(*command, cwd=tmp_path).stderr
    assert finished.stat().st_mtime_ns == stamp
    assert len(json.loads((tmp_path / "run/pipeline/config.json").read_text())["hyper_parameters"]["stages"]) == 3
