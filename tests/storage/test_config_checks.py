import json
import shutil
from pathlib import Path

import pytest
import torch

from vidpara import MemoryParagraphCaptioner, Pipeline, VidparaError
from vidpara.models import VidparaModule
from vidpara.stages import WindowProposer

FIXTURES = Path(__file__).parents[1] / "fixtures/format-1"


def damaged(tmp_path, part, **changes):
    """Copy a saved folder, and change settings in one of its config files. Return the folder and that file."""
    top = part.partition("/")[0]
    shutil.copytree(FIXTURES / top, tmp_path / top)
    path = tmp_path / part / "config.json"
    config = json.loads(path.read_text())
    for name, value in changes.items():
        old = config["hyper_parameters"].get(name)
        config["hyper_parameters"][name] = old | value if isinstance(value, dict) else value
    path.write_text(json.dumps(config))
    return tmp_path / top, path


@pytest.mark.parametrize(
    ("part", "changes"),
    [
        ("model", {"heads": 0}),
        ("model", {"width": 10**9}),
        ("model", {"decoder_layers": 10**6}),
        ("model", {"beams": 10**6}),
        ("model", {"max_words": 2.5}),
        ("model", {"dropout": float("nan")}),
        ("model", {"width": "8"}),
        ("model", {"features": {"step": "x"}}),
        ("model", {"features": []}),
        ("pipeline", {"stages": ["proposer", "captioner"]}),
        ("pipeline", {"stages": {"proposer": 1}}),
        ("pipeline", {"selection": [1]}),
        ("pipeline", {"selection": {"coverage": "x"}}),
        ("pipeline/proposer", {"steps": 10**6}),
        ("pipeline/captioner", {"feedforward": 10**10}),
        ("pipeline/visual_scorer", {"heads": -1}),
        ("pipeline/summarizer", {"encoder_config": {"vocab_size": 10**10}}),
    ],
    ids=str,
)
def test_a_damaged_setting_is_refused_in_one_line_that_names_the_file(part, changes, tmp_path):
    folder, path = damaged(tmp_path, part, **changes)
    with pytest.raises(VidparaError) as refusal:
        Pipeline.from_pretrained(folder, device="cpu")
    assert str(refusal.value).startswith(f"{path}: ")
    assert "\n" not in str(refusal.value)
    assert "alloc" not in str(refusal.value)  # Refused before asking the system for the memory.


def test_a_keyword_replaces_a_damaged_setting(tmp_path):
    folder, _ = damaged(tmp_path, "model", beams=10**6)
    assert MemoryParagraphCaptioner.from_pretrained(folder, beams=2).settings.beams == 2


def test_numbers_of_another_type_still_load(tmp_path):
    folder, _ = damaged(tmp_path, "model", dropout=0, warmup_steps=12.5, unlikelihood=1)
    assert MemoryParagraphCaptioner.from_pretrained(folder).settings.warmup_steps == 12.5


def test_a_stage_with_no_weights_is_checked_too(tmp_path):
    WindowProposer().save_pretrained(tmp_path)
    (tmp_path / "config.json").write_text((tmp_path / "config.json").read_text().replace("48", "[]"))
    with pytest.raises(VidparaError, match=r"config.json: .*max_parts cannot be \[\]"):
        WindowProposer.from_pretrained(tmp_path)


class ManyUnsavedTensors(VidparaModule):
    def __init__(self):
        super().__init__()
        self.save_hyperparameters(logger=False)
        self.head, self.tables = torch.nn.Linear(1, 1), [torch.zeros(1) for _ in range(3000)]


def test_another_packages_module_may_build_what_it_does_not_save(tmp_path):
    (model := ManyUnsavedTensors()).save_pretrained(tmp_path)
    assert ManyUnsavedTensors.from_pretrained(tmp_path).head.weight == model.head.weight
