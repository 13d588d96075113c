title: "RNNG language modelling: perplexity against a 5-gram model and an LSTM"
note: >-
  Perplexities compare only under one vocabulary, and ours is not the published one. On PTB, 105.2 corrects the slides'
  102.4.
cell: rnng-{row}-{column}
columns:
  CRAFT: {cell: "rnng-{row}"}
# rnng-quick would otherwise end by the clock.
settings: {trainer.max_time: null}
scales:
  cpu: {treebanks: [craft], metrics: {val_perplexity: Dev perplexity}}
  paper: {treebanks: [ptb, ctb], metrics: {val_perplexity: Dev perplexity, test_perplexity: Test perplexity}}
rows:
  Kneser-Ney 5-gram:
    name: ngram
    scales: {cpu: {configs: [rnng-quick, rnng-ngram]}, paper: {configs: [rnng-ptb, rnng-ngram]}}
    published: {test_perplexity: {ptb: 169.3, ctb: 255.2}}
  LSTM:
    scales:
      cpu: {configs: [rnng-quick, rnng-lstm], model.optimizer.algorithm: adamw}
      paper: {configs: [rnng-ptb, rnng-lstm]}
    published: {test_perplexity: {ptb: 113.4, ctb: 207.3}}
  Generative RNNG:
    name: generative
    scales: {cpu: {configs: [rnng-quick], model.optimizer.algorithm: adamw}, paper: {configs: [rnng-ptb]}}
    scoring_needs: {model.proposal: Discriminative RNNG}
    published: {test_perplexity: {ptb: 105.2, ctb: 171.9}}
  Discriminative RNNG:
    name: discriminative
    scales: {cpu: {configs: [rnng-discriminative]}, paper: {configs: [rnng-ptb-discriminative]}}
    shown: false
