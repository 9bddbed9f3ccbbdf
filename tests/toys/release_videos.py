"""What a release saves when it works on video files: runs, output folders, features, models and pipelines.

Run this file with a release's own code. It uses only the public API of 0.1.0, and of 0.2.0 for the fine-tuned VLM:

    cd CHECKOUT_OF_A_RELEASE && PYTHONPATH=. python PATH/TO/release_videos.py PATH/TO/fixtures/videos-VERSION

Never rewrite a fixture: add a folder for a new release.
"""

import json
import os
import shutil
import sys
from pathlib import Path

import lightning as L
import torch

import vidpara
from vidpara import ESGNScorer, Pipeline, ProposalCaptioner, ProposalNet, VideoTextDataModule
from vidpara.cli import main

if __package__:
    from tests.toys import backbones, films, release
else:
    import backbones
    import films
    import release

SENTENCES = dict(zip(films.COLOURS, release.SENTENCES, strict=True))
DATA = {"train": "data/train.csv", "val": "data/val.csv", "videos": "data/videos", "extractor": "encoder"}
DATA |= {"step": 1.0, "batch_size": 3}
RECIPE = release.RECIPE | {"data": {"class_path": "vidpara.VideoTextDataModule", "init_args": DATA}}
VIDEOS = ["data/videos/val0.mp4", "data/videos/val1.mp4"]
FIT = release.FIT
CAPTION = ["caption", *VIDEOS, "--model", "finished", "--output", "captions/", "--format", "json", "--device", "cpu"]
CAPTION_BY_PIPELINE = ["caption", *VIDEOS, "--model", "pipeline", "--output", "pipeline-captions/", "--device", "cpu"]
EXTRACT = ["extract", *VIDEOS, "--extractor", "encoder", "--output", "features", "--device", "cpu"]


def fit_pipeline(folder):
    pipeline = Pipeline(
        proposer=(ProposalNet, "small", {"steps": 6, "width": 4, "samples": 2, "proposals": 3}),
        captioner=(ProposalCaptioner, "small", release.CAPTIONER),
        visual_scorer=(ESGNScorer, "small", release.TINY | {"layers": 1, "feature_dropout": 0.0}),
        device="cpu",
    )
    return pipeline.fit(VideoTextDataModule(**DATA), release.TRAINER | {"max_epochs": 2}, folder=folder)


def _write_data(folder):
    colours = list(SENTENCES)
    pairs = [(first, second) for first in colours for second in colours if first != second]
    for split, shown, seconds in [("train", pairs, 2), ("val", pairs[:2], 3)]:
        rows = ["video,sentence,start,end"]
        for number, pair in enumerate(shown):
            films.write(folder / f"videos/{split}{number}.mp4", pair, seconds)
            rows += [f"{split}{number},{SENTENCES[c]},{seconds * i},{seconds * (i + 1)}" for i, c in enumerate(pair)]
        (folder / f"{split}.csv").write_text("\n".join(rows) + "\n", encoding="utf-8")


def _fine_tune_a_vlm():
    L.seed_everything(0)
    data = VideoTextDataModule(**DATA)
    model = vidpara.VLMParagraphCaptioner.for_data(data, model="smolvlm", resolution=32, prompt="Say.")
    L.Trainer(max_epochs=1, enable_checkpointing=False, **release.TRAINER).fit(model, data)
    model.save_pretrained("vlm")


def record(destination):
    release.ROOT.mkdir()
    os.chdir(release.ROOT)
    os.environ["VIDPARA_CACHE"] = "unused/cache"
    _write_data(Path("data"))
    backbones.image_encoder("encoder")
    if has_vlm := hasattr(vidpara, "VLMParagraphCaptioner"):
        backbones.smolvlm("smolvlm", SENTENCES.values())
    release.fix_modification_times(release.ROOT)
    Path("recipe.yaml").write_text(json.dumps(RECIPE, indent=1) + "\n")

    with release._interrupted("MemoryParagraphCaptioner", 2):
        main(FIT)
    main([*FIT[:-1], "unused/run"])
    shutil.copytree("unused/run/model", "finished")
    with release._interrupted("ESGNScorer", 1):
        fit_pipeline("pipeline-run")
    fit_pipeline("unused/pipeline-run").save_pretrained("pipeline")
    for command in (CAPTION, CAPTION_BY_PIPELINE, EXTRACT):
        assert main(command) == 0
    Pipeline.from_pretrained("vpcsum-zeroshot").save_pretrained("default-pipeline")
    if has_vlm:
        _fine_tune_a_vlm()

    expected = {}
    for name in ["finished", "pipeline", *["vlm"] * has_vlm]:
        paragraph = Pipeline.from_pretrained(name, device="cpu", precision="float32")(VIDEOS[0])
        expected[name] = [[caption.text, caption.start, caption.end] for caption in paragraph.captions]
    Path("expected.json").write_text(json.dumps(expected, indent=1) + "\n")
    shutil.copytree(release.ROOT, destination, ignore=shutil.ignore_patterns("unused"), dirs_exist_ok=True)
    shutil.rmtree(release.ROOT)


if __name__ == "__main__":
    torch.cpu.get_capabilities = dict  # As on a CPU with no bfloat16, so that the features are float32.
    record(Path(sys.argv[1]).resolve())
