title: The trials that chose the learning rates of Table 4 on a CPU, and its side experiments
note: F1 is that of the repaired trees on the dev split, at 400 rules unless a row says otherwise.
metrics: {val_f1: Dev F1}
settings: {data.train_size: 20000}
rows:
  Transformer, trial at 1e-3:
    {name: trial-transformer-1e-3, configs: [paper/transformer-400, scale-cpu], model.optimizer.lr: 1e-3}
  Transformer, trial at 2.5e-3:
    {name: trial-transformer-2.5e-3, configs: [paper/transformer-400, scale-cpu], model.optimizer.lr: 2.5e-3}
  Transformer, trial at 6e-3:
    {name: trial-transformer-6e-3, configs: [paper/transformer-400, scale-cpu], model.optimizer.lr: 6e-3}
  + SL, trial at 1e-3:
    {name: trial-shared-layers-1e-3, configs: [paper/shared-layers-400, scale-cpu], model.optimizer.lr: 1e-3}
  + SL, trial at 2.5e-3:
    {name: trial-shared-layers-2.5e-3, configs: [paper/shared-layers-400, scale-cpu], model.optimizer.lr: 2.5e-3}
  + SL, trial at 6e-3:
    {name: trial-shared-layers-6e-3, configs: [paper/shared-layers-400, scale-cpu], model.optimizer.lr: 6e-3}
  + SL + CG, trial at 1e-3:
    {name: trial-copy-gate-1e-3, configs: [paper/copy-gate-400, scale-cpu], model.optimizer.lr: 1e-3}
  + SL + CG, trial at 2.5e-3:
    {name: trial-copy-gate-2.5e-3, configs: [paper/copy-gate-400, scale-cpu], model.optimizer.lr: 2.5e-3}
  + SL + CG, trial at 6e-3:
    {name: trial-copy-gate-6e-3, configs: [paper/copy-gate-400, scale-cpu], model.optimizer.lr: 6e-3}
  + SL + GD, trial at 1e-3:
    {name: trial-gradient-decoding-1e-3, configs: [paper/gradient-decoding-400, scale-cpu], model.optimizer.lr: 1e-3}
  + SL + GD, trial at 2.5e-3:
    {name: trial-gradient-decoding-2.5e-3, configs: [paper/gradient-decoding-400, scale-cpu], model.optimizer.lr: 2.5e-3}
  + SL + GD, trial at 6e-3:
    {name: trial-gradient-decoding-6e-3, configs: [paper/gradient-decoding-400, scale-cpu], model.optimizer.lr: 6e-3}
  + SL + GD, in full at 6e-3: &full
    name: unstable-gradient-decoding-400
    configs: [paper/gradient-decoding-400, scale-cpu]
    model.optimizer.lr: 6e-3
    data.train_size: 200000
  + SL + GD, 800 rules, in full at 6e-3:
    <<: *full
    name: unstable-gradient-decoding-800
    configs: [paper/gradient-decoding-800, scale-cpu]
  + SL, 800 rules, in full at 2.5e-3:
    <<: *full
    name: shared-layers-800-at-2.5e-3
    configs: [paper/shared-layers-800, scale-cpu]
    model.optimizer.lr: 2.5e-3
  + SL, 40 nonterminals, in full at 6e-3:
    <<: *full
    name: shared-layers-40-nonterminals
    configs: [pcfg-shared-layers, scale-cpu]
    data.nonterminals: 40
    data.binary_rules: 400
