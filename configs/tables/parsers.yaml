title: The span parsers at one encoder and one budget
note: Scores on the dev split, each with the parser's default decoder.
cell: "{column}-{row}"
configs: [icon-comparison]
treebanks: [icon]
metrics: {val_f1: F1, val_precision: Precision, val_recall: Recall, val_exact_match: Exact match}
rows:
  Span classifier: {name: classifier, model: SpanClassifier}
  Gradient decoding: {name: gradient, model: GradientDecoding}
  Chart parser: {name: chart, model: ChartParser}
  Tree CRF: {name: crf, model: TreeCRF}
