from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import pytest

from tests.toys import films, world
from tests.toys.modules import CASES
from vidpara import CaptionSummarizer, MemoryParagraphCaptioner, Paragraph, Pipeline, list_pretrained, zoo
from vidpara.pipeline import saving
from vidpara.pipeline.saving import as_stage

LARGE_BACKBONE = {"summarizer-multilingual"}  # These are loaded and saved, but not run.
SETTINGS_FOR_A_GPU = {"vlm-describer"}  # Its own tests run it with a mock server and a tiny model.


@pytest.mark.slow
@pytest.mark.hub
@pytest.mark.parametrize("name", [name for name in list_pretrained() if name not in SETTINGS_FOR_A_GPU])
def test_every_entry_runs_saves_and_reloads(name, tmp_path):
    def output(model):
        if isinstance(model, CaptionSummarizer):
            return model.summarize(["A man walks in.", "A man is walking in.", "He sits down."])
        if hasattr(model, "write"):
            return Paragraph(model.write(["so now i am going to chop up an onion.", "then we fry it in some butter."]))
        return (model if isinstance(model, Pipeline) else model.generate)(tmp_path / "a.mp4")

    def fingerprint(model):
        return model.fingerprint() if isinstance(model, Pipeline) else saving.fingerprint(model)

    films.write(tmp_path / "a.mp4", ["red"], seconds=1)
    model = as_stage(name)
    model.save_pretrained(tmp_path / "saved")
    reloaded = type(model).from_pretrained(tmp_path / "saved")
    assert fingerprint(reloaded) == fingerprint(model)
    if name not in LARGE_BACKBONE:
        assert output(reloaded).text


@pytest.mark.parametrize("name", list_pretrained())
def test_every_entry_has_a_full_card(name, run):
    assert name in run("models")[1]
    card = run("models", name)[1]
    assert all(f"| {row} |" in card for row in ["Training data", "Terms", "Input", "Scores", "Limits", "Rebuild"])


@pytest.mark.parametrize("name", ["memory-activitynet-text", "memory-msrvtt"])
def test_a_memory_captioner_reranks_once_it_is_adapted(name, toy):
    model = MemoryParagraphCaptioner.from_pretrained(name)
    assert (model.search().beams, model.search().rerank) == (4, 0)
    with pytest.warns(UserWarning, match="input layer starts afresh"):
        model.adapt(world.data(toy))
    assert model.reranker.fitted
    assert (model.search().beams, model.search().rerank) == (1, 64)


def test_the_zoo_stays_small_and_has_its_defaults():
    sizes = {name: sum(file.stat().st_size for file in zoo.folder(name).rglob("*.*")) for name in list_pretrained()}
    assert sum(sizes.values()) < 35e6
    assert sizes["summarizer-activitynet"] < 8e6
    assert set(zoo.DEFAULTS.values()) <= set(sizes)


def test_the_folder_that_push_to_hub_sends_loads(toy, monkeypatch):
    class Hub:
        def __init__(self, token):
            pass

        def create_repo(self, repo_id, private, exist_ok):
            return SimpleNamespace(repo_id=f"me/{repo_id}")

        def upload_folder(self, repo_id, folder_path):
            card = huggingface_hub.ModelCard.load(Path(folder_path, "README.md"))
            assert card.data.library_name == "vidpara"
            assert "Learned from toys." in card.text
            assert Pipeline.from_pretrained(folder_path).fingerprint() == pipeline.fingerprint()
            return repo_id

    monkeypatch.setattr(huggingface_hub, "HfApi", Hub)
    pipeline = Pipeline(describer=CASES["memory"].build(toy, world.data(toy)))
    assert pipeline.push_to_hub("toy", "Learned from toys.") == "me/toy"
