title: "Table 3: dev F1 of parsers trained from scratch"
note: Published figures are in brackets. The paper gives no settings for this table, so ours are untuned guesses.
cell: "{column}-scratch-{row}"
metrics: {val_f1: Dev F1}
scales:
  cpu: {treebanks: [icon], configs: [icon-scratch]}
  paper: {treebanks: [ptb, ctb], configs: ["paper/{cell}"]}
rows:
  Chart parser:
    name: chart
    scales: {cpu: {model: ChartParser}}
    published: {val_f1: {ptb: 89.83, ctb: 81.72}}
  Span classifier:
    name: classifier
    scales: {cpu: {model: SpanClassifier}}
    published: {val_f1: {ptb: 90.07, ctb: 80.98}}
  Shared layers, gradient decoding:
    name: shared-gradient
    scales: {cpu: {model: SharedGradientDecoding}}
    published: {val_f1: {ptb: 89.91, ctb: 81.76}}
