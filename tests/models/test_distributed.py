import json

import pytest

from tests.models.two_processes import SETTINGS, train_on_whole_batches
from tests.toys import launch, seq2seq, vlm, world


@pytest.mark.slow
def test_two_processes_train_every_setting_and_score_as_one(toy, tmp_path):
    vlm.folder(toy), seq2seq.t5(toy / "t5")  # Write these now, or the two ranks would race to.
    launch.torchrun("-m", "tests.models.two_processes", toy, tmp_path)
    first, second = (json.loads((tmp_path / f"rank{rank}.json").read_text()) for rank in (0, 1))
    assert first == second
    assert first["whole batches"] == pytest.approx(train_on_whole_batches(toy), abs=1e-5)
    for name, case in SETTINGS.items():
        model, data = case.module.from_pretrained(tmp_path / name), case.data(toy, batch_size=1)
        (alone,) = world.trainer().validate(model, data, verbose=False)
        assert first[name]["videos"] == sorted(example.id for example in data.splits["val"])
        assert first[name]["scores"] == pytest.approx(alone, rel=1e-5), name
