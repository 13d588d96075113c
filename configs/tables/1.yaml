title: "Table 1: F1 on four treebanks with pretrained encoders, with Table 9's training times"
note: Published figures are in brackets. Those with factored attention are the ones that Kitaev et al. (2019) report.
cell: "{column}-{row}"
scales:
  cpu:
    treebanks: [icon]
    configs: [icon-comparison]
    metrics: {val_f1: Dev F1}
  paper:
    treebanks: [ptb, ctb, german, korean]
    configs: ["paper/{cell}"]
    metrics: {val_f1: Dev F1, test_f1: Test F1}
rows:
  Chart parser, factored attention:
    name: factored
    scales:
      # At the default width, these two layers would be larger than the small encoder below them.
      cpu: {model: ChartParser, model.factored_attention.layers: 2, model.factored_attention.width: 256}
    published:
      test_f1: {ptb: 95.59, ctb: 91.75, german: "90.20", korean: "88.80"}
  Chart parser:
    name: chart
    scales: {cpu: {model: ChartParser}}
    published:
      val_f1: {ptb: 95.61, ctb: 94.23, german: 93.39, korean: 89.74}
      test_f1: {ptb: 95.48, ctb: 92.13, german: 90.32, korean: 88.55}
  Span classifier:
    name: classifier
    scales: {cpu: {model: SpanClassifier}}
    published:
      val_f1: {ptb: "95.50", ctb: 93.17, german: 93.47, korean: 89.74}
      test_f1: {ptb: 95.64, ctb: 90.54, german: 90.13, korean: 89.05}
      minutes: {ptb: 1 h, ctb: 0.5 h, german: 4.5 h, korean: 1.5 h}
  Gradient decoding:
    name: gradient
    scales: {cpu: {model: GradientDecoding}}
    published:
      val_f1: {ptb: 95.07, ctb: 93.75, german: 93, korean: 89.26}
      test_f1: {ptb: 95.16, ctb: 91.25, german: 89.63, korean: 88.46}
      minutes: {ptb: 8 h, ctb: 4.5 h, german: 8.5 h, korean: 2.5 h}
