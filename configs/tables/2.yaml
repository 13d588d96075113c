title: "Table 2: sentences a second on a treebank's dev split, with and without CKY"
note: >-
  From words to trees in fp32: the median and range of 5 rounds. The paper's rates are from an RTX A6000, and its chart
  parser is the original code, where ours shares the classifier's head and batching.
cell: "{column}-{row}"
metrics: {f1: Dev F1, rate: Sentences/s, slowest: Slowest, fastest: Fastest}
timed:
  published:
    classifier, greedy: {rate: {ptb: "949", ctb: "1,466"}}
    chart, cky: {rate: {ptb: "485", ctb: "704"}}
scales:
  cpu: {treebanks: [icon], configs: [icon-comparison]}
  paper: {treebanks: [ptb, ctb], configs: ["paper/{cell}"]}
# The published table has only two parsers, and at its size the others take hours more to train.
rows:
  classifier: {scales: {cpu: {model: SpanClassifier}}}
  gradient: {scales: {cpu: {model: GradientDecoding}, paper: {shown: false}}}
  chart: {scales: {cpu: {model: ChartParser}}}
  crf: {scales: {cpu: {model: TreeCRF}, paper: {shown: false}}}
