"""``vidpara evaluate``."""

import csv
import io
import json
import re
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vidpara.cli.flags import add_columns, add_encoding
from vidpara.errors import DataError, SettingError, first_few, warn
from vidpara.paths import PathLike, check_not_input
from vidpara.readers.captions import read_entries, read_references
from vidpara.readers.entries import VideoCaptions
from vidpara.records import Caption
from vidpara.storage.atomic import write_json, write_text
from vidpara.text.ids import match_ids

if TYPE_CHECKING:
    from vidpara.metrics import Evaluation

System = tuple[str, dict[str, VideoCaptions]]  # A file of predictions, and its entries.
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?"
_NOT_TEXT = re.compile(  # What a spreadsheet would take for a formula, a number, a date or a truth value.
    rf"[\s=+@'#-].*|(?=.*\d)([\d\s.,:/%$€£()-]|{_MONTH})+(e[+-]?\d+|[ap]m)?|true|false", re.IGNORECASE | re.DOTALL
)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("predictions", metavar="PREDICTIONS", help="JSON, a table, or a folder that caption wrote")
    parser.add_argument(
        "--references", nargs="+", action="extend", required=True, metavar="FILE", help="JSON or tables"
    )
    add_columns(parser)
    add_encoding(parser, "the references, and of predictions that are not JSON")
    parser.add_argument(
        "--dense",
        action="store_true",
        help="score timed sentences, not paragraphs: SODA_c, tIoU-matched METEOR and CIDEr, precision, recall and F1",
    )
    parser.add_argument("--only-predicted", action="store_true", help="leave out videos with no prediction")
    parser.add_argument("--sort-by-time", action="store_true", help="join predicted sentences in time order")
    parser.add_argument("--compare", metavar="OTHER", help="other predictions, to compare by a paired bootstrap")
    parser.add_argument("--seed", type=int, default=0, help="seeds the bootstrap (%(default)s)")
    parser.add_argument("--per-video", metavar="FILE", help="write each video's scores, as .json or .csv")
    parser.add_argument(
        "--protocol",
        choices=["letters", "tokens"],
        help="letters: a-z only, as Lei et al. (the default for English); tokens: any script, as Song et al.",
    )
    parser.add_argument("--format", choices=["text", "json"], default="text", help="of the scores (%(default)s)")


def run(options: Namespace) -> int:
    if options.dense and options.protocol:
        raise SettingError("--dense tokenises as the ActivityNet evaluator does. Omit --protocol.")
    if options.seed < 0:
        raise SettingError(f"--seed cannot be {options.seed}. Give a number that is not negative.")
    paths = [options.predictions, *filter(None, [options.compare])]
    check_not_input(options.per_video, [*paths, *options.references])
    systems = [(path, _read_predictions(path, options)) for path in paths]
    evaluation, *others = (_dense_scores if options.dense else _paragraph_scores)(systems, options)
    summary = evaluation.summary()
    if others:
        summary["comparison"] = evaluation.compare(others[0], seed=options.seed)
    if options.per_video:
        write_scores(options.per_video, evaluation.per_video())
    print(json.dumps(summary, indent=1) if options.format == "json" else _table(summary, options.dense))
    return 0


def _read_predictions(path: str, options: Namespace) -> dict[str, VideoCaptions]:
    """JSON and folders are what programs write, in UTF-8. Read in the references' encoding, they would be garbled."""
    from_a_program = Path(path).is_dir() or Path(path).suffix.lower() in (".json", ".jsonl")
    return read_entries(path, options.columns, strict=False, encoding=None if from_a_program else options.encoding)


def _paragraph_scores(systems: list[System], options: Namespace) -> list["Evaluation"]:
    from vidpara.metrics import evaluate

    references = read_references(options.references, options.columns, encoding=options.encoding)
    evaluations = []
    for path, entries in _paired(systems, list(references), options):
        if options.sort_by_time:
            entries = {video: entry.in_time_order() for video, entry in entries.items()}
        elif unsorted := [video for video, entry in entries.items() if entry.out_of_order]:
            warn(
                f"{path}: the sentences of {first_few(unsorted)} are out of time order, and are scored as listed. "
                "To sort them first, use --sort-by-time."
            )
        with _naming(path):
            predictions = {video: entry.prediction for video, entry in entries.items()}
            scored = evaluate(predictions, references, only_predicted=options.only_predicted, protocol=options.protocol)
        evaluations.append(scored)
    return evaluations


def _dense_scores(systems: list[System], options: Namespace) -> list["Evaluation"]:
    from vidpara.metrics.dense import TimedSentence, as_timed
    from vidpara.metrics.evaluation import evaluate_dense_systems

    def timed(path: str, videos: dict[str, list[Caption]]) -> dict[str, list[TimedSentence]]:
        with _naming(path):
            return {video: as_timed(captions, video) for video, captions in videos.items()}

    references = []
    for path in options.references:
        entries = read_entries(path, options.columns, strict=False, encoding=options.encoding)
        if blank := [video for video, entry in entries.items() if entry.captions and not entry.paragraphs]:
            raise DataError(
                f"{path}: the references have no text for {first_few(blank)}. Add some, or remove those ids."
            )
        # Each annotator of a video is a reference of their own, as each file is.
        annotators = {video: entry.references or [[]] for video, entry in entries.items()}
        for n in range(max(map(len, annotators.values()))):
            references.append(timed(path, {video: own[n] for video, own in annotators.items() if n < len(own)}))
    ids = list({video: None for file in references for video in file})
    predictions = [
        timed(path, {video: entry.captions for video, entry in entries.items()})
        for path, entries in _paired(systems, ids, options)
    ]
    with _naming(" or ".join(path for path, _ in systems)):
        return evaluate_dense_systems(predictions, references, options.only_predicted)


def _paired(systems: list[System], ids: list[str], options: Namespace) -> list[System]:
    """With ``--only-predicted``, a paired test needs the videos that both systems predicted."""
    if len(systems) == 1 or not options.only_predicted:
        return systems
    systems = [(path, match_ids(entries, ids)) for path, entries in systems]
    shared = [video for video in systems[0][1] if video in systems[1][1]]
    return [(path, {video: entries[video] for video in shared}) for path, entries in systems]


@contextmanager
def _naming(path: str) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise DataError(f"{path}: {error}") from None


def _table(summary: dict[str, Any], dense: bool) -> str:
    from vidpara.metrics.evaluation import DENSE_LABELS, LABELS

    labels, lines = DENSE_LABELS if dense else LABELS, []
    for name, label in labels.items():
        score = "n/a" if summary[name] is None else f"{summary[name]:.2f}"
        line = f"{label:{1 + max(map(len, labels.values()))}}{score:>7}"
        if test := summary.get("comparison", {}).get(name):
            line += "   difference {difference:+6.2f}, 95% interval {low:+.2f} to {high:+.2f}, p = {p:.3f}".format(
                **test
            )
        lines.append(line)
    return "\n".join([*lines, "{predicted:,} of {total:,} videos predicted; protocol: {protocol}".format(**summary)])


def write_scores(path: PathLike, scores: Mapping[str, Mapping[str, float]]) -> None:
    """Write ``{video: {metric: score}}`` to `path`: as a table if it ends in ``.csv``, and otherwise as JSON.

    In a table, an id that a spreadsheet would not keep as text gets a leading apostrophe.
    """
    if not str(path).lower().endswith(".csv"):
        write_json(path, scores)
        return
    writer = csv.writer(table := io.StringIO())
    writer.writerow(["video", *next(iter(scores.values()))])
    writer.writerows(
        [f"'{video}" if _NOT_TEXT.fullmatch(video) else video, *row.values()] for video, row in scores.items()
    )
    text = table.getvalue()
    write_text(path, text if text.isascii() else f"\ufeff{text}")  # Excel reads UTF-8 only after a byte-order mark.
