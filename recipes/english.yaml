# The last stage of the shipped `english` parser.
# Give --init WARM_UP, --model.teacher TEACHER and --data.unlabelled TEXT.
model:
  class_path: DistilledClassifier
  init_args:
    encoder:
      freeze_embeddings: true
      int8_training: true
    gold_weight: 0.5
    optimizer:
      lr: 3.0e-4
      head_lr: 8.0e-4
      schedule: linear
      warmup_steps: 100
data:
  class_path: TreebankDataModule
  init_args:
    treebanks:
      - {name: masc, weight: 3}
    batch_tokens: 1024
    max_train_words: 120
trainer:
  precision: 32-true
  max_steps: 5000
  max_epochs: -1
  val_check_interval: 2500
  check_val_every_n_epoch: null
  gradient_clip_val: 1.0
