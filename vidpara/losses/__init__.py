"""Losses in plain PyTorch: tensors in, a scalar out."""
