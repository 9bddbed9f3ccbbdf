site_name: vidpara
site_description: Describe an untrimmed video in a paragraph.

# The site is built from the whole repository, so that the manual's links to cards and examples work in both.
docs_dir: .
site_dir: site
exclude_docs: |
  /tests/
  /site/
  /runs/
  /build/
  /dist/
  /examples/*/
  /vidpara/**/*.*
  !/vidpara/**/*.md
  !/vidpara/**/*.py
  !/vidpara/**/*.yaml
  __pycache__/
not_in_nav: /vidpara/zoo/
validation:
  anchors: warn
  omitted_files: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - same-dir
  - mkdocstrings:
      handlers:
        python:
          options:
            filters: ["!^_"]
            members_order: source
            merge_init_into_class: true
            show_root_heading: true
            show_source: false
            docstring_options:
              warnings: false

nav:
  - README.md
  - Using:
      - docs/captioning.md
      - docs/results-files.md
      - docs/speech.md
      - docs/servers.md
      - docs/summarizing.md
      - docs/zoo.md
      - docs/saving.md
      - examples/README.md
  - Training:
      - docs/fine-tuning.md
      - docs/your-data.md
      - docs/caption-files.md
      - docs/datasets.md
      - docs/training.md
      - docs/recipes.md
      - docs/evaluation.md
  - Models:
      - docs/papers.md
      - vidpara/models/memory/README.md
      - vidpara/models/vpcsum/README.md
      - docs/extending.md
  - Results:
      - docs/results.md
      - docs/results/captioning.md
      - docs/results/vlm.md
      - docs/results/memory.md
      - docs/results/vpcsum.md
      - docs/results/summarizing.md
      - docs/results/speech.md
      - docs/performance.md
  - Reference:
      - docs/api.md
      - docs/reference/pipeline.md
      - docs/reference/models.md
      - docs/reference/data.md
      - docs/reference/metrics.md
  - Project:
      - docs/architecture.md
      - CONTRIBUTING.md
      - CHANGELOG.md
