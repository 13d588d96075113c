title: "Table 13: F1 at 800 rules after pretraining as a masked language model"
note: >-
  Published figures are in brackets. The paper gives one perplexity, and does not say whether its layers were shared.
  Table 4 has the same models without pretraining.
configs: ["paper/{cell}"]
metrics: {test_raw_f1: F1, val_perplexity: Dev perplexity}
scales:
  cpu: {configs: [scale-cpu]}
  gpu: {configs: [scale-gpu]}
  paper: {}
rows:
  Pretraining: &pretraining
    name: pretraining-unshared
    metrics: [val_perplexity]
    scales: {cpu: {data.train_size: 100000}}
    published: {val_perplexity: "92.20"}
  Pretraining + SL:
    <<: *pretraining
    name: pretraining-shared
  Transformer:
    name: pretrained-transformer
    needs: {model.encoder.pretrained: Pretraining}
    data.longer_tests: [40, 60]
    published: {test_raw_f1: 78.14}
  + SL:
    name: pretrained-shared-layers
    needs: {model.encoder.pretrained: Pretraining + SL}
    data.longer_tests: [40, 60]
    scales: {cpu: {model.optimizer.lr: 5e-3}}
    published: {test_raw_f1: 78.88}
  + SL + GD:
    name: pretrained-gradient-decoding
    needs: {model.encoder.pretrained: Pretraining + SL}
    data.longer_tests: [40, 60]
    scales: {cpu: {model.optimizer.lr: 5e-3}}
    published: {test_raw_f1: 80.64}
