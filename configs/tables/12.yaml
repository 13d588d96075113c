title: "Table 12: test F1 on eight SPMRL treebanks"
note: Published figures are in brackets. Those with factored attention are the ones that Kitaev et al. (2019) report.
cell: "{column}-{row}"
scales:
  cpu:
    treebanks: [icon]
    configs: [icon-comparison]
    metrics: {val_f1: Dev F1}
  paper:
    treebanks: [german, korean, basque, french, hebrew, hungarian, polish, swedish]
    configs: ["paper/{cell}"]
    metrics: {test_f1: Test F1}
rows:
  Chart parser, factored attention:
    name: factored
    scales:
      # At the default width, these two layers would be larger than the small encoder below them.
      cpu: {model: ChartParser, model.factored_attention.layers: 2, model.factored_attention.width: 256}
    published:
      test_f1:
        {german: "90.20", korean: "88.80", basque: "90.70", french: 87.35,
         hebrew: 92.95, hungarian: "94.60", polish: 96.26, swedish: 89.94}
  Span classifier:
    name: classifier
    scales: {cpu: {model: SpanClassifier}}
    published:
      test_f1:
        {german: 90.13, korean: 89.05, basque: 90.93, french: 87.59,
         hebrew: 92.69, hungarian: 94.64, polish: 95.86, swedish: 89.29}
