"""ActivityNet Captions, YouCookII and Charades, from their annotation files as downloaded."""

from abc import abstractmethod
from collections import defaultdict
from functools import cached_property
from pathlib import Path
from typing import Literal, Unpack

from vidpara.data.examples import Event, Example, Splits, examples_of, has_words, hold_out
from vidpara.data.module import DataOptions, ParagraphDataModule
from vidpara.data.stores import FeatureSource, FeatureStore
from vidpara.errors import DataError, first_few, require_choice, warn
from vidpara.paths import PathLike
from vidpara.readers.captions import read_entries
from vidpara.readers.entries import VideoCaptions
from vidpara.readers.tables import read_csv
from vidpara.readers.times import seconds
from vidpara.records import Caption
from vidpara.storage.features import read_arrays
from vidpara.storage.text_files import parse_json, read_json, read_lines, read_text
from vidpara.text.ids import IdIndex

_WHERE_TO_GET_IT = "vidpara's docs/datasets.md says where to download it and how to arrange the folders."


class _OfficialDataModule(ParagraphDataModule):
    """A published data set. Its subclasses document the arguments."""

    annotations: Path

    def __init__(
        self,
        annotations: PathLike,
        features: FeatureSource | None = None,
        *,
        split_lists: dict[str, PathLike] | None = None,
        val: float = 0.1,
        **options: Unpack[DataOptions],
    ) -> None:
        super().__init__(features, **options)
        self.annotations, self.split_lists, self.val = Path(annotations).expanduser(), split_lists or {}, val
        for name in self.split_lists:
            require_choice("A key of split_lists", name, ["train", "val", "test"])

    @abstractmethod
    def read_official(self) -> Splits:
        """Read the standard splits. Videos that belong to none may be returned under any other split name."""

    def read_splits(self) -> Splits:
        """Return the standard splits, as changed by `split_lists` and `val`."""
        splits = self.read_official()
        everything = {example.id: example for examples in splits.values() for example in examples}
        own = {name: _listed(path, everything) for name, path in self.split_lists.items()}
        taken = {example.id for examples in own.values() for example in examples}
        splits = {name: [e for e in examples if e.id not in taken] for name, examples in splits.items()} | own
        if not splits.get("val"):
            splits["train"], splits["val"] = hold_out(splits["train"], self.val, self.seed)
        return splits

    def open_features(self, splits: Splits) -> FeatureStore | None:
        """Return the store that holds the features of the videos in `splits`, or None for text alone."""
        if isinstance(self.features, str | Path) and not Path(self.features).expanduser().exists():
            raise DataError(f"{self.features}: no such folder of features. {_WHERE_TO_GET_IT}")
        return super().open_features(splits)

    def _present(self, *names: str) -> list[Path]:
        return [path for name in names if (path := self.annotations / name).is_file()]

    def _required(self, *names: str) -> Path:
        """Return the first of these alternative file names that is present."""
        if found := self._present(*names):
            return found[0]
        if nested := [path.parent for name in names for path in sorted(self.annotations.glob(f"*/{name}"))]:
            raise DataError(f"{self.annotations}: there is no {names[0]} in it. Give its subfolder {nested[0]}.")
        cause = f"there is no {names[0]} in it" if self.annotations.is_dir() else "no such folder of annotations"
        raise DataError(f"{self.annotations}: {cause}. {_WHERE_TO_GET_IT}")


class ActivityNetDataModule(_OfficialDataModule):
    """ActivityNet Captions (Krishna et al. 2017). Validation is ae-val and test is ae-test, with two references each.

    Args:
        annotations: A folder with ``train.json`` (or PDVC's ``train_modified.json``) and
            ``anet_entities_{val,test}_{1,2}.json``. If it has only the original ``val_1.json`` and ``val_2.json``,
            those are the test split, and validation videos are held out of training.
        features: A feature folder in any known layout, an HDF5 file, ``{id: (rows, width) array}``, or a list of
            these, which are joined. None for text alone.
        split_lists: Files of video ids (lines, JSON or ``.npy``) that replace the standard splits, such as
            ``{"val": "ids.txt"}``.
        val: The fraction of the training videos to hold out if there is no validation split.
        step: Seconds between feature rows, for files that do not record it. By default rows divide each video evenly.
        extractor: The name of the encoder behind the features, for files that do not record it.
        skip_missing: Leave out, with a warning, videos whose features are missing or unreadable.
        batch_size: The number of videos in a batch, over all processes together (16).
        num_workers: The number of worker processes of each data loader (0).
        seed: Seeds the validation split and the shuffling (0).
    """

    def read_official(self) -> Splits:
        """Return the examples of ``train``, ``val`` and ``test``."""
        splits = {"train": _read_annotations([self._required("train.json", "train_modified.json")])}
        for name in ("val", "test"):
            splits[name] = _read_annotations(self._present(*(f"anet_entities_{name}_{n}.json" for n in (1, 2))))
        if not splits["val"] and not splits["test"]:
            splits["test"] = _read_annotations([self._required("val_1.json"), *self._present("val_2.json")])
            warn(f"{self.annotations}: no anet_entities files, so the test split is all of val_1, not ae-test.")
        return splits


class YouCookIIDataModule(_OfficialDataModule):
    """YouCookII (Zhou et al. 2018). Its official validation videos, on which papers report, are the test split.

    Args:
        annotations: A folder with ``youcookii_annotations_trainval.json``, with PDVC's ``yc2_{train,val}.json``,
            or with Lei et al.'s ``yc2_{train,val}_anet_format.json``.
        features: A feature folder in any known layout, an HDF5 file, ``{id: (rows, width) array}``, or a list of
            these, which are joined. None for text alone.
        split_lists: Files of video ids (lines, JSON or ``.npy``) that replace the standard splits, such as
            ``{"val": "ids.txt"}``.
        val: The fraction of the training videos to hold out if there is no validation split.
        step: Seconds between feature rows, for files that do not record it. By default rows divide each video evenly.
        extractor: The name of the encoder behind the features, for files that do not record it.
        skip_missing: Leave out, with a warning, videos whose features are missing or unreadable.
        batch_size: The number of videos in a batch, over all processes together (16).
        num_workers: The number of worker processes of each data loader (0).
        seed: Seeds the validation split and the shuffling (0).
    """

    def read_official(self) -> Splits:
        """Return the official training videos as ``train``, and the official validation videos as ``test``."""
        path = self._required(
            "youcookii_annotations_trainval.json",
            "yc2_annotations_trainval.json",
            "yc2_train_anet_format.json",
            "yc2_train.json",
        )
        examples = _read_annotations([path])
        if "trainval" not in path.name:
            return {"train": examples, "test": _read_annotations([self._required(path.name.replace("train", "val"))])}
        subsets = {video: record.get("subset") for video, record in read_json(path).get("database", {}).items()}
        return {
            name: [example for example in examples if subsets.get(example.id) == subset]
            for name, subset in [("train", "training"), ("test", "validation")]
        }


class CharadesDataModule(_OfficialDataModule):
    """Charades (Sigurdsson et al. 2016), with the paragraphs and splits of Song et al. if their files are present.

    Args:
        annotations: A folder with ``Charades_v1_{train,test}.csv``, and optionally Song et al.'s
            ``ref_paragraphs.json``, ``trn.npy`` and ``tst.npy``. Without those, the CSV files give the paragraphs
            and the splits.
        features: A feature folder in any known layout, an HDF5 file, ``{id: (rows, width) array}``, or a list of
            these, which are joined. None for text alone.
        events: ``"sta"`` takes timed sentences from ``charades_sta_{train,test}.txt``. ``"actions"``
            takes the CSV's action times, named by ``Charades_v1_classes.txt`` if it is there.
            ``"auto"`` is ``"sta"`` if its files are there, and otherwise no events.
        split_lists: Files of video ids (lines, JSON or ``.npy``) that replace the standard splits, such as
            ``{"val": "ids.txt"}``.
        val: The fraction of the training videos to hold out if there is no validation split.
        step: Seconds between feature rows, for files that do not record it. By default rows divide each video evenly.
        extractor: The name of the encoder behind the features, for files that do not record it.
        skip_missing: Leave out, with a warning, videos whose features are missing or unreadable.
        batch_size: The number of videos in a batch, over all processes together (16).
        num_workers: The number of worker processes of each data loader (0).
        seed: Seeds the validation split and the shuffling (0).
    """

    def __init__(
        self,
        annotations: PathLike,
        features: FeatureSource | None = None,
        *,
        events: Literal["auto", "sta", "actions"] = "auto",
        split_lists: dict[str, PathLike] | None = None,
        val: float = 0.1,
        **options: Unpack[DataOptions],
    ) -> None:
        super().__init__(annotations, features, split_lists=split_lists, val=val, **options)
        require_choice("events", events, ["auto", "sta", "actions"])
        self.events = events

    def read_official(self) -> Splits:
        """Return the examples of ``train`` and ``test``."""
        required = ["id", "descriptions", "length", *["actions"] * (self.events == "actions")]
        tables = {name: read_csv(self._required(f"Charades_v1_{name}.csv"), required) for name in ("train", "test")}
        song, timed, classes = self._song_paragraphs, self._sta_events(), self._class_names()
        splits: Splits = {name: [] for name in tables}
        for name, rows in tables.items():
            for where, cells in rows:
                video = cells["id"].strip()
                texts = song[video].captions if video in song else map(Caption, cells["descriptions"].split(";"))
                if paragraphs := [[text] for text in texts if has_words(text.text)]:  # One description is "{}".
                    (example,) = examples_of(where, [(video, paragraphs, seconds(cells["length"], where))])
                    events = _actions(cells["actions"], classes, where) if self.events == "actions" else timed[video]
                    splits[name].append(example._replace(events=tuple(events)))
        if len(lists := self._present("trn.npy", "tst.npy")) < 2:
            return splits
        everything = {example.id: example for examples in splits.values() for example in examples}
        train, test = (_listed(path, everything) for path in lists)
        return {"train": train, "test": test, "all": list(everything.values())}

    def read_splits(self) -> Splits:
        """Return the splits. Test references stay as Song et al. spell them, with no full stop, so scores compare."""
        splits, song = super().read_splits(), self._song_paragraphs
        test = [e._replace(references=tuple(song[e.id].paragraphs)) if e.id in song else e for e in splits["test"]]
        return splits | {"test": test}

    @cached_property
    def _song_paragraphs(self) -> dict[str, VideoCaptions]:
        return next((read_entries(path) for path in self._present("ref_paragraphs.json")), {})

    def _sta_events(self) -> dict[str, list[Event]]:
        names = ["charades_sta_train.txt", "charades_sta_test.txt"]
        if self.events == "sta":
            self._required(*names)
        events = defaultdict(list)
        for path in self._present(*names):
            for line in read_lines(path, advise=False):
                times, _, text = line.partition("##")
                video, start, end = _three_fields(times, str(path))
                events[video].append(Event(" ".join(text.split()), start, end))
        return events

    def _class_names(self) -> dict[str, str]:
        lines = [line for path in self._present("Charades_v1_classes.txt") for line in read_lines(path, advise=False)]
        return {code: name for code, _, name in (line.partition(" ") for line in lines)}


def _actions(cell: str, names: dict[str, str], where: str) -> list[Event]:
    actions = [_three_fields(action, where) for action in cell.split(";") if action.strip()]
    return [Event(names.get(code, ""), start, end) for code, start, end in actions]


def _three_fields(text: str, where: str) -> tuple[str, float, float]:
    match text.split():
        case [name, start, end]:
            return name, seconds(start, where) or 0.0, seconds(end, where) or 0.0
    raise DataError(f"{where}: {text[:60]!r} is not 'name start end'. Download the file again.")


def _read_annotations(paths: list[Path]) -> list[Example]:
    """Read files that each give one reference for a video."""
    by_video = defaultdict(list)
    for path in paths:
        for video, entry in read_entries(path).items():
            by_video[video].append(entry)
    videos = [
        (video, [one for entry in found for one in entry.references], found[0].duration)
        for video, found in by_video.items()
    ]
    return examples_of(paths[0], videos) if paths else []


def _listed(path: PathLike, examples: dict[str, Example]) -> list[Example]:
    index = IdIndex(examples)
    found = {video: index.find(video) for video in _read_ids(path)}
    if unknown := [video for video, match in found.items() if match is None]:
        raise DataError(f"{path}: {len(unknown):,} ids have no annotations ({first_few(unknown)}). Check the list.")
    return [examples[match] for match in dict.fromkeys(found.values()) if match]


def _read_ids(path: PathLike) -> list[str]:
    """Read video ids from a ``.npy`` of strings, a JSON list or object, or one a line."""
    suffix = Path(path).suffix.lower()
    if suffix == ".npy":
        ids = read_arrays(path)["features"].astype(str).ravel().tolist()
    elif suffix == ".json":
        ids = parse_json(read_text(path, advise=False), str(path), parse_float=str, parse_int=str)
    else:
        ids = [line.strip("\"'") for line in read_lines(path, advise=False) if not line.startswith("#")]
        if ids and ids[0].lower().replace(" ", "_") in ("id", "video", "video_id", "filename"):  # A header.
            del ids[0]
    if not ids or not isinstance(ids, list | dict) or not all(isinstance(video, str) for video in ids):
        raise DataError(f"{path}: not a list of video ids. Write one id a line.")
    return list(dict.fromkeys(video.strip() for video in ids))
