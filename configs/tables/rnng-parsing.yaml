title: "RNNG parsing: F1 of the discriminative model, and of the generative one by importance sampling"
note: The slides' 92.4 predates a fix to the composition function; 93.3 is the corrected figure.
cell: rnng-{row}-{column}
columns:
  CRAFT: {cell: "rnng-{row}"}
# rnng-quick would otherwise end by the clock.
settings: {trainer.max_time: null}
scales:
  cpu: {treebanks: [craft], metrics: {val_f1: Dev F1}}
  paper: {treebanks: [ptb], metrics: {val_f1: Dev F1, test_f1: Test F1}}
rows:
  Discriminative RNNG:
    name: discriminative
    scales: {cpu: {configs: [rnng-discriminative]}, paper: {configs: [rnng-ptb-discriminative]}}
    published: {test_f1: {ptb: 89.8}}
  Generative RNNG:
    name: generative
    scales: {cpu: {configs: [rnng-quick], model.optimizer.algorithm: adamw}, paper: {configs: [rnng-ptb]}}
    scoring_needs: {model.proposal: Discriminative RNNG}
    published: {test_f1: {ptb: 93.3}}
