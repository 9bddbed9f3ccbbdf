"""Networks in plain PyTorch: tensors in, tensors out. Masks are true where the data is real."""
