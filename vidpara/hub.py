"""Pretrained transformers models, from the Hugging Face hub or from a folder."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from vidpara.errors import ModelError, reason
from vidpara.storage import file_stamp

if TYPE_CHECKING:
    from vidpara.runtime import Runtime

_WANTED = ["*.json", "*.txt", "*.model", "*.jinja", "*.safetensors"]  # Never a pickle.
_loaded: WeakValueDictionary[tuple[Any, ...], Any] = WeakValueDictionary()


def portable_name(name: str) -> str:
    """Make a folder's name absolute, so that a saved model finds it from anywhere."""
    folder = Path(name).expanduser()
    return str(folder.resolve()) if folder.is_dir() else name


def fingerprint(name: str) -> list[str]:
    """Identify a model for a cache key: by its name and, for a folder, by the state of its files."""
    files = sorted(Path(name).iterdir()) if Path(name).is_dir() else []
    return [name, *(file_stamp(file) for file in files if file.is_file())]


def locate(name: str, *, subfolders: bool = False) -> Path:
    """Return the folder that holds a model, downloading it first if `name` is a hub id."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        return folder
    if folder.exists() or folder.is_absolute() or name.startswith(".") or name.count("/") > 1:
        raise ModelError(
            f"{name}: not a folder. Give a model's folder or its id on the Hugging Face hub. "
            "If an earlier recipe writes this folder, run that first."
        )
    return _download(name, subfolders)


@cache
def _download(name: str, subfolders: bool) -> Path:
    from huggingface_hub import hf_hub_download, model_info, snapshot_download
    from huggingface_hub.utils import filter_repo_objects
    from huggingface_hub.utils.tqdm import tqdm

    class NoBar(tqdm):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options | {"disable": True})

    patterns: dict[str, Any] = {"allow_patterns": _WANTED, "ignore_patterns": None if subfolders else ["*/*"]}
    commit, files = None, []
    with suppress(Exception):  # Offline, or no such model: `snapshot_download` then uses the cache, or says why not.
        info = model_info(name)
        commit, files = info.sha, [file.rfilename for file in info.siblings or []]
    try:
        # Some mirrors list no trees. There `snapshot_download` fetches nothing, and takes a partial folder for whole.
        for file in filter_repo_objects(files, **patterns):
            hf_hub_download(name, file, revision=commit)
        return Path(snapshot_download(name, **patterns, tqdm_class=NoBar))
    except Exception as error:  # The client's errors share no base class with those of its transport.
        raise ModelError(
            f"{name}: no such folder, and the Hugging Face hub did not provide it ({reason(error)}). "
            f"Check the name and the connection, or run `hf download {name} --local-dir {name}` on a "
            "connected machine and copy that folder into the working directory."
        ) from None


def load(auto_class: str, name: str, **options: Any) -> Any:
    """Call ``from_pretrained`` of one of transformers' ``Auto`` classes, running none of the model's code."""
    folder = locate(name)
    with _quiet() as transformers:
        try:
            return getattr(transformers, auto_class).from_pretrained(folder, trust_remote_code=False, **options)
        except Exception as error:  # Anything can come of a file that is damaged or of another kind.
            raise ModelError(
                f"{name}: transformers' {auto_class} cannot load it ({reason(error)}). "
                "Give a complete model of that kind, with safetensors weights."
            ) from None


def build(auto_class: str, config: dict[str, Any]) -> Any:
    """Make a model with random weights from its configuration, which can name only transformers' own classes."""
    with _quiet() as transformers:
        built = transformers.AutoConfig.for_model(**config)
        return getattr(transformers, auto_class).from_config(built, trust_remote_code=False)


def load_frozen(auto_class: str, name: str, runtime: "Runtime") -> Any:
    """Load a model to call with gradients off. Stages that name the same one share a copy."""
    from vidpara import towers

    key = auto_class, portable_name(name), runtime
    if (model := _loaded.get(key)) is None:
        model = load(auto_class, name, dtype=runtime.dtype, use_safetensors=True)
        # Its weights still ask for gradients. If not, PyTorch copies the matrix of SigLIP's pooler for every patch.
        _loaded[key] = model = model.to(runtime.device).eval()
        if towers.pays_off(model):
            towers.speed_up(model)
    return model


@contextmanager
def _quiet() -> Iterator[Any]:
    """Import transformers, holding back its loading bars and its remarks on a model's configuration."""
    import transformers
    from transformers.utils import logging

    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield transformers
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()
