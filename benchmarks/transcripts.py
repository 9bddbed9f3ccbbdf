"""Train summarizer-transcripts, and score it on six domains, each with a model that never trained on it."""

import json
import random
import statistics
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import lightning as L
import numpy as np
import snowballstemmer
from common import TRAINER, hardware, parser, print_table

from vidpara import CandidateDataModule, Caption, CaptionSummarizer, Selection
from vidpara.stages import LexRank
from vidpara.text.tokens import ngrams, words

SPOKEN = ["clinic", "cooking", "dialogues", "football", "meetings"]
DOMAINS = [*SPOKEN, "news"]
# The domains whose terms allow shipping a model. Each slice has about as many sentences as the others.
TRAINING = {"clinic": slice(None), "cooking": slice(200), "meetings": slice(0, None, 6)}
HPARAMS = {"embeddings": False, "sentences": 5}
LEAD_BIAS = 4.0  # It is set after training, since no training domain is prose.
EPOCHS, BATCH_SIZE = 4, 8
OWN_EXAMPLES, QUERY_SENTENCES = 200, 5
OURS = "`summarizer-transcripts`, left out"

Documents = dict[str, dict[str, Any]]
System = Callable[[list[str], int], list[str]]  # From sentences and a number of words, to that many words.
porter = cache(snowballstemmer.stemmer("porter").stemWord)


def read(data: Path, domain: str, split: str) -> Documents:
    return json.loads((data / "summaries" / domain / f"{split}.json").read_text())


def train(documents: Documents, **hparams: Any) -> CaptionSummarizer:
    L.seed_everything(0, verbose=False)
    sentences, references = ({name: d[key] for name, d in documents.items()} for key in ("sentences", "references"))
    data = CandidateDataModule(sentences, references, val=0, batch_size=BATCH_SIZE)
    model = CaptionSummarizer.for_data(data, "transcripts", **hparams)
    L.Trainer(max_epochs=EPOCHS, devices=1, limit_val_batches=0, enable_checkpointing=False, **TRAINER).fit(model, data)
    return model


def trained_without(domain: str | None, data: Path, output: Path) -> CaptionSummarizer:
    """Return the model of all the training domains but `domain`, which is trained on first use."""
    folder = output / (f"without-{domain}" if domain in TRAINING else "summarizer-transcripts")
    if not folder.exists():
        parts = [list(read(data, name, "train").items())[some] for name, some in TRAINING.items() if name != domain]
        model = train({name: document for part in parts for name, document in part}, **HPARAMS)
        model.hparams["lead_bias"] = LEAD_BIAS
        model.save_pretrained(folder)
    return CaptionSummarizer.from_pretrained(folder)


def rouge(summary: Sequence[str], references: Sequence[str]) -> float:
    """Return the mean of ROUGE-1 and ROUGE-2 F1 on Porter stems, averaged over the references."""
    ours, *theirs = ([porter(word) for word in text] for text in (summary, *map(words, references)))
    pairs = [(Counter(ngrams(ours, n)), Counter(ngrams(reference, n))) for reference in theirs for n in (1, 2)]
    return 100 * statistics.fmean(2 * (a & b).total() / max(a.total() + b.total(), 1) for a, b in pairs)


def cut(select: Selection, captions: list[Caption], embeddings: Any, budget: int) -> list[str]:
    """Select the fewest sentences that come to `budget` words, and cut the surplus from the lowest-scored."""

    @cache
    def chosen(count: int) -> list[str]:
        picks = replace(select, max_sentences=count, small_talk=None)(captions, embeddings)
        return [word for pick in sorted(picks, key=lambda pick: -(pick.score or 0)) for word in words(pick.text)]

    most = 1
    while most < len(captions) and len(chosen(most)) < budget:
        most *= 2
    return chosen(bisect_left(range(most), budget, lo=most // 2 + 1, key=lambda count: len(chosen(count))))[:budget]


def summarizing(model: CaptionSummarizer) -> System:
    def system(sentences: list[str], budget: int) -> list[str]:
        captions = [Caption(text, score=score) for text, score in zip(sentences, model.score(sentences), strict=True)]
        return cut(model.selection, captions, model.embed(captions), budget)

    return system


def baselines() -> dict[str, System]:
    captioner, draws = CaptionSummarizer.from_pretrained("summarizer-activitynet"), random.Random(0)

    def ranked(scores: Callable[[list[str]], Sequence[float]]) -> System:
        def system(sentences: list[str], budget: int) -> list[str]:
            order = np.argsort(np.negative(scores(sentences)), kind="stable")
            return [word for position in order for word in words(sentences[position])][:budget]

        return system

    def centroid(sentences: list[str]) -> list[float]:
        """Rank by maximal marginal relevance (λ = 0.7) to the mean of the embeddings."""
        vectors: Any = captioner.embed(sentences)
        relevance = vectors @ vectors.mean(0) / np.linalg.norm(vectors.mean(0))
        likeness, scores = np.zeros(len(vectors)), np.zeros(len(vectors))
        for score in range(len(vectors), 0, -1):
            best = np.where(scores > 0, -np.inf, 0.7 * relevance - 0.3 * likeness).argmax()
            scores[best], likeness = score, np.maximum(likeness, vectors @ vectors[best])
        return scores.tolist()

    return {
        "Random": ranked(lambda sentences: [draws.random() for _ in sentences]),
        "Lead": ranked(lambda sentences: range(len(sentences), 0, -1)),
        "LexRank": ranked(lambda sentences: LexRank().score(list(map(Caption, sentences)))),
        "Embedding centroid with MMR": ranked(centroid),
        "`summarizer-activitynet`": summarizing(captioner),
    }


def score(systems: Mapping[str, System], data: Path, domain: str, documents: Documents) -> dict[str, list[float]]:
    """Score each system on each document, at the median length of the domain's training references."""
    references = [text for document in read(data, domain, "train").values() for text in document["references"]]
    budget = statistics.median_low(len(words(text)) for text in references)
    return {
        name: [rouge(system(document["sentences"], budget), document["references"]) for document in documents.values()]
        for name, system in systems.items()
    }


def difference(scores: Sequence[Mapping[str, list[float]]], ours: str, theirs: str) -> str:
    """Give the mean lead over some domains, with its 95% interval from a paired bootstrap of each one's documents."""
    draws, leads = np.random.default_rng(0), [np.subtract(domain[ours], domain[theirs]) for domain in scores]
    means = np.mean([draws.choice(lead, (2000, len(lead))).mean(1) for lead in leads], 0)
    low, high = np.percentile(means, [2.5, 97.5])
    return f"{np.mean([lead.mean() for lead in leads]):+.1f} ({low:+.1f} to {high:+.1f})"


def domains(data: Path, output: Path, split: str) -> None:
    scores = {}
    for domain in DOMAINS:
        if not (file := output / f"scores-{domain}-{split}.json").exists():
            systems = baselines() | {OURS: summarizing(trained_without(domain, data, output))}
            file.write_text(json.dumps(score(systems, data, domain, read(data, domain, split))))
        scores[domain] = json.loads(file.read_text())
    groups = {"Spoken": SPOKEN, "All": DOMAINS}
    columns = {domain.title(): [domain] for domain in DOMAINS} | groups
    names = list(scores["news"])
    means = [[np.mean([np.mean(scores[d][name]) for d in some]) for some in columns.values()] for name in names]
    print_table(["", *columns], [[name, *(f"{m:.1f}" for m in row)] for name, row in zip(names, means, strict=True)])
    rivals = ["Random", "Lead", "`summarizer-activitynet`"]
    leads = [[c, *(difference([scores[d] for d in some], OURS, r) for r in rivals)] for c, some in columns.items()]
    print_table(["Lead over", *rivals], leads)


def queries(data: Path, output: Path) -> None:
    """Count the picks from whole meetings that lie in the span that answers a query."""
    model, hits = trained_without("meetings", data, output), {"No query": [], "Its query": [], "Another query": []}
    for meeting in read(data, "meetings", "test_whole").values():
        asked = meeting["queries"]
        picks = [model.summarize(meeting["sentences"], QUERY_SENTENCES, query=q["query"]).captions for q in asked]
        plain = model.summarize(meeting["sentences"], QUERY_SENTENCES).captions
        for number, query in enumerate(asked):
            for name, some in zip(hits, (plain, picks[number], picks[number - 1]), strict=True):
                hits[name] += [any(start <= pick.index < end for start, end in query["spans"]) for pick in some]
    print_table(["", "Picks in the span"], [[name, f"{np.mean(found):.1%}"] for name, found in hits.items()])


def own_text(data: Path, output: Path) -> None:
    """Train on a few documents of one domain, as the manual does, and compare with a model that never saw it."""
    rows = []
    for domain in ("clinic", "cooking"):
        documents = list(read(data, domain, "train").items())
        models = {"general": trained_without(domain, data, output), "own": train(dict(documents[:OWN_EXAMPLES]))}
        scores = score(
            {name: summarizing(model) for name, model in models.items()}, data, domain, read(data, domain, "test")
        )
        means = [f"{np.mean(found):.1f}" for found in scores.values()]
        rows.append([domain.title(), *means, difference([scores], "own", "general")])
    print_table(["", "Left out", f"Trained on {OWN_EXAMPLES} of its own", "Gain"], rows)


def main() -> None:
    flags = parser(__doc__, output=True)
    flags.add_argument("--part", default="domains", choices=["domains", "queries", "own-text"])
    flags.add_argument("--split", default="test", choices=["train", "test"], help="for the domains; tune on train")
    options = flags.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)
    print(f"{hardware()}.\n")
    match options.part:
        case "domains":
            domains(options.data, options.output, options.split)
        case "queries":
            queries(options.data, options.output)
        case "own-text":
            own_text(options.data, options.output)


if __name__ == "__main__":
    main()
