"""A sequence-to-sequence model that rewrites captions or a transcript."""
