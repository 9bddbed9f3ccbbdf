"""What a release saved opens and resumes. Never rewrite a fixture: add a new folder."""

import json
import shutil
from collections import Counter
from pathlib import Path

import lightning as L
import numpy as np
import pytest
import torch

from tests.toys import release, release_videos
from vidpara import (
    CandidateDataModule,
    MemoryParagraphCaptioner,
    Pipeline,
    ProposalCaptioner,
    VideoTextDataModule,
    VLMParagraphCaptioner,
)
from vidpara.models import RunFolder
from vidpara.models.run_identity import Run, RunRecord
from vidpara.records import FeatureSpec
from vidpara.storage.atomic import write_json
from vidpara.storage.caching import cache_folder, digest
from vidpara.storage.features import read_features
from vidpara.storage.saved_format import FORMAT_VERSION

FIXTURES = Path(__file__).parent / "fixtures"
pytestmark = pytest.mark.filterwarnings("ignore:.*an earlier vidpara began this run")

RELEASE = FIXTURES / "release-0.1.0"
EXPECTED = json.loads((RELEASE / "expected.json").read_text())


@pytest.mark.parametrize("name", ["model", "pipeline"])
@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_saved_folder_opens_and_gives_the_same_captions(version, name):
    folder = FIXTURES / f"format-{version}"
    assert read_features(folder / "features.npz").spec == FeatureSpec(8, "toy", 1.0)
    captions = Pipeline.from_pretrained(folder / name, device="cpu")(folder / "features.npz").candidates
    for caption, (text, *numbers) in zip(
        captions, json.loads((folder / "expected.json").read_text())[name], strict=True
    ):
        assert caption.text == text
        assert [caption.start, caption.end, caption.score or 0] == pytest.approx(numbers, abs=1e-4)


@pytest.mark.parametrize("name", ["model", "pipeline"])
def test_a_saved_folder_can_be_saved_over(name, tmp_path):
    folder = shutil.copytree(FIXTURES / "format-1" / name, tmp_path / name)
    pipeline = Pipeline.from_pretrained(folder, device="cpu")
    (pipeline.describer or pipeline).save_pretrained(folder)
    assert Pipeline.from_pretrained(folder, device="cpu").fingerprint() == pipeline.fingerprint()


@pytest.fixture
def enter(tmp_path, monkeypatch):
    """Work in a copy of a release's files, as on another machine: with new paths, new dates and an empty cache."""

    def copy(name):
        monkeypatch.chdir(shutil.copytree(FIXTURES / name, tmp_path / "moved", copy_function=shutil.copy))
        return Path.cwd()

    monkeypatch.setenv("VIDPARA_CACHE", str(tmp_path / "cache"))
    return copy


@pytest.fixture
def released(enter):
    return enter(RELEASE.name)


@pytest.fixture(params=["videos-0.1.0", "videos-0.2.0"])
def from_videos(request, enter):
    return enter(request.param)


@pytest.fixture
def epochs_trained(monkeypatch):
    """Collect (class name, epoch) for each epoch that a run folder sees."""
    epochs = []

    def note(self, trainer, module, original=RunFolder.on_train_epoch_start):
        epochs.append((type(module).__name__, trainer.current_epoch))
        original(self, trainer, module)

    monkeypatch.setattr(RunFolder, "on_train_epoch_start", note)
    return epochs


def test_a_checkpoint_opens_and_resumes(released):
    for load in (ProposalCaptioner.load_from_checkpoint, ProposalCaptioner.from_pretrained):
        model = load("captioner.ckpt")
        assert [c.text for c in model.caption("data/features/val0.npy", [(0, 3), (3, 6)])] == EXPECTED["checkpoint"]
    trainer = L.Trainer(max_epochs=13, enable_checkpointing=False, **release.TRAINER)
    trainer.fit(model, VideoTextDataModule(**release.DATA), ckpt_path="captioner.ckpt", weights_only=True)
    assert {int(state["step"]) for state in trainer.optimizers[0].state.values()} == {13 * 2}


def test_an_interrupted_run_resumes_to_the_weights_that_it_would_have_reached(released, run, epochs_trained):
    halfway = torch.load("run/last.ckpt")["state_dict"]
    code, _, error = run(*release.FIT)
    assert code == 0, error
    assert epochs_trained == [("MemoryParagraphCaptioner", 2), ("MemoryParagraphCaptioner", 3)]
    final = np.load("final-weights.npz")

    def distance(weights):
        return np.linalg.norm(
            np.concatenate([(weights[name].double().numpy() - final[name].astype(float)).ravel() for name in final])
        )

    assert distance(torch.load("run/last.ckpt")["state_dict"]) < 0.02 * distance(halfway)
    assert "crème" in MemoryParagraphCaptioner.from_pretrained("run/model").vocabulary.words


def test_an_interrupted_pipeline_resumes_with_its_stages_and_candidates(released, epochs_trained):
    pipeline = release.fit_pipeline("pipeline-run")
    assert epochs_trained == [("ESGNScorer", 1)]
    assert len(list(released.glob("pipeline-run/candidates-*"))) == 2
    for caption, (text, *numbers) in zip(
        pipeline("data/features/val0.npy").candidates, EXPECTED["candidates"], strict=True
    ):
        assert caption.text == text
        assert [caption.start, caption.end, caption.visual_score] == pytest.approx(numbers, abs=1e-3)


def test_models_and_pipelines_from_videos_find_their_encoder_and_give_the_same_captions(from_videos):
    for name, expected in json.loads(Path("expected.json").read_text()).items():
        pipeline = Pipeline.from_pretrained(name, device="cpu", precision="float32")
        if name == "finished" and pipeline.describer.reranker.fitted:
            # The reranker drops its training texts, so it may choose another sample. This is 0.2.0's text without it.
            pipeline.describer = MemoryParagraphCaptioner.from_pretrained(name, rerank=0)
            expected = [["Boys" + " boys" * 12 + ".", 0, 6]]
        paragraph = pipeline(release_videos.VIDEOS[0])
        assert [caption.text for caption in paragraph.captions] == [text for text, *_ in expected], name
        times = [time for caption in paragraph.captions for time in (caption.start, caption.end)]
        assert times == pytest.approx([time for _, *span in expected for time in span], abs=1e-3), name


def test_every_other_part_of_what_was_saved_from_videos_opens(from_videos):
    assert {"proposer", "captioner"} <= Pipeline.from_pretrained("default-pipeline", device="cpu").stages.keys()
    model = MemoryParagraphCaptioner.from_pretrained("run/last.ckpt")
    assert read_features("features/val0.npz").spec == model.feature_spec
    assert "vidpara-release" not in model.feature_spec.extractor
    assert model.generate("features/val0.npz").text
    for source in [*from_videos.glob("pipeline-run/*/model"), *from_videos.glob("pipeline-run/*/last.ckpt")]:
        role = source.parent.name.partition("-")[0]
        pipeline = Pipeline.from_pretrained("pipeline", device="cpu", **{role: source})
        assert pipeline("features/val0.npz").candidates
    (candidates,) = from_videos.glob("pipeline-run/candidates-train-*")
    assert len(CandidateDataModule(candidates, "data/train.csv", val=0).examples("train")) == 6


def test_lightnings_loader_upgrades_a_checkpoint_too(from_videos):
    ours = MemoryParagraphCaptioner.from_pretrained("run/last.ckpt")
    assert MemoryParagraphCaptioner.load_from_checkpoint("run/last.ckpt").saved_hparams() == ours.saved_hparams()


def test_a_run_on_videos_resumes_and_can_then_be_extended(from_videos, run, epochs_trained):
    for flags in [[], ["--trainer.max_epochs=5", "--ckpt_path=run/last.ckpt"], ["--trainer.max_epochs=6"]]:
        code, _, error = run(*release_videos.FIT, *flags)
        assert code == 0, error
    assert [epoch for _, epoch in epochs_trained] == [2, 3, 4, 5]
    assert "vidpara-release" not in Path("run/run.json").read_text()


def test_a_pipeline_on_videos_resumes_with_its_stages_and_candidates(from_videos, epochs_trained):
    before = sorted(from_videos.glob("pipeline-run/*"))
    for _ in range(2):
        pipeline = release_videos.fit_pipeline("pipeline-run")
    assert epochs_trained == [("ESGNScorer", 1)]
    assert sorted(from_videos.glob("pipeline-run/*")) == before
    assert pipeline(release_videos.VIDEOS[0]).candidates


def test_no_file_that_a_run_on_videos_writes_holds_the_encoders_path(enter, run):
    project = enter("videos-0.2.0")
    encoder, new = str(project / "encoder"), project / "new"
    flags = [f"--data.extractor={encoder}", f"--data.cache={new}/cache", "--trainer.max_epochs=1"]
    for command in [
        [*release_videos.FIT[:-1], new / "run", *flags],
        [*release_videos.FIT, *flags[:1]],  # It began under the encoder's absolute path.
        ["extract", *release_videos.VIDEOS, "--extractor", encoder, "--output", new / "features"],
    ]:
        code, _, error = run(*command)
        assert code == 0, error
    # A recipe is the user's own command, as it was typed.
    files = [file for file in [*new.rglob("*"), *project.glob("run/*")] if file.is_file() and file.stem != "recipe"]
    assert {".ckpt", ".npz", ".json", ".safetensors"} <= {file.suffix for file in files}
    for path in (encoder, f"{release.ROOT}/encoder"):
        assert [file for file in files if path.encode() in file.read_bytes()] == []


def test_a_vlm_run_keeps_the_precision_that_was_the_default_when_it_began(enter, monkeypatch):
    enter("videos-0.2.0")
    monkeypatch.setattr("vidpara.models.vlm.module.default_precision", lambda *_: "bfloat16")  # As for a large model.
    saved = json.loads(Path("vlm/config.json").read_text())["hyper_parameters"]
    record = {"model": saved, "data": {}, "seed": {}, "trainer": {}}
    write_json("vlm-run/run.json", record)
    shutil.copytree("vlm", "vlm-run/model")

    def differences(**settings):
        data = VideoTextDataModule(**release_videos.DATA)
        model = VLMParagraphCaptioner.for_data(data, model="smolvlm", resolution=32, prompt="Say.", **settings)
        return RunRecord(Path("vlm-run")).differences(Run(model, None, L.Trainer(**release.TRAINER), "", 0))

    assert differences() == {}
    assert differences(base_precision="bfloat16") == {"model": "base_precision was float32 and is now bfloat16"}


def other_words():
    table = Path("data/train.csv")
    table.write_text(table.read_text(encoding="utf-8").replace("boys", "girls"), encoding="utf-8")


def other_videos():
    for number in range(3):
        shutil.copy("data/videos/train5.mp4", f"data/videos/train{number}.mp4")


@pytest.mark.parametrize(
    ("change", "flags", "cause"),
    [
        (other_words, [], "the text or features changed"),
        (other_videos, [], "the text or features changed"),
        (None, ["--data.batch_size=2"], "data differed"),
        (None, ["--model.init_args.width=16"], "width was 8 and is now 16"),
    ],
)
def test_an_earlier_run_is_not_taken_for_another(change, flags, cause, from_videos, run):
    record = Path("run/run.json").read_text()
    if change:
        change()
    code, _, error = run(*release_videos.FIT, *flags)
    assert (code, Path("run/run.json").read_text()) == (1, record)
    assert cause in error


def test_an_earlier_stage_is_not_taken_for_a_longer_one_and_its_candidates_go_with_it(released, epochs_trained):
    release.fit_pipeline("pipeline-run", captioner={"max_epochs": 3})
    assert Counter(name for name, _ in epochs_trained) == {"ProposalCaptioner": 3, "ESGNScorer": 2}


def test_with_its_cache_an_earlier_run_notices_any_change_of_the_text(released):
    def is_same(data):
        run = Run(MemoryParagraphCaptioner.for_data(data, **settings), data, L.Trainer(**release.TRAINER), "", 0)
        return "data" not in RunRecord(Path("run")).differences(run)

    data, settings = VideoTextDataModule(**release.DATA), release.RECIPE["model"]["init_args"]
    first, *others = data.examples("train")
    shifted = data.with_splits(train=[first._replace(events=first.events[:1]), *others])
    for stamp, stats in [("of-train", data.feature_stats._asdict()), ("of-val", {})]:
        write_json(cache_folder("surveys", f"{stamp}.json"), {name: stats.get(name) for name in ("rows", "mean")})
    write_json("run/run.json", {"model": "", "data": digest(*data.splits.values(), ["of-train", "of-val"], 3, 0)})
    assert (is_same(data), is_same(shifted)) == (True, False)
