"""Song et al.'s one-stage captioner with dynamic video memories."""
