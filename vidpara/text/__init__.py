"""Text with no model in it: tokens, sentences, the vocabulary and n-gram scores."""
