title: The variants of Table 4 on a small problem, with the same sentences and a tuned rate for each
note: F1 is that of the T - 1 best spans. The paper has no such table.
cell: small-{row}-{column}
# The paper's optimiser.
settings: {model.optimizer.algorithm: adamw}
metrics:
  test_raw_f1: F1
  test_delta_lp: Δlp
  val_loss: Dev loss
  operations_per_sentence: Operations to train on a sentence
search:
  model.optimizer.lr: [0.000625, 0.00125, 0.0025, 0.005, 0.01, 0.02, 0.04, 0.08]
  start: 0.01
rows:
  Transformer: {configs: [pcfg-transformer, scale-small]}
  # Four layers of half the width have as many weights as one shared layer.
  Transformer, half width: {name: narrow, configs: [pcfg-transformer, scale-small], model.encoder.width: 24}
  + SL: {name: shared-layers, configs: [pcfg-shared-layers, scale-small]}
  + SL + CG: {name: copy-gate, configs: [pcfg-copy-gate, scale-small]}
  + SL + GD: {name: gradient-decoding, configs: [pcfg-gradient-decoding, scale-small]}
columns:
  30 rules: {name: low, data.binary_rules: 30}
  200 rules: {name: high, data.binary_rules: 200}
  # Twice the training shows whether stopping early has decided the outcome.
  200 rules, 80 passes: {name: high-doubled, data.binary_rules: 200, trainer.max_epochs: 80}
