# Stack after a pcfg- config to shrink it to what one CPU core trains in minutes.
model:
  init_args:
    encoder:
      layers: 6
      width: 96
      heads: 4
      positions: relative
      dropout: 0.0
      attention_dropout: 0.0
    head:
      width: 96
    optimizer:
      lr: 3.0e-3
      schedule: linear
      warmup_steps: 100
trainer:
  max_steps: 6000
  max_epochs: -1
