# Table 14's grid for constituency parsing, 192 runs: `wandb sweep FILE`, then `wandb agent ID` on each GPU.
# For another parser or treebank, name another cell in the command, and add --data.root=YOUR_COPY if it needs one.
name: table-14-treebank
project: chartless
method: grid
metric:
  name: best/val_f1
  goal: maximize
parameters:
  model.optimizer.schedule:
    # The paper calls the first "default".
    values: [plateau, linear]
  model.optimizer.lr:
    values: [5.0e-5, 6.0e-5, 7.0e-5, 8.0e-5]
  trainer.gradient_clip_val:
    values: [0.0, 0.2, 0.3, 0.4]
  model.optimizer.weight_decay:
    values: [0.0, 1.0e-3, 1.0e-2]
  model.encoder.attention_dropout:
    values: [0.1, 0.2]
command:
  - ${env}
  - chartless
  - fit
  - --config=paper/craft-classifier
  # Each run's model stays in its folder, and is not uploaded.
  - --wandb.artifacts=false
  - ${args}
