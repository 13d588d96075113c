# Add after a pcfg- config to shrink both the model and the task, until one CPU core converges in a few minutes.
# As in the paper, training makes many passes over a fixed set of sentences, with dropout.
model:
  init_args:
    encoder:
      layers: 4
      width: 48
      heads: 4
      positions: relative
      dropout: 0.1
      attention_dropout: 0.0
    optimizer:
      algorithm: muon
      lr: 1.0e-2
      schedule: linear
      warmup_steps: 200
data:
  init_args:
    nonterminals: 10
    terminals: 30
    lexical_rules: 36
    binary_rules: 200
    min_length: 5
    max_length: 10
    train_size: 3000
    dev_size: 1000
    test_size: 5000
    batch_tokens: 640
trainer:
  max_epochs: 40
  check_val_every_n_epoch: 4
