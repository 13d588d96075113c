site_name: chartless
site_description: Neural constituency parsing without CKY, on PyTorch Lightning
# Pages are plain .html files, so the site opens from disk with no server.
use_directory_urls: false
theme:
  name: readthedocs
  navigation_depth: 2
exclude_docs: /tools/
not_in_nav: /repository/
hooks:
  - docs/tools/repository_links.py
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: google
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            merge_init_into_class: true
            members_order: source
            filters: ["!^_"]
nav:
  - index.md
  - Tutorials:
      - tutorials/parse.md
      - tutorials/train.md
      - tutorials/pcfg.md
      - tutorials/corpus.md
      - tutorials/surprisal.md
  - Guides:
      - guides/raw-text.md
      - guides/corpora.md
      - guides/confidence.md
      - guides/spacy.md
      - guides/sharing.md
      - guides/language-models.md
      - guides/treebanks.md
      - guides/trees.md
      - guides/tree-distributions.md
      - guides/scoring.md
      - guides/training.md
      - guides/own-trainer.md
      - guides/gpus.md
      - guides/tracking.md
      - guides/adding-a-model.md
      - guides/grammars.md
      - guides/reproducing.md
  - Reference:
      - reference/commands.md
      - reference/api.md
      - reference/models.md
      - reference/labels.md
      - reference/formats.md
      - reference/limits.md
  - API in full:
      - reference/api/chartless.md
      - reference/api/chartless.lightning_modules.md
      - reference/api/chartless.datamodules.md
      - reference/api/chartless.callbacks.md
      - reference/api/chartless.metrics.md
      - reference/api/chartless.models.md
      - reference/api/chartless.models.spans.md
  - Design:
      - design/architecture.md
      - design/span-parsers.md
      - design/rnng.md
      - design/kernels.md
      - design/papers.md
  - Results:
      - results/english.md
      - results/treebanks.md
      - results/speed.md
      - results/pcfg.md
      - results/learned-charts.md
      - results/rnng.md
      - results/syntax.md
