# A useful English parser in under 15 minutes on two CPU cores. It takes the same number of steps on any treebank.
model:
  class_path: SpanClassifier
  init_args:
    encoder:
      name: intfloat/e5-small-v2
      layers: 6
      freeze_embeddings: true
      dropout: 0.0
      attention_dropout: 0.0
    head:
      length_embeddings: 64
      neighbours: true
    optimizer:
      lr: 3.0e-4
      head_lr: 1.5e-3
      schedule: linear
      warmup_steps: 200
data:
  class_path: TreebankDataModule
  init_args:
    name: craft
    batch_tokens: 384
trainer:
  max_steps: 1600
  max_epochs: -1
  val_check_interval: 800
  check_val_every_n_epoch: null
  gradient_clip_val: 1.0
