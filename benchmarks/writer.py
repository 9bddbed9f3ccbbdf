"""Train ParagraphWriter on YouCookII's speech transcripts or on ActivityNet's candidate captions, and score it.

A finished step is read from the output folder, so training and scoring can run on different machines.
"""

import json
import random
import time
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import lightning as L
import torch
from common import TRAINER, hardware, lead, parser, print_scores, print_table

from vidpara import CandidateDataModule, CaptionSummarizer
from vidpara.data import Example
from vidpara.metrics import evaluate
from vidpara.models import ParagraphWriter, RunFolder
from vidpara.runtime import Runtime
from vidpara.storage.atomic import write_json
from vidpara.text.content import bag_of_words, content_stems, stem
from vidpara.text.tokens import split_sentences

HELD_OUT = 0.05  # Of the training transcripts, for choosing how to decode.
SETTINGS: dict[str, dict[str, Any]] = {
    "youcook2": {
        "instruction": "Write the steps of this recipe:",
        "rank": 32,
        "max_input_tokens": 448,
        "dropout": False,
        "learning_rate": 1.5e-3,
        "beams": 1,
        "block_ngrams": 5,
        "copy_bonus": 1.0,
    },
    "activitynet": {"instruction": "Describe the video from these captions:", "rank": 8, "max_input_tokens": 320},
}
EPOCHS = {"youcook2": 2, "activitynet": 3}
# A model-written list of common one-word ingredients, made without looking at any output.
INGREDIENTS = """
    almond anchovy apple avocado bacon basil bean beef beer bread breadcrumb broccoli broth bun butter buttermilk
    cabbage caper cardamom carrot cashew cayenne celery cheddar cheese chicken chickpea chili chive chocolate cilantro
    cinnamon clam coconut coriander corn cornstarch crab cream crouton cucumber cumin curry dill dough duck egg eggplant
    fennel feta fish flour garlic ghee ginger ham honey ketchup kimchi lamb leek lemon lentil lettuce lime macaroni
    masala mayonnaise milk mint mirin miso mozzarella mushroom mussel mustard noodle nutmeg oil olive onion orange
    oregano oyster paneer paprika parmesan parsley pasta pea peanut pepper pepperoni pickle pineapple pork potato prawn
    radish rice rosemary saffron sage sake salmon salsa salt sauerkraut sausage scallion scallop seaweed sesame shallot
    shrimp soy spaghetti spinach squid steak stock sugar tahini thyme tofu tomato tortilla tuna turkey turmeric
    vanilla vinegar water wine worcestershire yeast yogurt zucchini
"""
Paragraphs = dict[str, list[str]]

warnings.filterwarnings("ignore", "An input is longer")


def load(name: str, folder: Path, output: Path) -> CandidateDataModule:
    """Read a data set. Its test split is YouCookII's validation videos, or ActivityNet's ae-test."""
    if name == "activitynet":
        files = [folder / f"activitynet/anet_entities_{split}_{n}.json" for split in ("val", "test") for n in (1, 2)]
        train, test = (folder / f"captions/candidates_{split}.json" for split in ("train", "test"))
        return CandidateDataModule(train, files, val=0.1, test=test, batch_size=32)
    transcripts = json.loads((folder / "youcook2/transcripts.json").read_text())
    files = [folder / f"youcook2/yc2_{split}_anet_format.json" for split in ("train", "val")]
    train, test = output / "transcripts_train.json", output / "transcripts_val.json"
    for file, target in zip(files, (train, test), strict=True):
        write_json(
            target, {video: transcripts[video] for video in json.loads(file.read_text()) if video in transcripts}
        )
    return CandidateDataModule(train, files, val=HELD_OUT, test=test, batch_size=4)


def trainer(epochs: int = 1, **options: Any) -> L.Trainer:
    precision: Any = "bf16-mixed" if Runtime.choose().dtype == torch.bfloat16 else "32-true"
    return L.Trainer(
        max_epochs=epochs,
        devices=1,
        precision=precision,
        **TRAINER | {"enable_checkpointing": "callbacks" in options} | options,
    )


def train_summarizer(data: CandidateDataModule, folder: Path) -> None:
    """Train the extractive summarizer that shortens long transcripts."""
    L.seed_everything(0, verbose=False)
    model = CaptionSummarizer.for_data(data, "small", time_dropout=1.0)
    trainer(3, limit_val_batches=0).fit(model, data)
    model.half().save_pretrained(folder)


def train_writer(name: str, data: CandidateDataModule, summarizer: str, folder: Path) -> None:
    L.seed_everything(0, verbose=False)
    model, began = ParagraphWriter.for_data(data, summarizer=summarizer, **SETTINGS[name]), time.perf_counter()
    run = RunFolder(folder.with_name("run"))
    run.fit(trainer(EPOCHS[name], limit_val_batches=0, callbacks=[run]), model, data)
    print(f"Trained in {time.perf_counter() - began:.0f} s on {hardware()}.", flush=True)
    model.half().save_pretrained(folder)


def predict(model: L.LightningModule, data: CandidateDataModule, split: str) -> Paragraphs:
    videos = data.with_splits(test=data.examples(split))
    videos.batch_size = 32
    batches: Any = L.Trainer(devices=1, **TRAINER).predict(model, videos)
    return {p.video_id: [caption.sentence for caption in p.captions] for batch in batches for p in batch}


def transcript(example: Example) -> str:
    return " ".join(caption.sentence for caption in example.candidates)


def retrieve(train: Sequence[Example], examples: Sequence[Example]) -> Paragraphs:
    """Copy the reference of the training video whose input is nearest by TF-IDF."""
    bags = bag_of_words([content_stems(transcript(example)) for example in (*train, *examples)], idf=True)
    nearest = (bags[len(train) :] @ bags[: len(train)].T).argmax(1)
    return {e.id: split_sentences(train[i].references[0]) for e, i in zip(examples, nearest, strict=True)}


def unmentioned(paragraphs: Mapping[str, Sequence[str]], examples: Sequence[Example]) -> list[str]:
    """Report the ingredients a paragraph, and the shares that its transcript, and its reference too, never mention."""
    ingredients, counts = set(map(stem, INGREDIENTS.split())), Counter[str]()
    for example in examples:
        written = ingredients.intersection(content_stems(" ".join(paragraphs[example.id])))
        unheard = written.difference(content_stems(transcript(example)))
        wrong = unheard.difference(content_stems(example.references[0]))
        counts.update(written=len(written), unheard=len(unheard), wrong=len(wrong))
    shares = [f"{counts[name] / max(counts['written'], 1):.1%}" for name in ("unheard", "wrong")]
    return [f"{counts['written'] / len(examples):.1f}", *shares]


def report(name: str, data: CandidateDataModule, split: str, systems: dict[str, Paragraphs]) -> None:
    examples = data.examples(split)
    ids = random.Random(0).sample([example.id for example in examples], len(examples))
    wrong = {video: systems["Writer"][other] for video, other in zip(ids, ids[1:] + ids[:1], strict=True)}
    systems |= {"Retrieval": retrieve(data.examples("train"), examples), "Writer, on the wrong videos": wrong}
    references = {example.id: example.references for example in examples}
    metrics = ["cider", "bleu4", "meteor", "rep4"]
    scores = {system: evaluate(found, references, metrics=metrics) for system, found in systems.items()}
    print_scores(scores)
    for baseline in ("Summarizer", "Retrieval"):
        print(f"CIDEr, writer less {baseline.lower()}: {lead(scores['Writer'], scores[baseline])}\n")
    if name == "youcook2":
        systems["References"] = {example.id: list(example.references) for example in examples}
        header = ["", "Ingredients a paragraph", "Not in the transcript", "Nor in the reference"]
        print_table(header, [[system, *unmentioned(found, examples)] for system, found in systems.items()])


def speed(examples: Sequence[Example]) -> None:
    """Time the shipped writer on whole transcripts, one at a time and as the command runs it."""
    writer, videos = ParagraphWriter.from_pretrained("writer-youcook2"), [list(e.candidates) for e in examples]
    writer.summarizer.summarize(videos)  # Neither way pays for the embeddings.
    began = time.process_time()
    for captions in videos:
        writer.write(captions)
    looped = time.process_time()
    writer.place(runtime := Runtime.choose("cpu"))
    writer.write(videos)
    loop, batch = (looped - began) / len(videos), (time.process_time() - looped) / len(videos)
    print(f"CPU seconds a transcript: {loop:.2f} in a loop, {batch:.2f} as a batch in {runtime.dtype}. {hardware()}.")


def main() -> None:
    flags = parser(__doc__, output=True)
    flags.add_argument("--dataset", default="youcook2", choices=list(SETTINGS))
    flags.add_argument("--split", default="test", choices=["val", "test"], help="val is held out of training, to tune")
    flags.add_argument("--summarizer", help="use this summarizer, rather than train one on the transcripts")
    flags.add_argument("--no-scores", action="store_true", help="stop once the predictions are written")
    flags.add_argument("--speed", action="store_true", help="only time the shipped writer")
    options = flags.parse_args()
    name, output, split = options.dataset, options.output, options.split
    data = load(name, options.data, output)
    if options.speed:
        speed(data.examples(split)[:12])
        return

    summarizer = options.summarizer or ("summarizer-activitynet" if name == "activitynet" else None)
    if summarizer is None and not Path(summarizer := str(output / "summarizer")).exists():
        train_summarizer(data, Path(summarizer))
    predictions = output / f"predictions_{split}.json"
    if not predictions.exists():
        if not (output / "writer").exists():
            train_writer(name, data, summarizer, output / "writer")
        writer = ParagraphWriter.from_pretrained(output / "writer")
        found = {"Writer": predict(writer, data, split), "Summarizer": predict(writer.summarizer, data, split)}
        write_json(predictions, found)
    if not options.no_scores:
        report(name, data, split, json.loads(predictions.read_text()))


if __name__ == "__main__":
    main()
