title: "Beyond the paper: learned charts, with every split or with a few"
note: >-
  The first F1 is that of the T - 1 best spans, with the paper's best in brackets. The others are of the decoded trees.
metrics:
  test_raw_f1: Best spans
  test_f1: Trees
  test_31-40_f1: 31-40 words
  test_41-60_f1: 41-60 words
  test_delta_lp: Δlp
rows:
  Learned chart, 100 rules:
    name: learned-chart-100
    configs: [pcfg-learned-chart]
    data.grammar: "{configs}/paper/rules100.pcfg"
    published: {test_raw_f1: 99.06}
  Learned chart, 400 rules:
    name: learned-chart-400
    configs: [pcfg-learned-chart]
    data.grammar: "{configs}/paper/rules400.pcfg"
    trainer.max_steps: 12000
    published: {test_raw_f1: 91.07}
  Learned chart, 800 rules:
    name: learned-chart-800
    configs: [pcfg-learned-chart]
    data.grammar: "{configs}/paper/rules800.pcfg"
    published: {test_raw_f1: 81.78}
  Learned splits, 400 rules:
    name: learned-splits-400
    configs: [pcfg-learned-splits]
    data.grammar: "{configs}/paper/rules400.pcfg"
    published: {test_raw_f1: 91.07}
  Learned splits, 800 rules:
    name: learned-splits-800
    configs: [pcfg-learned-splits]
    data.grammar: "{configs}/paper/rules800.pcfg"
    published: {test_raw_f1: 81.78}
