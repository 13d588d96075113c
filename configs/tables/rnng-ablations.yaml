title: "RNNG ablations: the generative model without each of its three summaries, and with gated attention"
note: The slides say that leaving out the stack is harmful, and that the stack alone is slightly better than all three.
cell: rnng-{row}-{column}
columns:
  CRAFT: {cell: "rnng-{row}"}
# rnng-quick would otherwise end by the clock.
settings: {trainer.max_time: null}
scales:
  cpu:
    treebanks: [craft]
    metrics: {val_f1: Dev F1, val_perplexity: Dev perplexity}
  paper:
    treebanks: [ptb]
    metrics: {val_f1: Dev F1, test_f1: Test F1, val_perplexity: Dev perplexity, test_perplexity: Test perplexity}
rows:
  All three summaries: &generative
    name: generative
    scales: {cpu: {configs: [rnng-quick], model.optimizer.algorithm: adamw}, paper: {configs: [rnng-ptb]}}
    scoring_needs: {model.proposal: Discriminative RNNG}
    published: {test_f1: {ptb: 93.3}, test_perplexity: {ptb: 105.2}}
  No history: {<<: *generative, name: no-history, model.network.history: false, published: {}}
  No words: {<<: *generative, name: no-words, model.network.words: false, published: {}}
  No stack: {<<: *generative, name: no-stack, model.network.stack: false, published: {}}
  Stack only: &stack-only
    <<: *generative
    name: stack-only
    model.network.history: false
    model.network.words: false
    published: {test_f1: {ptb: 93.6}}
  Stack only, gated attention: {<<: *stack-only, name: gated, model.network.composition: gated, published: {}}
  Discriminative RNNG:
    name: discriminative
    scales: {cpu: {configs: [rnng-discriminative]}, paper: {configs: [rnng-ptb-discriminative]}}
    shown: false
