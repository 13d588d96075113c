# A small encoder trained from scratch, as a stand-in for Table 3 on a CPU. Its settings have not been tuned.
# Choose the parser with --model: SpanClassifier, ChartParser or SharedGradientDecoding.
model:
  class_path: SpanClassifier
  init_args:
    encoder:
      layers: 4
      width: 128
      heads: 4
      dropout: 0.1
      attention_dropout: 0.1
    head:
      width: 128
    optimizer:
      lr: 2.0e-3
      weight_decay: 0.0
      schedule: linear
      warmup_steps: 200
data:
  class_path: TreebankDataModule
  init_args:
    name: icon
    batch_tokens: 640
trainer:
  max_steps: 4000
  max_epochs: -1
  val_check_interval: 1000
  check_val_every_n_epoch: null
  gradient_clip_val: 1.0
