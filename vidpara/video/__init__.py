"""Decoding a video's pictures and sound."""
