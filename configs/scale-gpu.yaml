# Add after a pcfg- config to train the paper's model in minutes, not hours, on one GPU with bf16.
# Every model sees the same stream of about 4,000,000 sentences, however long that takes.
# Relative positions make it learn much sooner. No sentence is seen twice, so there is no need for dropout.
model:
  init_args:
    encoder:
      positions: both
      dropout: 0.0
      attention_dropout: 0.0
    optimizer:
      lr: 3.0e-4
      schedule: linear
      warmup_steps: 400
data:
  init_args:
    fresh: true
    train_size: 4000000
    batch_tokens: 8192
    eval_batch_tokens: 8192
    num_workers: 10
trainer:
  precision: bf16-mixed
  max_time: null
  max_steps: -1
  max_epochs: 1
  val_check_interval: 0.1
  accumulate_grad_batches: 1
