# Add after a pcfg- config to shrink it to what one CPU core trains in 10 to 30 minutes.
# Every model sees the same stream of about 600,000 sentences. Gradient decoding takes twice as long over it.
model:
  init_args:
    encoder:
      layers: 6
      width: 96
      heads: 6
      positions: relative
      dropout: 0.0
      attention_dropout: 0.0
    optimizer:
      algorithm: muon
      lr: 6.0e-3
      weight_decay: 0.1
      schedule: linear
      warmup_steps: 100
data:
  init_args:
    fresh: true
    train_size: 600000
    batch_tokens: 2048
trainer:
  max_time: null
  max_steps: -1
  max_epochs: 1
  val_check_interval: 0.2
  accumulate_grad_batches: 1
