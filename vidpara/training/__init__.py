"""Training runs: what identifies one, the record that its folder keeps, and repeating it."""
