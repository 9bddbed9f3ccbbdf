"""``vidpara fit-pipeline``."""

import sys
from argparse import Namespace
from contextlib import nullcontext, redirect_stdout
from functools import cache
from typing import Any

from jsonargparse import ArgumentParser

from vidpara.cli import COMMANDS, report
from vidpara.cli.recipes import (
    RowRun,
    add_model_arguments,
    add_table_arguments,
    is_table,
    merged,
    parse_runs,
    parsing,
    run_table,
)
from vidpara.data import ParagraphDataModule
from vidpara.errors import SettingError, StorageError, reason
from vidpara.export.results import check_predictions_path
from vidpara.models import VidparaModule
from vidpara.pipeline import Pipeline
from vidpara.pipeline.fitting import score_pipeline
from vidpara.pipeline.roles import ROLES
from vidpara.pipeline.stage_training import ModelRecipe, check_trainer_options
from vidpara.runtime import is_main_process, rank_and_world_size
from vidpara.storage.atomic import locked
from vidpara.storage.saved_format import CONFIG

SHARED_STAGES = "_stages"  # Rows train a stage once if they have it in common.


def run(options: Namespace) -> int:
    """Train the pipeline once, or once for each row and seed, and then print a table of the scores."""
    runs = parse(options)
    with redirect_stdout(sys.stderr):  # Lightning's bars and tables are not results.
        if not is_table(runs):
            _fit(runs[0], _data(runs[0]))
            return 0
        table = run_table(runs, _fit_and_score)
    if table and is_main_process():
        print(table)
    return 0


def parse(options: Namespace) -> list[RowRun]:
    """Parse and check the recipe and the flags, without reading any data."""
    runs = parse_runs(_parser(), "fit-pipeline", options.rest)
    for run in runs:
        config = run.config
        if run.row.start_from is not None:
            raise SettingError(
                f"The row {run.name} needs no start_from: a pipeline's rows share their stages. Omit it."
            )
        check_trainer_options({name: value for name, value in config.trainer.items() if name not in ROLES})
        Pipeline.check_options(config.pipeline)
        for role in ROLES:
            check_trainer_options(config[role].trainer)
            if recipe := _model_recipe(config[role]):
                recipe.check()
            elif "class_path" in (own := merged({}, run.row.changes).get(role) or {}):
                config[role].init_args = own.get("init_args", {})  # The others are for the module that it replaces.
    return runs


@cache
def _parser() -> ArgumentParser:
    parser = ArgumentParser(prog="vidpara fit-pipeline", description=COMMANDS["fit-pipeline"][1], exit_on_error=False)
    parser.add_argument("-c", "--config", action="config", help="A recipe: a YAML file, or a shipped one's name.")
    parser.add_subclass_arguments(ParagraphDataModule, "data", required=True)
    for role in ROLES:
        add_model_arguments(parser, role, type[object] | None)
        parser.add_argument(f"--{role}.trainer", type=dict[str, Any], default={}, help="Trainer settings, batch_size.")
    parser.add_argument("--trainer", type=dict[str, Any], default={}, help="Trainer settings for every stage.")
    parser.add_argument("--pipeline", type=dict[str, Any], default={}, help="Pipeline's other arguments.")
    parser.add_argument("--cross_fit", type=int, default=0, help="The number of folds, or 0 for none.")
    parser.add_argument("--tune", type=bool, default=True, help="Tune λ and the sentence count on validation.")
    parser.add_argument("--output", type=str, default="runs/pipeline", help="The run's folder.")
    parser.add_argument(
        "--seed_everything",
        type=int | None,
        help="Seeds the starting weights and dropout (default: data.seed).",
    )
    add_table_arguments(parser)
    return parser


def _data(run: RowRun) -> ParagraphDataModule:
    with parsing("fit-pipeline"):
        return _parser().instantiate(run.config).data


def _fit_and_score(run: RowRun) -> dict[str, float]:
    data, split = _data(run), run.config.score_on
    data.examples(split)  # Refuse a missing split, or a file in the way, before training.
    check_predictions_path(predictions := run.folder() / f"{split}.json")
    return score_pipeline(_fit(run, data), data, split, predictions)


def _fit(run: RowRun, data: ParagraphDataModule) -> Pipeline:
    config, saved = run.config.clone(), run.folder() / "pipeline"
    folder = run.folder(SHARED_STAGES if run.name else "")
    if (saved / CONFIG).exists() and not any(folder.glob("*-" + "[0-9a-f]" * 16)):  # A run leaves stages or candidates.
        raise StorageError(
            f"{saved}: no run in this folder saved it, and this one would replace it. Choose another --output."
        )
    for role in ROLES:
        config[role].init_from = run.trained(config[role].init_from)
    try:
        stages = {role: stage for role in ROLES if (stage := _stage(config[role])) is not None}
        pipeline = Pipeline(**stages, **config.pipeline)
    except TypeError as error:
        raise SettingError(f"The recipe's arguments do not fit ({reason(error)}). Check their names.") from None
    trainer = config.trainer | {role: config.trainer.get(role, {}) | config[role].trainer for role in ROLES}
    kept = [role for role in stages if config[role].class_path is None]
    seed = config.seed_everything if run.seed is None else run.seed
    with locked(folder) if rank_and_world_size()[0] == 0 else nullcontext():
        pipeline.fit(data, trainer, folder=folder, cross_fit=config.cross_fit, tune=config.tune, keep=kept, seed=seed)
        pipeline.save_pretrained(saved)
    if is_main_process():
        report(f"the pipeline is in {saved}.")
    return pipeline


def _stage(config: Any) -> Any:
    """Make a module to train, a stage with nothing to train or, with no class, a saved stage to use as it is."""
    if config.class_path is None:
        return config.init_from
    return _model_recipe(config) or config.class_path(**config.init_args)


def _model_recipe(config: Any) -> ModelRecipe | None:
    if config.class_path is None or not issubclass(config.class_path, VidparaModule):
        return None
    return ModelRecipe(config.class_path, config.preset, config.init_from, config.init_args)
