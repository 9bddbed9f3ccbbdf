import pytest

from vidpara import MemoryParagraphCaptioner, VideoTextDataModule
from vidpara.metrics import evaluate


@pytest.mark.slow
def test_the_default_model_describes_clips_that_it_has_not_seen(real_data):
    model, folder = MemoryParagraphCaptioner.from_pretrained(), real_data / "msrvtt"
    options = {"untimed_rows": "references", "step": 1.0, "extractor": model.feature_spec.extractor}
    data = VideoTextDataModule(test=folder / "test.json", features=folder / "siglip.h5", **options)
    examples = data.examples("test")
    texts = {paragraph.video_id: paragraph.text for paragraph in model.generate(list(map(data.video, examples)))}
    assert evaluate(texts, {e.id: e.references for e in examples}, metrics=["cider"]).scores["cider"] > 45
