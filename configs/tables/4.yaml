title: "Table 4: F1 and Δlp against CKY's parses under random PCFGs, with Table 10's training times"
note: >-
  Published figures are in brackets. F1 is that of the T - 1 best spans. The grammars follow the paper's recipe, but are
  not its own.
configs: ["paper/{cell}"]
settings: {data.longer_tests: [40, 60]}
metrics: {test_raw_f1: F1, test_delta_lp: Δlp}
scales:
  cpu: {configs: [scale-cpu]}
  gpu: {configs: [scale-gpu]}
  paper: {}
columns:
  100 rules: {name: 100}
  400 rules: {name: 400}
  800 rules: {name: 800}
# A row's rate on a CPU is about half of its best on 40,000 sentences, since longer runs need lower rates.
# The transformer has scale-cpu's own.
rows:
  Transformer:
    published:
      test_raw_f1: {100: 98.31, 400: 87.86, 800: "74.80"}
      test_delta_lp: {100: 0.04, 400: 0.29, 800: 0.45}
      minutes: {400: 11 h}
  + SL:
    name: shared-layers
    scales: {cpu: {model.optimizer.lr: 5e-3}}
    published:
      test_raw_f1: {100: 98.61, 400: 89.89, 800: 79.91}
      test_delta_lp: {100: 0.03, 400: 0.19, 800: 0.29}
      minutes: {400: 7 h}
  + SL + CG:
    name: copy-gate
    scales: {cpu: {model.optimizer.lr: 6e-3}}
    published:
      test_raw_f1: {100: 98.97, 400: 89.43, 800: 78.64}
      test_delta_lp: {100: 0.02, 400: 0.21, 800: 0.31}
      minutes: {400: 6 h}
  + SL + GD:
    name: gradient-decoding
    scales: {cpu: {model.optimizer.lr: 5e-3}}
    published:
      test_raw_f1: {100: 99.06, 400: 91.07, 800: 81.78}
      test_delta_lp: {100: 0.01, 400: 0.17, 800: 0.28}
      minutes: {400: 15 h}
