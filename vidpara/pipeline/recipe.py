"""Another path to `ModelRecipe`."""

from vidpara.pipeline.stage_training import ModelRecipe as ModelRecipe
