# Stack on rnng-ptb to open each phrase after its first child, which makes the word-by-word search far faster.
model:
  class_path: GenerativeRNNG
  init_args:
    network:
      order: in-order
