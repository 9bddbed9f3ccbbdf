"""Every migration of what earlier releases stored: settings, weights, run folders and output folders.

To add, drop or change a saved setting, give its class an entry in `ADDED`, `REMOVED`, `REWRITES` or `RETUNED`.
"""

import dataclasses
import hashlib
import inspect
import json
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from vidpara.paths import project_folders
from vidpara.records import Caption, Segment
from vidpara.storage.caching import cache_folder, digest, file_fingerprint, tensors_fingerprint

if TYPE_CHECKING:
    import lightning as L

    from vidpara.data import ParagraphDataModule
    from vidpara.models import VidparaModule
    from vidpara.pipeline import Pipeline

Settings: TypeAlias = dict[str, Any]

# By class: settings that an earlier release lacked, with the value that behaves as it did. A setting whose
# default behaves so needs no entry.
ADDED: dict[str, Settings] = {
    "MemoryParagraphCaptioner": {"keyframe_contrast": 0.0},
    "VLMCaptioner": {"check": False},
    "ActionCaptioner": {"check": True},  # The check has taken the place of its rules.
}
# By class: settings that an earlier release saved, and that no longer mean anything.
REMOVED: dict[str, set[str]] = {"VLMCaptioner": {"one_actor"}}
# By class: any other change. The function is given the settings of every save, new ones too.
REWRITES: dict[str, Callable[[Settings], Settings]] = {
    # `one_actor` marks a save of 0.2.0, whose confidences had another scale, and which chose its frames otherwise.
    "ActionCaptioner": lambda saved: {
        name: value
        for name, value in saved.items()
        if "one_actor" not in saved or name not in ("min_confidence", "key_frames", "frames_per_caption")
    },
}
# By class: settings whose default or preset value has changed. An earlier release's run keeps its own value.
RETUNED: dict[str, set[str]] = {"ParagraphWriter": {"summarizer"}, "VLMParagraphCaptioner": {"base_precision"}}

_SETTINGS_OF_0_1 = {
    "MemoryParagraphCaptioner": """features vocabulary max_clips max_words min_count width heads encoder_layers
        decoder_layers feedforward dropout feature_dropout anchors text_only exposure decay start_window history
        keyframes keyframe_ratio reconstruction_weight sparsity_weight embedding_width objective unlikelihood
        label_smoothing diversity_weight learning_rate warmup_steps schedule weight_decay beams block_ngrams
        cuda_graphs frozen""".split(),
    "ProposalCaptioner": """features vocabulary architecture max_clips stride max_words min_count max_events segments
        width heads layers feedforward dropout feature_dropout word_vectors word_width objective label_smoothing
        learning_rate schedule weight_decay average_weights beams block_ngrams frozen""".split(),
    "ProposalNet": """features steps width samples proposals feature_dropout learning_rate weight_decay
        decay_after""".split(),
    "CaptionSummarizer": """encoder encoder_mode reads max_tokens width heads layers feedforward dropout times
        agreement time_dropout labels sentences selection learning_rate schedule encoder_width encoder_config
        vocabulary""".split(),
    "ESGNScorer": """features width heads layers feedforward dropout feature_dropout max_events learning_rate
        weight_decay halve_every""".split(),
}
_SELECTION_OF_0_1 = """max_sentences blocking paraphrase same_meaning one_of_each_action trust_times max_overlap
    coverage widen sentence_words""".split()
_SELECTION_OF_0_2 = [*_SELECTION_OF_0_1, "max_words", "keep_distinct", "cover_timeline"]
_RERANKER_OF_0_2 = [
    f"reranker.{name}" for name in "centre offset components coefficients tokens lengths counts".split()
]
_FROM_TOKENIZERS = {"vocabulary", "max_words", "encoder_config"}  # The same data now gives other values.


# Settings and weights.


def upgrade_config(config: Settings) -> Settings:
    """Complete a ``config.json``. 0.1.0 did not list a save's files."""
    return {"files": ["model.safetensors", "vocabulary.json"]} | config


def moved_model(name: str, saved: Path) -> Path | None:
    """Find a local model that the file `saved` names by its absolute path. It may have moved along with that file."""
    if not (path := Path(name)).is_absolute():
        return None
    tails = [Path(*path.parts[first:]) for first in range(1, len(path.parts))]
    places = chain([path], (root / tail for tail in tails for root in project_folders(saved)))
    return next((place for place in places if (place / "config.json").is_file()), None)


def upgrade_settings(cls: type, saved: Mapping[str, Any]) -> Settings:
    """Turn the constructor arguments that any release saved for `cls`, or for a base of it, into today's."""
    bases = [base for base in cls.__mro__ if base.__module__.startswith("vidpara.")]
    parameters = inspect.signature(cls).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        accepted = {*parameters, *(name for base in bases for name in inspect.signature(base).parameters)}
    else:
        accepted = set(parameters)
    settings = dict(saved)
    for name in (base.__name__ for base in bases):
        settings = REWRITES.get(name, dict)(settings)
        settings = {key: value for key, value in ADDED.get(name, {}).items() if key in accepted} | settings
        settings = {key: value for key, value in settings.items() if key not in REMOVED.get(name, set()) - accepted}
    return settings


def unnamed_class(settings: Mapping[str, Any]) -> str | None:
    """Recognise the class of a checkpoint from 0.1.0, which does not name it, by its settings."""
    return next((name for name, names in _SETTINGS_OF_0_1.items() if set(names) == set(settings)), None)


def pop_reranker_texts(state: dict[str, Any], prefix: str) -> tuple[Any, list[list[list[int]]]] | None:
    """Take from `state` what 0.2.0's reranker held for each training video: coefficients, and paragraphs as ids."""
    if prefix + "tokens" not in state:
        return None
    tokens, lengths, counts = (iter(state.pop(prefix + name).tolist()) for name in ("tokens", "lengths", "counts"))
    paragraphs = (list(islice(tokens, length)) for length in lengths)
    return state.pop(prefix + "coefficients"), [list(islice(paragraphs, count)) for count in counts]


# Run folders.


@dataclasses.dataclass
class EarlierRun:
    """A run that 0.1.0 or 0.2.0 began.

    Those releases identified data by a digest of its files' paths and dates, which is lost when a project moves or
    the cache is cleared. So the run is recognised by what its checkpoint shows of the data.

    Attributes:
        record: The folder's ``run.json``. In 0.1.0 that is two digests, or nothing.
        saved: ``last.ckpt`` or, if that was deleted, just the ``hyper_parameters`` and ``state_dict`` of ``model/``.
    """

    folder: Path
    record: dict[str, Any]
    saved: dict[str, Any]

    @property
    def began_from_scratch(self) -> bool | None:
        """Whether the starting weights were random, or None if that was not recorded."""
        origin = self.record["model"].get("starting weights") if self._is_of_0_2 else None
        return origin and origin == f"digest:{digest('')}"

    def groups(self, data_seed: int | None) -> dict[str, Settings]:
        """Return what is known of the data's settings, the seed and the Trainer."""
        if not self._is_of_0_2:
            return {"data": {}, "seed": self._seed_of_0_1(data_seed)}
        data = {name: value for name, value in self.record["data"].items() if name in ("batch_size", "seed")}
        return {"data": data, "seed": self.record["seed"], "trainer": self.record["trainer"]}

    def settings(self, model: "VidparaModule") -> Settings:
        """Return the run's values of the settings in which `model` must agree with it."""
        saved = self.saved.get("hyper_parameters", {})
        # 0.2.0 left out of its record the settings that were newer than the run.
        known = saved.keys() & self.record["model"].keys() if self._is_of_0_2 else saved.keys()
        free = _FROM_TOKENIZERS.union(*(RETUNED.get(base.__name__, ()) for base in type(model).__mro__))
        binding = (known - free) | model._given_settings
        saved = model.default_hparams() | upgrade_settings(type(model), saved)
        return {name: _moved(saved[name], model.hparams.get(name)) for name in binding if name in saved}

    def learned_from(self, data: "ParagraphDataModule", model: "VidparaModule", trainer: "L.Trainer") -> bool:
        """Tell whether the run trained on `data`, for which `model` was built."""
        if self.record.get("data") and (digests := self._digests(data, model)):
            if self._is_of_0_2:
                return self.record["data"].get("text or features") in {f"digest:{digest(one)}" for one in digests}
            return self.record["data"] in digests
        return self._same_size(data, trainer) and self._same_words(data, model) and self._same_features(data, model)

    @property
    def _is_of_0_2(self) -> bool:
        return isinstance(self.record.get("model"), dict)

    def _seed_of_0_1(self, data_seed: int | None) -> Settings:
        """A pipeline's stage took the data's seed. ``vidpara fit`` left a recipe, which omits a seed of 0."""
        import yaml

        if re.fullmatch(r"\w+-[0-9a-f]{16}", self.folder.name):
            return {"seed": data_seed}
        with suppress(OSError, UnicodeDecodeError, yaml.YAMLError):
            if isinstance(recipe := yaml.safe_load((self.folder / "recipe.yaml").read_text(encoding="utf-8")), dict):
                return {"seed": None if (seed := recipe.get("seed_everything", 0)) is False else seed}
        return {}

    def _digests(self, data: "ParagraphDataModule", model: "VidparaModule") -> list[str]:
        """List the digests that the run may have recorded for `data`. There are none if they cannot be worked out.

        That takes the digests of the files, which are in the cache for as long as it has not been cleared.
        """
        train, val = data.splits.get("train"), data.splits.get("val")
        files: list[list[str]] = [[]]
        if data.video_files and not model.needs_features:
            files = [[earlier_stamp(data.video_files[example.id]) for example in [*(train or []), *(val or [])]]]
            if not all(self._was_cached(cache_folder("durations", f"{stamp}.json")) for stamp in files[0]):
                return []
        elif data.feature_spec:
            cached = [path for name in ("surveys", "feature-stats") for path in cache_folder(name).glob("*.json")]
            stats = {path.stem: _read_json(path) for path in cached if self._was_cached(path)}
            rows, mean = data.feature_stats.rows, data.feature_stats.mean
            own = [name for name, one in stats.items() if one.get("rows") == rows and _close(one["mean"], mean, data)]
            files = [[first, *second] for first in own for second in [[], *([name] for name in stats)]]
        return [digest(train, val, inputs, data.batch_size, data.seed) for inputs in files]

    def _was_cached(self, path: Path) -> bool:
        return path.exists() and path.stat().st_mtime <= (self.folder / "run.json").stat().st_mtime

    def _same_size(self, data: "ParagraphDataModule", trainer: "L.Trainer") -> bool:
        epoch = self.saved.get("loops", {}).get("fit_loop", {}).get("epoch_loop.batch_progress", {})
        if not epoch.get("is_last_batch") or str(trainer.limit_train_batches) != "1.0":
            return True
        train, ranks = data.examples("train"), trainer.world_size
        counts = len(train), sum(len(example.references) for example in train)
        sizes = data.batch_size, ranks * max(round(data.batch_size / ranks), 1)
        return epoch["current"]["completed"] in {math.ceil(count / size) for count in counts for size in sizes}

    def _same_words(self, data: "ParagraphDataModule", model: "VidparaModule") -> bool:
        def words(texts: Iterable[str]) -> set[str]:
            return set(re.findall(r"[^\W_]+", " ".join(texts).casefold()))

        old, new = self.saved.get("hyper_parameters", {}).get("vocabulary"), model.hparams.get("vocabulary")
        if not (isinstance(old, list) and isinstance(new, list)):
            return True
        # A word that is now split otherwise may have become too rare for the vocabulary.
        rare = words(text for example in data.examples("train") for text in example.references)
        return words(new) <= words(old) <= words(new) | rare

    def _same_features(self, data: "ParagraphDataModule", model: "VidparaModule") -> bool:
        """Compare the training features' means, which a model keeps in order to standardize its input."""
        old, new = self.saved["state_dict"], model.state_dict()
        names = [name for name in new if name.endswith("standardize.mean") and name in old]
        return all(_close(old[name].tolist(), new[name].tolist(), data) for name in names)


def same_candidates(old: Iterable[Caption], new: Iterable[Caption | Segment]) -> bool:
    """Tell whether the stages that give `new` candidates wrote the `old` ones. Other hardware changes a few."""

    def counted(items: Iterable[Caption | Segment]) -> Counter[tuple[str, int, int]]:
        return Counter((getattr(one, "text", ""), round(one.start or 0), round(one.end or 0)) for one in items)

    before, now = counted(old), counted(new)
    return 2 * (before & now).total() > max(before.total(), now.total())


def _moved(old: Any, new: Any) -> Any:
    """Take a local model's absolute path for today's name of a folder that is called the same."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: _moved(value, new.get(key)) for key, value in old.items()}
    is_path = isinstance(old, str) and isinstance(new, str) and Path(old).is_absolute()
    return new if is_path and Path(old).name == Path(new.partition("#")[0]).name else old


def _close(old: Sequence[float], new: Sequence[float], data: "ParagraphDataModule") -> bool:
    tolerance = 2e-2 if data.video_files else 1e-5  # Videos may have been extracted again, in another precision.
    return len(old) == len(new) and math.dist(old, new) <= tolerance * math.hypot(*old)


def _read_json(path: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        return json.loads(path.read_bytes())
    return {}


# Output folders.


def earlier_stamp(path: Path) -> str:
    """Identify a file as 0.1.0 and 0.2.0 did: by its size, its modification time and its first 64 KiB."""
    status = path.stat()
    with path.open("rb") as file:
        return digest(status.st_size, status.st_mtime_ns, hashlib.sha256(file.read(2**16)).hexdigest())


def upgrade_output_record(record: dict[str, Any], record_file: Path, result: Path) -> dict[str, Any]:
    """Give the record of a `result` in an output folder the hashes by which an edit is noticed today."""
    if "hashes" in record:  # 0.2.0 kept the whole SHA-256, of which a fingerprint is the start.
        return record | {"hashes": {name: [h[:16] for h in hashes if h] for name, hashes in record["hashes"].items()}}
    # 0.1.0 kept no hash, but wrote each record just after its result. A copy may be a second out.
    is_unedited = result.is_file() and result.stat().st_mtime <= record_file.stat().st_mtime + 1
    return record | {"hashes": {result.name: [file_fingerprint(result)] if is_unedited else []}}


def was_made_from(record: dict[str, Any], source: Path) -> bool:
    """Tell whether an output record of 0.1.0 or 0.2.0 is of this input, or of the file of which it is a copy."""
    if "stamp" not in record:
        return False
    original = Path(record["source"])
    is_copy = original.is_file() and file_fingerprint(original) == file_fingerprint(source)
    return record["stamp"] in {earlier_stamp(source), is_copy and earlier_stamp(original)}


def has_moved_with(record: dict[str, Any], source: Path, folder: Path) -> bool:
    """Tell whether such a record names this input in a project that has since moved, with its output `folder`.

    The input may have a new date, and then nothing shows that its content is the same.
    """
    source, original = source.resolve(), Path(record.get("source", ""))
    project = next((parent for parent in source.parents if folder.resolve().is_relative_to(parent)), None)
    if "stamp" not in record or project is None or original.exists() or original.is_relative_to(project):
        return False
    inside = source.relative_to(project).parts
    return original.parts[-len(inside) :] == inside


def is_earlier_failure_list(path: Path, record_of: Callable[[str], dict[str, Any]]) -> bool:
    """Recognise the list that 0.1.0 left unrecorded: each line names an input that it began and did not finish."""
    lines = path.read_text(encoding="utf-8", errors="replace").splitlines() if path.is_file() else []
    records = [record_of(Path(line.partition(": ")[0]).stem) for line in lines]
    return bool(records) and all("stamp" in record and "settings" not in record for record in records)


def earlier_extractor_fingerprints(source: str, commit: str | None, step: float, video: Path) -> list[str]:
    """List what 0.1.0 and 0.2.0 may have called a feature extractor, when they read a video at the path `video`.

    The extractor's `source` is a hub id, with its `commit`, or a folder.
    """
    if not (folder := Path(source)).is_dir():
        return [digest([source], step), digest([source, commit], step)]
    # They hashed the folder's absolute path, and it may have moved since, along with the video.
    parts, stamps = folder.resolve().parts, [earlier_stamp(f) for f in sorted(folder.iterdir()) if f.is_file()]
    places = {root.joinpath(*parts[first:]) for root in video.parents for first in range(len(parts))}
    return [digest([str(place), *stamps], step) for place in places]


def earlier_fingerprints(pipeline: "Pipeline") -> list[str]:
    """Identify a freshly loaded pipeline as 0.1.0 and 0.2.0 did.

    There are none if a stage prompts a pretrained model, since such stages no longer write what they did.
    """
    stages = {role: _earlier_fingerprint(stage) for role, stage in pipeline.stages.items()}
    if not all(stages.values()):
        return []
    settings = {name: getattr(pipeline, name) for name in ("visual_weight", "event_sequence", "extractor", "step")}
    if pipeline.use_embeddings and hasattr(pipeline.summarizer, "embed"):
        settings["use_embeddings"] = True
    selection, defaults = dataclasses.asdict(pipeline.selection), dataclasses.asdict(type(pipeline.selection)())
    return [
        digest(settings | {"selection": {name: selection[name] for name in names}}, stages)
        for names in (_SELECTION_OF_0_1, _SELECTION_OF_0_2)
        if all(selection[name] == defaults[name] for name in selection.keys() - names)
    ]


def _earlier_fingerprint(stage: Any) -> str | None:
    from safetensors.torch import load_file

    name = type(stage).__name__
    if name in ("WindowProposer", "TrueSegments", "LexRank", "CaptionAgreement"):
        return digest(name, (dataclasses.asdict(stage), None))
    folder, _ = getattr(stage, "_loaded_from", None) or (None, None)
    if not (folder and folder.is_dir() and name in _SETTINGS_OF_0_1):
        return None
    saved, defaults = _read_json(folder / "config.json")["hyper_parameters"], stage.default_hparams()
    settings = {
        key: value for key, value in saved.items() if key in _SETTINGS_OF_0_1[name] or value != defaults.get(key)
    }
    if "vocabulary" in _SETTINGS_OF_0_1[name]:
        settings["vocabulary"] = _read_json(folder / "vocabulary.json")
    weights = load_file(folder / "model.safetensors")  # It does not keep the order in which they were hashed.
    order = [key for key in stage.state_dict() if not key.startswith("reranker.")] + _RERANKER_OF_0_2
    return digest(name, (settings, tensors_fingerprint(weights[key] for key in order if key in weights)))
