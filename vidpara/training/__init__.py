"""Training runs: what identifies one, and the record that its folder keeps."""
