# A generative RNNG, parser and language model in one, in under 15 minutes on two CPU cores.
model:
  class_path: GenerativeRNNG
  init_args:
    network:
      width: 128
      layers: 1
      dropout: 0.2
    optimizer:
      algorithm: muon
      lr: 8.0e-3
      weight_decay: 0.1
      schedule: linear
      warmup_steps: 100
data:
  class_path: TreebankDataModule
  init_args:
    name: craft
    batch_tokens: 800
trainer:
  max_epochs: 4
  # On a slower machine, or a larger treebank, the schedule ends sooner.
  max_time: "00:00:12:00"
  gradient_clip_val: 5.0
