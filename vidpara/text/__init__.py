"""Text with no model in it: tokens, n-grams, overlap scores and sentence selection."""
