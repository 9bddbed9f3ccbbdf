"""``vidpara fit``, ``validate``, ``test`` and ``predict``, with the parser and the recipes of ``LightningCLI``."""

import json
import math
import os
import sys
from argparse import Namespace
from contextlib import redirect_stdout
from functools import cache
from pathlib import Path
from typing import Any

import lightning as L
from lightning.pytorch.cli import LightningArgumentParser

from vidpara.cli import COMMANDS, report
from vidpara.cli.recipes import add_model_arguments, add_seed_arguments, inline_recipes, parsing
from vidpara.data import ParagraphDataModule
from vidpara.errors import ModelError, SettingError, warn
from vidpara.models import VidparaModule
from vidpara.models.run_folder import RunFolder, supervising, trainer_settings
from vidpara.pipeline.recipe import ModelRecipe
from vidpara.runtime import is_main_process
from vidpara.storage.atomic import write_text
from vidpara.storage.inputs import check_not_input
from vidpara.storage.submission import write_submission
from vidpara.storage.text_files import read_text
from vidpara.training.repeats import check_seeds, for_seed, seed_folder, seed_table
from vidpara.training.run_record import RECIPE

_HEADER = "# lightning.pytorch=="  # Starts a recipe that fit wrote, as it does those that LightningCLI writes.


def run(options: Namespace) -> int:
    """Run the command once, or once for each seed, and print the scores."""
    command, config = options.command, parse(options)
    with redirect_stdout(sys.stderr):  # Lightning's bars and tables are not results.
        if config.seeds:
            by_seed = {seed: _Job(command, _with_seed(config, seed)).run(all_scores=True) for seed in config.seeds}
            result = seed_table(by_seed, config.table) if all(by_seed.values()) else None
        else:
            result = json.dumps(scores, indent=1) if (scores := _Job(command, config).run()) else None
    if result and is_main_process():
        print(result)
    return 0


def parse(options: Namespace) -> Any:
    """Parse and check the recipe and the flags, without reading any data."""
    with parsing(options.command):
        config = _parser(options.command).parse_args(inline_recipes(options.rest))
    if options.command == "fit" and not config.ckpt_path:
        ModelRecipe(**vars(config.model)).check()
    check_seeds(config.seeds or [])
    if config.seeds and config.ckpt_path:
        raise SettingError("--ckpt_path is one run's checkpoint, and --seeds means several runs. Give only one.")
    return config


@cache
def _parser(command: str) -> LightningArgumentParser:
    parser = LightningArgumentParser(prog=f"vidpara {command}", description=COMMANDS[command][1], exit_on_error=False)
    parser.add_argument("-c", "--config", action="config", help="A recipe: a YAML file, or a shipped one's name.")
    parser.add_argument("--seed_everything", type=bool | int, default=0, help="Seeds the starting weights and dropout.")
    add_seed_arguments(parser)
    add_model_arguments(parser, "model", type[VidparaModule])
    parser.add_subclass_arguments(ParagraphDataModule, "data", required=True)
    parser.add_argument("--output", type=str, default="runs/default", help="The run's folder.")
    parser.add_argument("--monitor", type=str | None, help="The score that chooses the best epoch, such as val/loss.")
    parser.add_argument("--trained", type=str | None, help="The model to score, in place of OUTPUT/model.")
    parser.add_argument("--ckpt_path", type=str | None, help="A checkpoint to resume or score, with its own settings.")
    parser.add_lightning_class_args(L.Trainer, "trainer")
    return parser


def _with_seed(config: Any, seed: int) -> Any:
    """Return the configuration of one of several seeds."""
    config = config.clone()
    config.seeds, config.seed_everything, config.output = None, seed, str(seed_folder(config.output, seed))
    config.model.init_from, config.trained = for_seed(config.model.init_from, seed), for_seed(config.trained, seed)
    return config


class _Job:
    """One command in one run's folder. The model is built last, since the data decides its shape."""

    def __init__(self, command: str, config: Any) -> None:
        self.command, self.config = command, config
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

    def run(self, all_scores: bool = False) -> dict[str, float]:
        """Return the scores. After ``fit`` that is the best epoch's monitored score, unless `all_scores` is set."""
        if self.command != "fit":
            return _without_split(self._score())
        monitored = self._fit()
        return _without_split(self.folder.best_scores or monitored) if all_scores else monitored

    def _fit(self) -> dict[str, float]:
        if checkpoint := self.config.ckpt_path:
            model, origin = self.recipe.class_path._load_checkpoint(Path(checkpoint), {}), ""
        else:
            model, origin = self.recipe.build(self.data)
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

    def _score(self) -> dict[str, float]:
        """Run a trained model as it was saved. Building one here would rebuild its vocabulary."""
        module_class, predicts = self.recipe.class_path, self.command == "predict"
        path = self.folder.folder / f"{self.command}.json"
        check_not_input(path, self._data_files())
        if self.config.ckpt_path:
            model = module_class._load_checkpoint(Path(self.config.ckpt_path), {})
        elif self.config.trained or self.folder.model.exists():
            model = module_class.from_pretrained(self.config.trained or self.folder.model)
        else:
            raise ModelError(f"{self.folder.model}: there is no trained model. Run vidpara fit, or give --trained DIR.")
        with supervising(self.trainer):
            scores = getattr(self.trainer, self.command)(model, self.data, **{} if predicts else {"verbose": False})
        if self.trainer.is_global_zero:
            paths = write_submission(path, model.outputs)
            report(f"the predictions are in {' and '.join(map(str, paths))}.")
        return {} if predicts else scores[0]

    def _data_files(self) -> list[Path]:
        """List the paths among the data's arguments, except folders that merely contain the run's folder."""
        values = vars(self.config.data.get("init_args") or Namespace()).values()
        paths = [Path(value) for value in values if isinstance(value, str | os.PathLike) and value]
        return [path for path in paths if path.resolve() not in self.folder.folder.resolve().parents]


def _without_split(scores: dict[str, float]) -> dict[str, float]:
    return {name.split("/", 1)[-1]: score for name, score in scores.items()}
