name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest # It has Java, for METEOR.
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: actions/cache@v4
        with:
          path: ~/.cache/huggingface
          key: models
      - name: Install PyTorch without CUDA
        run: |
          python -m venv .venv
          .venv/bin/pip install torch torchvision --index-url https://download.pytorch.org/whl/cpu
      - run: bash .ci/run
