# Add after a pcfg- config to shrink it to what one CPU core trains in about ten minutes.
# It makes one pass over 200,000 sentences, so every model sees the same data. Gradient decoding takes twice as long.
model:
  init_args:
    encoder:
      layers: 6
      width: 96
      heads: 4
      positions: relative
      dropout: 0.0
      attention_dropout: 0.0
    optimizer:
      lr: 2.5e-3
      schedule: linear
      warmup_steps: 100
data:
  init_args:
    train_size: 200000
    batch_tokens: 640
trainer:
  max_time: null
  max_steps: -1
  max_epochs: 1
  val_check_interval: 0.2
  accumulate_grad_batches: 1
