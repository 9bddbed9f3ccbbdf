"""vidpara's own files: atomic writes, saved models, the hub, output folders and features."""
