# The 5-gram baseline of `english-rnng`, with the same words and subwords. Train it with recipes/english_rnng.py.
model:
  class_path: KneserNey
  init_args:
    subwords: 8192
data:
  class_path: TreebankDataModule
  init_args:
    treebanks:
      - {name: masc}
    max_train_words: 120
