# Transformer + SL of Table 4, at the paper's size and with its settings for 400 rules (Table 16).
model:
  class_path: SharedLayers
  init_args:
    optimizer:
      lr: 1.3e-4
data:
  class_path: PCFGDataModule
trainer:
  gradient_clip_val: 1.0
