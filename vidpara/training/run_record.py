"""The name of a run's recipe."""

RECIPE = "recipe.yaml"
