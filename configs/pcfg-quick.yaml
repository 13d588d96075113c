# A small transformer learns a random 100-rule grammar, in under 5 minutes on two CPU cores.
model:
  class_path: Transformer
  init_args:
    encoder:
      layers: 4
      width: 64
      heads: 4
      positions: relative
      dropout: 0.0
      attention_dropout: 0.0
    head:
      length_embeddings: 32
      neighbours: true
    optimizer:
      algorithm: muon
      lr: 7.0e-3
      schedule: linear
      warmup_steps: 50
data:
  class_path: PCFGDataModule
  init_args:
    binary_rules: 100
    grammar_seed: 0
    train_size: 150000
    batch_tokens: 1280
trainer:
  max_steps: 2200
  # A slow machine takes fewer steps: the learning rate falls to 0 by this time limit.
  max_time: "00:00:03:30"
  max_epochs: -1
  gradient_clip_val: 1.0
  callbacks:
    - class_path: chartless.callbacks.CKYBenchmark
      init_args:
        # Timing torch-struct would add minutes. `chartless benchmark` includes it.
        torch_struct: false
