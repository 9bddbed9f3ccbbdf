"""``save_pretrained`` and ``from_pretrained``, for everything that has a saved folder. A damaged one is refused."""

import dataclasses
import inspect
import json
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any, Self, get_args

import torch
from pydantic import ConfigDict, Field, TypeAdapter, ValidationError
from safetensors import SafetensorError, safe_open

from vidpara import zoo
from vidpara.errors import ModelError, SettingError, StorageError, VidparaError, known_options, reason, require_known
from vidpara.paths import PathLike
from vidpara.records import FeatureSpec
from vidpara.runtime import is_main_process
from vidpara.storage import hub, migrations
from vidpara.storage.atomic import atomic_folder, write_text
from vidpara.storage.saved_format import CONFIG, VOCABULARY, read_config, saved_files, write_config
from vidpara.storage.text_files import read_json
from vidpara.storage.weights import WEIGHTS, read_checkpoint

# Counts that cost time or memory without sizing any weight, so that comparing shapes does not test them.
_COUNT_LIMITS = {"beams": 10**3, "steps": 5 * 10**3, "history": 10**6, "max_words": 10**6}
_COUNT_LIMITS |= dict.fromkeys(["heads", "layers", "encoder_layers", "decoder_layers"], 10**3)
_VALIDATION = ConfigDict(allow_inf_nan=False, arbitrary_types_allowed=True)


def locate(source: PathLike, revision: str | None = None) -> Path:
    """Return the folder that a path, a zoo name or a hub id stands for, downloading it if needed."""
    name = str(source)
    path = Path(name).expanduser()
    if (path / CONFIG).is_file():
        folder = path
    elif name in zoo.list_pretrained():
        folder = zoo.folder(name)
    elif not path.exists() and (isinstance(source, Path) or not ("/" in name or "#" in name)):
        raise ModelError(
            f"{name}: neither a folder nor a model in the zoo ({', '.join(zoo.list_pretrained())}). Check the name."
        )
    else:
        return hub.download(name, revision)
    if revision is not None:
        raise SettingError(f"{name}: only a model on the Hugging Face hub has revisions. Leave out revision.")
    return folder


def open_source(
    source: PathLike, revision: str | None, token: hub.Token, cache_dir: PathLike | None, overrides: Mapping[str, Any]
) -> Path:
    """Return the folder or checkpoint of `source`. Its backbones will load with the `token` and `cache_dir` too."""
    hub.use_access(str(source), token, cache_dir)
    path = Path(source).expanduser() if is_checkpoint(source) else locate(source, revision)
    if token is not None or cache_dir is not None:
        for settings in [overrides, {"extractor": zoo.DEFAULT_EXTRACTOR}, *_all_settings(path)]:
            for name in hub.backbones(settings):
                hub.use_access(name, token, cache_dir)
    return path


def _all_settings(path: Path) -> list[Mapping[str, Any]]:
    """List the constructor arguments of a saved model, and of those that are saved inside it."""
    if is_checkpoint(path):
        return [read_checkpoint(path).get("hyper_parameters", {})]
    return [read_config((path / file).parent).settings for file in saved_files(path) if _is_model_config(path / file)]


def _is_model_config(file: Path) -> bool:
    return file.name == CONFIG and file.is_file() and "format_version" in read_json(file)


def is_saved_by_vidpara(source: PathLike) -> bool:
    """Tell a zoo name, or a folder or hub repo that ``save_pretrained`` wrote, from another library's model."""
    if str(source) in zoo.list_pretrained() or is_checkpoint(source):
        return True
    return _is_model_config(hub.config_file(str(source)))


def is_checkpoint(source: PathLike) -> bool:
    """Tell whether a model's source is a Lightning checkpoint file."""
    return Path(source).suffix == ".ckpt" and not Path(source).is_dir()


def class_name(cls: type) -> str:
    """Name a class as ``config.json`` does. vidpara's own go by their bare names, so their modules can move."""
    is_ours = cls.__module__.startswith("vidpara.")
    return cls.__name__ if is_ours else f"{cls.__module__}.{cls.__qualname__}"


def require_class(cls: type, saved_name: str, source: PathLike) -> None:
    """Refuse to load as `cls` a `source` that was saved from neither it nor a base of it."""
    if saved_name.rpartition(".")[2] not in {base.__name__ for base in cls.__mro__}:
        raise ModelError(f"{source}: holds a {saved_name}, not a {cls.__name__}. Load it with its own class.")


def vidpara_class(name: str) -> Any:
    """Import one of vidpara's classes by name, or return None. A saved file can cause no other import."""
    for package in map(import_module, zoo.CLASS_PACKAGES):
        if name in package.__all__ and isinstance(cls := getattr(package, name), type) and issubclass(cls, Pretrained):
            return cls
    return None


class Pretrained:
    """Adds saving, loading and uploading to a class. A dataclass only needs to inherit from it."""

    @known_options
    def save_pretrained(self, folder: PathLike) -> None:
        """Write everything that `from_pretrained` needs into a folder.

        An earlier save in the folder is replaced, and stays intact if this one is interrupted. Other files
        are never changed. In a distributed run the first rank writes, and the others do nothing.

        Args:
            folder: Where to save. It is created if needed.

        Raises:
            StorageError: If the folder cannot be written, or a file that vidpara did not write is in the way.
        """
        if not is_main_process():
            return
        with atomic_folder(Path(folder).expanduser(), saved_files) as staging:
            settings = self._save(staging)
            write_config(staging, class_name(type(self)), settings, hub.commits_of(settings))

    @classmethod
    def from_pretrained(
        cls,
        source: PathLike | None = None,
        *,
        revision: str | None = None,
        token: hub.Token = None,
        cache_dir: PathLike | None = None,
        **overrides: Any,
    ) -> Self:
        """Load what `save_pretrained` or `push_to_hub` wrote.

        Args:
            source: A folder, a zoo name or a Hugging Face repo id; for a module, also a ``.ckpt`` file.
                By default, the zoo's entry for this class.
            revision: The branch, tag or commit of a repo on the hub.
            token: A Hugging Face access token, for the repo and for the backbones that it names. It is
                never saved. By default, the one from ``hf auth login``.
            cache_dir: Where the repo and its backbones are downloaded. By default, huggingface_hub's cache.
            **overrides: Constructor arguments that replace the saved ones.

        Returns:
            The loaded object. A module is on the CPU, in eval mode.

        Raises:
            ModelError: If the source cannot be found, is damaged, or holds another class.
        """
        defaults = (zoo.DEFAULTS[base.__name__] for base in cls.__mro__ if base.__name__ in zoo.DEFAULTS)
        if (source := source or next(defaults, None)) is None:
            raise ModelError(f"The zoo has no {cls.__name__}. Give the folder of a trained one, or use for_data.")
        path = open_source(source, revision, token, cache_dir, overrides)
        if is_checkpoint(path):
            return cls._load_checkpoint(path, overrides)
        saved = read_config(path)
        require_class(cls, saved.class_name, source)
        if dataclasses.is_dataclass(cls):
            require_known(cls.__name__, overrides, inspect.signature(cls).parameters)
        settings = hub.located(migrations.upgrade_settings(cls, saved.settings), saved.commits, path)
        with _checking_config(cls, path, settings, overrides):
            return cls._load(path, settings, overrides)

    @known_options
    def push_to_hub(
        self, repo_id: str, description: str = "", *, private: bool = True, token: str | None = None
    ) -> str:
        """Upload the saved folder and a model card to the Hugging Face hub.

        Args:
            repo_id: The repo to create or update, as ``name`` or ``owner/name``.
            description: Markdown for the model card. Say what data the model was trained on, and its licence.
            private: Whether a newly created repo is private.
            token: A Hugging Face access token with write permission. By default, the one from ``hf auth login``.

        Returns:
            The URL of the new commit.
        """
        from huggingface_hub import HfApi

        with tempfile.TemporaryDirectory() as folder:
            self.save_pretrained(folder)
            write_text(Path(folder, "README.md"), _model_card(type(self), repo_id, description, Path(folder)))
            try:
                api = HfApi(token=token)
                created = api.create_repo(repo_id, private=private, exist_ok=True)
                return str(api.upload_folder(repo_id=created.repo_id, folder_path=folder))
            except Exception as error:  # The client's errors share no base class with those of its transport.
                raise StorageError(
                    f"{repo_id}: the upload failed ({reason(error)}). Check the connection, and run `hf auth login`."
                ) from None

    def _save(self, folder: Path) -> dict[str, Any]:
        """Write any further files, and return the settings for ``config.json``."""
        assert dataclasses.is_dataclass(self)
        return dataclasses.asdict(self)

    @classmethod
    def _load(cls, folder: Path, settings: dict[str, Any], overrides: dict[str, Any]) -> Self:
        """Build the object from a saved folder and the settings in its ``config.json``."""
        return cls(**settings | overrides)

    @classmethod
    def _load_checkpoint(cls, path: Path, overrides: dict[str, Any]) -> Self:
        raise ModelError(f"{path}: a {cls.__name__} has no checkpoints. Give a folder that save_pretrained wrote.")


def _model_card(cls: type, repo_id: str, description: str, folder: Path) -> str:
    package = "vidpara" if hasattr(import_module("vidpara"), cls.__name__) else cls.__module__
    config = (folder / CONFIG).read_text(encoding="utf-8")
    return (
        f"---\nlibrary_name: vidpara\ntags: [video-captioning]\n---\n\n# {repo_id}\n\n"
        f"{description or f'A {cls.__name__} for vidpara.'}\n\n"
        f"```python\nfrom {package} import {cls.__name__}\n\n"
        f"model = {cls.__name__}.from_pretrained({repo_id!r})\n```\n\n"
        f"## Settings\n\n```json\n{config}```\n"
    )


@contextmanager
def _checking_config(
    cls: type, folder: Path, settings: Mapping[str, Any], overrides: Mapping[str, Any]
) -> Iterator[None]:
    """Guard a block that builds `cls` from a saved folder: whatever it raises becomes a line that names the file.

    For vidpara's own classes, each setting must first be of the type that the constructor declares, and the network
    that they describe must have the shapes of the saved weights.

    Args:
        cls: The class being built.
        folder: The saved folder.
        settings: The settings read from its ``config.json``.
        overrides: The settings that the caller replaced.
    """
    try:
        if cls.__module__.startswith("vidpara."):
            _check_types(cls, {name: value for name, value in settings.items() if name not in overrides})
            if issubclass(cls, torch.nn.Module) and not overrides:
                _check_shapes(cls, folder, settings)
        yield
    except (ImportError, OSError):
        raise
    except Exception as error:  # A number that is out of range can make a constructor raise anything.
        if isinstance(error, VidparaError) and (overrides or not isinstance(error, SettingError)):
            raise
        remedy = "Check the keywords given, and this file" if overrides else "Restore the file, or save it again"
        raise ModelError(
            f"{folder / CONFIG}: these settings do not make a {cls.__name__} ({reason(error)}). {remedy}."
        ) from error


def _check_types(cls: type, settings: Mapping[str, Any]) -> None:
    for name, parameter in inspect.signature(cls, eval_str=True).parameters.items():
        if (value := settings.get(name)) is None or parameter.annotation is parameter.empty:
            continue
        records = (
            [FeatureSpec] if name == "features" else filter(dataclasses.is_dataclass, get_args(parameter.annotation))
        )
        annotation: Any = next(iter(records), parameter.annotation)  # A record is saved as a dict of its fields.
        if name in _COUNT_LIMITS:
            annotation = Annotated[int, Field(ge=0, le=_COUNT_LIMITS[name])]
        elif annotation in (int, bool):  # As in Python, any number will do.
            annotation = float | bool
        try:
            TypeAdapter(list[annotation], config=_VALIDATION).validate_json(json.dumps([value]), strict=True)
        except ValidationError:
            raise ValueError(f"{name} cannot be {value!r:.40}") from None


def _check_shapes(cls: type, folder: Path, settings: Mapping[str, Any]) -> None:
    """Build the network with no memory behind it. One that loads a backbone takes its size from that instead."""
    if not (settings.get("features") or settings.get("encoder_config")):
        return
    try:
        with safe_open(folder / WEIGHTS, "pt") as file:
            saved = {name: file.get_slice(name).get_shape() for name in file.keys()}  # noqa: SIM118 (not a dict)
    except (OSError, SafetensorError):
        return  # Reading the weights will say what is wrong with them.
    vocabulary = folder / VOCABULARY
    with torch.device("meta"):
        network = cls(**settings, **{"vocabulary": read_json(vocabulary)} if vocabulary.exists() else {})
    for name, tensor in network.state_dict().items():
        if saved.get(name, shape := list(tensor.shape)) != shape:
            raise ValueError(f"they give {name} the shape {shape}, and the saved one has {saved[name]}")
