# Table 14's grid for random PCFGs, 144 runs: `wandb sweep FILE`, then `wandb agent ID` on each GPU.
# For another variant or grammar, name another cell in the command.
name: table-14-pcfg
project: chartless
method: grid
metric:
  # The paper's F1, of the T - 1 best spans.
  name: best/val_raw_f1
  goal: maximize
parameters:
  model.optimizer.schedule:
    value: constant
  model.optimizer.lr:
    values: [1.0e-4, 1.3e-4, 1.5e-4, 1.7e-4]
  trainer.gradient_clip_val:
    values: [0.3, 0.4, 1.0]
  model.optimizer.weight_decay:
    values: [0.0, 1.0e-3, 1.0e-2]
  model.encoder.attention_dropout:
    values: [0.1, 0.2]
  model.optimizer.warmup_steps:
    values: [2000, 4000]
command:
  - ${env}
  - chartless
  - fit
  - --config=paper/gradient-decoding-800
  # Each run's model stays in its folder, and is not uploaded.
  - --wandb.artifacts=false
  - ${args}
