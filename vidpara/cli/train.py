"""``vidpara fit``, ``validate``, ``test`` and ``predict``, with the parser and the recipes of ``LightningCLI``."""

import json
import math
import os
import sys
from argparse import Namespace
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import cache
from pathlib import Path
from typing import Any, Literal

import lightning as L
from lightning.pytorch.cli import LightningArgumentParser

from vidpara.cli import COMMANDS, report
from vidpara.cli.recipes import (
    RowRun,
    add_model_arguments,
    add_table_arguments,
    is_table,
    parse_runs,
    parsing,
    run_table,
)
from vidpara.data import ParagraphDataModule
from vidpara.errors import ModelError, SettingError, require_positive, warn
from vidpara.export.results import check_predictions_path, write_submission
from vidpara.models import VidparaModule
from vidpara.models.run_folder import RunFolder, supervising, trainer_settings
from vidpara.paths import check_not_input
from vidpara.pipeline.stage_training import ModelRecipe
from vidpara.runtime import is_main_process
from vidpara.storage.atomic import write_text
from vidpara.storage.text_files import read_text

RECIPE = "recipe.yaml"
_DECODING = ("beams", "block_ngrams", "rerank", "max_generated")
_HEADER = "# lightning.pytorch=="  # Starts a recipe that fit wrote, as it does those that LightningCLI writes.


def run(options: Namespace) -> int:
    """Run the command once, or once for each row and seed, and print the scores."""
    command, runs = options.command, parse(options)
    with redirect_stdout(sys.stderr):  # Lightning's bars and tables are not results.
        if is_table(runs):
            runs = [run for run in runs if command == "fit" or not run.row.hidden]
            result = run_table(runs, lambda run: _Job(command, run).execute(all_scores=True))
        else:
            result = json.dumps(scores, indent=1) if (scores := _Job(command, runs[0]).execute()) else None
    if result and is_main_process():
        print(result)
    return 0


def parse(options: Namespace) -> list[RowRun]:
    """Parse and check the recipe and the flags, without reading any data."""
    runs = parse_runs(_parser(options.command), options.command, options.rest)
    for run in runs:
        config = run.config
        if config.original and (options.command == "fit" or not hasattr(config.model.class_path, "from_original")):
            raise SettingError("--original is for validate, test and predict, with a MemoryParagraphCaptioner.")
        if (is_table(runs) and (config.ckpt_path or config.original)) or (run.name and config.trained):
            raise SettingError("That checkpoint or model is one run's, and rows or seeds mean several. Give only one.")
        if options.command == "fit" and not config.ckpt_path:
            ModelRecipe(**vars(_config_of(run).model)).check()
    return runs


@cache
def _parser(command: str) -> LightningArgumentParser:
    parser = LightningArgumentParser(prog=f"vidpara {command}", description=COMMANDS[command][1], exit_on_error=False)
    parser.add_argument("-c", "--config", action="config", help="A recipe: a YAML file, or a shipped one's name.")
    parser.add_argument("--seed_everything", type=bool | int, default=0, help="Seeds the starting weights and dropout.")
    add_table_arguments(parser)
    add_model_arguments(parser, "model", type[VidparaModule])
    parser.add_subclass_arguments(ParagraphDataModule, "data", required=True)
    parser.add_argument("--output", type=str, default="runs/default", help="The run's folder.")
    parser.add_argument("--monitor", type=str | None, help="The score that chooses the best epoch, such as val/loss.")
    parser.add_argument("--protocol", type=Literal["letters", "tokens"] | None, help="As in vidpara evaluate.")
    parser.add_argument("--trained", type=str | None, help="The model to score, in place of OUTPUT/model.")
    parser.add_argument("--ckpt_path", type=str | None, help="A checkpoint to resume or score, with its own settings.")
    parser.add_argument("--original", type=str, nargs=2, help="Score Song et al.'s own checkpoint and int2word.json.")
    parser.add_lightning_class_args(L.Trainer, "trainer")
    return parser


def _config_of(run: RowRun) -> Any:
    """Return the configuration that would do just this run."""
    config, origin = run.config.clone(), run.row.start_from
    config.output, config.seeds, config.only_rows = str(run.folder()), None, None
    config.seed_everything = config.seed_everything if run.seed is None else run.seed
    config.score_on, config.trained = "val" if run.row.hidden else config.score_on, run.trained(config.trained)
    if origin is None:
        config.model.init_from = run.trained(config.model.init_from)
    else:
        config.model.init_from = str(RunFolder(run.folder(str(origin))).model)
    return config


class _Job:
    """One command in one run's folder. The model is built last, since the data decides its shape."""

    def __init__(self, command: str, run: RowRun) -> None:
        self.command, self.config = command, (config := _config_of(run))
        with parsing(command):
            if (seed := config.seed_everything) is not False:
                config.seed_everything = L.seed_everything(None if seed is True else seed, workers=True)
            built = _parser(command).instantiate(config)
        self.data, self.recipe = built.data, ModelRecipe(**vars(config.model))
        self.folder = RunFolder(config.output, config.monitor)
        settings = vars(built.trainer)
        given = settings["callbacks"] or []
        settings["callbacks"] = [*(given if isinstance(given, list) else [given]), self.folder]
        settings["default_root_dir"] = settings["default_root_dir"] or config.output
        if settings["max_epochs"] is None and settings["max_steps"] < 0:  # Lightning would take 1,000.
            settings["max_epochs"] = self.recipe.class_path.default_epochs
        with trainer_settings():
            self.trainer = L.Trainer(**settings)

    def execute(self, all_scores: bool = False) -> dict[str, float]:
        """Return the scores. After ``fit`` that is the best epoch's monitored score, unless more are asked for."""
        if self.command != "fit":
            return self._score(self.command, self._chosen_model)
        if self.config.score_on == "test":
            self.data.examples("test")  # Refuse a missing split, or a file in the way, before training.
            self._predictions_path("test")
            self._fit()
            return self._score("test", lambda: self.recipe.class_path.from_pretrained(self.folder.model))
        monitored = self._fit()
        return _without_split(self.folder.best_scores or monitored) if all_scores else monitored

    def _fit(self) -> dict[str, float]:
        if checkpoint := self.config.ckpt_path:
            model, origin = self.recipe.class_path._load_checkpoint(Path(checkpoint), {}), ""
        else:
            model, origin = self.recipe.build(self.data)
        model.protocol = self.config.protocol or model.protocol
        self.folder.fit(self.trainer, model, self.data, origin, ckpt_path=checkpoint)
        if self.trainer.is_global_zero:
            self._write_recipe()
            report(f"the best model is in {self.folder.model}.")
        return {self.folder.monitor or model.monitor: self.folder.best} if math.isfinite(self.folder.best) else {}

    def _write_recipe(self) -> None:
        path, text = self.folder.folder / RECIPE, _parser("fit").dump(self.config, skip_default=True)
        if path.exists() and not read_text(path).startswith(_HEADER):
            warn(f"{path}: vidpara did not write this file, so it is kept, and this run's recipe is not saved.")
        else:
            write_text(path, f"{_HEADER}{L.__version__}\n{text}")

    def _score(self, command: str, load: Callable[[], VidparaModule]) -> dict[str, float]:
        path, model, predicts = self._predictions_path(command), load(), command == "predict"
        model.protocol = self.config.protocol or model.protocol
        _decode_as_asked(model, self.recipe.init_args)
        with supervising(self.trainer):
            scores = getattr(self.trainer, command)(model, self.data, **{} if predicts else {"verbose": False})
        if self.trainer.is_global_zero:
            paths = write_submission(path, model.outputs)
            report(f"the predictions are in {' and '.join(map(str, paths))}.")
        return {} if predicts else _without_split(scores[0])

    def _chosen_model(self) -> VidparaModule:
        """Load a trained model as it was saved. Building one here would rebuild its vocabulary."""
        module_class: Any = self.recipe.class_path
        if self.config.original:
            unrecorded = {name: value for name, value in self.recipe.init_args.items() if name == "heads"}
            return module_class.from_original(*self.config.original, **unrecorded)
        if self.config.ckpt_path:
            return module_class._load_checkpoint(Path(self.config.ckpt_path), {})
        if self.config.trained or self.folder.model.exists():
            return module_class.from_pretrained(self.config.trained or self.folder.model)
        raise ModelError(f"{self.folder.model}: there is no trained model. Run vidpara fit, or give --trained DIR.")

    def _predictions_path(self, command: str) -> Path:
        path = self.folder.folder / f"{command}.json"
        arguments = vars(self.config.data.get("init_args") or Namespace()).values()
        values = [value for argument in arguments for value in (argument if isinstance(argument, list) else [argument])]
        inputs = [Path(value) for value in values if isinstance(value, str | os.PathLike) and value]
        # A data folder may merely contain the run's folder.
        check_not_input(path, [given for given in inputs if given.resolve() not in path.parent.resolve().parents])
        check_predictions_path(path)
        return path


def _decode_as_asked(model: VidparaModule, asked: dict[str, Any]) -> None:
    """Give a trained model those of a recipe's settings that need no new training."""
    changed = {name: asked[name] for name in _DECODING if name in asked and asked[name] != model.hparams.get(name)}
    model.check_hparams(changed)
    require_positive(**{name: value or None for name, value in changed.items()})
    if "beams" in changed and "rerank" in model.hparams:  # A saved reranker would take the place of the beams.
        changed.setdefault("rerank", 0)
    model.hparams.update(changed)


def _without_split(scores: dict[str, float]) -> dict[str, float]:
    return {name.split("/", 1)[-1]: score for name, score in scores.items()}
