# The greedy parser that proposes trees to rnng-quick's model, in about the same time.
model:
  class_path: DiscriminativeRNNG
  init_args:
    network:
      width: 128
      layers: 1
      dropout: 0.2
    optimizer:
      lr: 8.0e-3
      schedule: linear
      warmup_steps: 100
data:
  class_path: TreebankDataModule
  init_args:
    name: craft
    batch_tokens: 800
    eval_batch_tokens: 4096
trainer:
  max_epochs: 5
  max_time: "00:00:12:00"
  gradient_clip_val: 5.0
