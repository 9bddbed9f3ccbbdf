"""What a release saved opens and resumes. Never rewrite a fixture: add a new folder."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import lightning as L
import numpy as np
import pytest
import torch

from tests.toys import release
from vidpara import MemoryParagraphCaptioner, Pipeline, ProposalCaptioner, VideoTextDataModule
from vidpara.models import RunFolder
from vidpara.records import FeatureSpec
from vidpara.storage import caching
from vidpara.storage.features import read_features
from vidpara.storage.saved_format import FORMAT_VERSION

FIXTURES = Path(__file__).parent / "fixtures"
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
def released(tmp_path, monkeypatch):
    """Work in a copy of the release's files, whose paths hash as they did in the folder where they were written."""
    folder = shutil.copytree(RELEASE, tmp_path / "release").resolve()
    release.fix_modification_times(folder)
    monkeypatch.chdir(folder)
    monkeypatch.setenv("VIDPARA_CACHE", str(tmp_path / "cache"))

    def dumps(*arguments, **options):
        return json.dumps(*arguments, **options).replace(str(folder), str(release.ROOT))

    monkeypatch.setattr(caching, "json", SimpleNamespace(dumps=dumps))
    return folder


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


def results(folder):
    return {path.name: path.read_text() for path in folder.iterdir() if path.is_file()}


def test_an_output_folder_resumes_under_the_same_names(released, run):
    before = results(released / "captions")
    np.save("data/wide.npy", np.ones((3, 4), np.float32))  # The input that failed.
    for row in (released / "captions/.vidpara").iterdir():
        row.write_text(row.read_text().replace(str(release.ROOT), str(released)))
    release.fix_modification_times(released / "captions")
    assert run(*release.CAPTION)[0] == 0
    after = results(released / "captions")
    assert after.pop("wide.txt")
    assert after == {name: text for name, text in before.items() if name != "failures.log"}
    assert "0 written, 3 already done" in run(*release.CAPTION)[2]


def test_new_settings_replace_an_output_folders_results_unless_they_were_edited(released, run):
    (released / "captions/val0.txt").write_text("Corrected by hand.\n")
    code, _, error = run(*release.CAPTION, "--max-sentences", 1)
    assert (code, (released / "captions/val0.txt").read_text()) == (1, "Corrected by hand.\n")
    assert "val0.txt: it was edited" in error
    assert "1 written" in error
