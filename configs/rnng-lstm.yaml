# Stack on a generative rnng- config for its sequential baseline, with the same size, data and training.
model:
  class_path: LSTMLanguageModel
