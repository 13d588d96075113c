# Stack on a generative rnng- config to open each phrase after its first child, which makes surprisals more accurate.
model:
  class_path: GenerativeRNNG
  init_args:
    network:
      order: in-order
