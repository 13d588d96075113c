# The shipped `english` parser's shape, trained on MASC alone. Distillation starts from it.
model:
  class_path: SpanClassifier
  init_args:
    encoder:
      name: intfloat/e5-small-v2
      layers: 6
      freeze_embeddings: true
      dropout: 0.0
      attention_dropout: 0.0
      int8_training: true
    head:
      length_embeddings: 64
      neighbours: true
      capitals: true
    optimizer:
      lr: 4.0e-4
      head_lr: 1.5e-3
      schedule: linear
      warmup_steps: 100
data:
  class_path: TreebankDataModule
  init_args:
    name: masc
    batch_tokens: 1024
    max_train_words: 120
trainer:
  precision: 32-true
  max_steps: 1144
  max_epochs: -1
  val_check_interval: 1144
  check_val_every_n_epoch: null
  gradient_clip_val: 1.0
