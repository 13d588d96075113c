# The large parser from which the shipped `english` is distilled.
model:
  class_path: SpanClassifier
  init_args:
    encoder:
      name: FacebookAI/roberta-large
      layers: 16
      freeze_embeddings: true
      dropout: 0.05
      attention_dropout: 0.0
      int8_training: true
    head:
      length_embeddings: 64
      neighbours: true
    optimizer:
      lr: 7.0e-5
      head_lr: 1.0e-3
      weight_decay: 0.01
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
  max_steps: 1250
  max_epochs: -1
  val_check_interval: 625
  check_val_every_n_epoch: null
  gradient_clip_val: 1.0
