title: The plain transformer of Table 4 on a CPU, after more and more training
note: Published figures are in brackets. F1 is that of the T - 1 best spans. Each budget is a run of its own.
settings: {data.longer_tests: [40, 60]}
configs: ["paper/transformer-{column}", scale-cpu]
metrics: {test_raw_f1: F1, operations_per_sentence: Operations to train on a sentence}
published:
  test_raw_f1: {100: 98.31, 800: "74.80"}
columns:
  100 rules: {name: 100}
  800 rules: {name: 800}
rows:
  40,000 sentences: {name: budget-40k, data.train_size: 40000, model.optimizer.lr: 1.2e-2}
  150,000 sentences: {name: budget-150k, data.train_size: 150000, model.optimizer.lr: 8e-3}
  # These are Table 4's own cells.
  600,000 sentences: {name: transformer}
