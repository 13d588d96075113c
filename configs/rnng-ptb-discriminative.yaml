# The discriminative RNNG at its original size, on the Penn Treebank. Give your copy as --data.root.
# Adam and the batch size are ours: the original took SGD steps of 0.1, one sentence at a time.
model:
  class_path: DiscriminativeRNNG
  init_args:
    network:
      width: 128
      layers: 2
      dropout: 0.2
    optimizer:
      lr: 1.0e-3
      schedule: plateau
data:
  class_path: TreebankDataModule
  init_args:
    name: ptb
    batch_tokens: 1600
trainer:
  max_epochs: 40
  gradient_clip_val: 5.0
patience: 6
