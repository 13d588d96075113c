# The shipped `english-rnng`. recipes/english_rnng.py adds the trees that a parser gave to unlabelled text.
model:
  class_path: GenerativeRNNG
  init_args:
    network:
      width: 320
      layers: 2
      dropout: 0.0
      history: false
      words: false
      composition: gated
      order: in-order
      subwords: 8192
      int8_training: true
    optimizer:
      lr: 4.0e-3
      weight_decay: 0.1
      schedule: linear
      warmup_steps: 100
data:
  class_path: TreebankDataModule
  init_args:
    treebanks:
      - {name: masc}
    batch_tokens: 2000
    max_train_words: 120
trainer:
  max_steps: 7000
  max_epochs: -1
  val_check_interval: 1000
  check_val_every_n_epoch: null
  gradient_clip_val: 5.0
