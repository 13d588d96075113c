title: "Table 5: speed against CKY at 400 rules, with Table 11's gradient decoding"
note: >-
  From words to trees. The paper's rates, in brackets, are from an RTX A6000. The models have the paper's size and
  untrained weights, which does not change their work. The paper does not say which variant it timed without gradient
  decoding.
settings: {trainer.max_steps: 0, data.train_size: 100, data.dev_size: 0}
metrics: {rate: Sentences/s, megabytes: Peak MB}
timed: &timed
  name: speed-400
  lengths: [10, 20, 40, 80]
  published:
    torch-struct, batch 32: {rate: "698"}
    torch-struct, batch 64: {rate: "1,162"}
    torch-struct, batch 128: {rate: "1,576"}
    SL, fp32, batch 32: {rate: "1,817"}
    SL, fp32, batch 64: {rate: "2,132"}
    SL, fp32, batch 128: {rate: "2,161"}
    SL + GD, fp32, batch 32: {rate: "1,111"}
    SL + GD, fp32, batch 64: {rate: "1,524"}
    SL + GD, fp32, batch 128: {rate: "1,632"}
scales:
  cpu: {timed: {<<: *timed, batches: 2, lengths: [10, 20, 40]}}
  gpu: {timed: {<<: *timed, batches: 16}}
  paper: {}
rows:
  SL: {name: SL, cell: untrained-shared-layers, configs: [paper/shared-layers-400]}
  SL + GD: {name: SL + GD, cell: untrained-gradient-decoding, configs: [paper/gradient-decoding-400]}
