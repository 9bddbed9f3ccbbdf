"""``vidpara fit-pipeline``."""

import sys
from argparse import Namespace
from contextlib import nullcontext, redirect_stdout
from functools import cache
from pathlib import Path
from typing import Any, Literal

from jsonargparse import ArgumentParser

from vidpara.cli import COMMANDS, report
from vidpara.cli.recipes import add_model_arguments, add_seed_arguments, inline_recipes, parsing
from vidpara.data import ParagraphDataModule
from vidpara.errors import SettingError, reason
from vidpara.models import VidparaModule
from vidpara.pipeline import Pipeline
from vidpara.pipeline.recipe import ModelRecipe
from vidpara.pipeline.roles import ROLES
from vidpara.pipeline.scoring import score_pipeline
from vidpara.pipeline.stage_training import check_trainer_options
from vidpara.runtime import is_main_process, rank_and_world_size
from vidpara.storage.atomic import locked
from vidpara.training.repeats import check_seeds, for_seed, seed_folder, seed_table


def run(options: Namespace) -> int:
    """Train the pipeline once, or once for each seed and then print a table of the scores."""
    config = parse(options)
    with parsing("fit-pipeline"):
        data = _parser().instantiate(config).data
    scores = {}
    with redirect_stdout(sys.stderr):  # Lightning's bars and tables are not results.
        if not config.seeds:
            _fit(config, data, Path(config.output), config.seed_everything)
            return 0
        data.examples(config.score_on)  # Refuse a missing split before training.
        for seed in config.seeds:
            folder, own = seed_folder(config.output, seed), config.clone()
            for role in ROLES:
                own[role].init_from = for_seed(config[role].init_from, seed)
            pipeline = _fit(own, data, folder, seed)
            scores[seed] = score_pipeline(pipeline, data, config.score_on, folder / f"{config.score_on}.json")
    if is_main_process():
        print(seed_table(scores, config.table))
    return 0


def parse(options: Namespace) -> Any:
    """Parse and check the recipe and the flags, without reading any data."""
    with parsing("fit-pipeline"):
        config = _parser().parse_args(inline_recipes(options.rest))
    check_seeds(config.seeds or [])
    check_trainer_options({name: value for name, value in config.trainer.items() if name not in ROLES})
    Pipeline.check_options(config.pipeline)
    for role in ROLES:
        check_trainer_options(config[role].trainer)
        if recipe := _model_recipe(config[role]):
            recipe.check()
    return config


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
    add_seed_arguments(parser)
    parser.add_argument("--score_on", type=Literal["val", "test"], default="val", help="The split for that table.")
    return parser


def _fit(config: Any, data: ParagraphDataModule, folder: Path, seed: int | None) -> Pipeline:
    try:
        stages = {role: stage for role in ROLES if (stage := _stage(config[role])) is not None}
        pipeline = Pipeline(**stages, **config.pipeline)
    except TypeError as error:
        raise SettingError(f"The recipe's arguments do not fit ({reason(error)}). Check their names.") from None
    trainer = config.trainer | {role: config.trainer.get(role, {}) | config[role].trainer for role in ROLES}
    kept = [role for role in stages if config[role].class_path is None]
    seeded: dict[str, Any] = {} if seed is None else {"seed": seed}
    with locked(folder) if rank_and_world_size()[0] == 0 else nullcontext():
        pipeline.fit(data, trainer, folder=folder, cross_fit=config.cross_fit, tune=config.tune, keep=kept, **seeded)
        pipeline.save_pretrained(folder / "pipeline")
    if is_main_process():
        report(f"the pipeline is in {folder / 'pipeline'}.")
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
