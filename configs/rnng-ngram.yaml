# Stack on a generative rnng- config for its interpolated Kneser-Ney 5-gram baseline.
model:
  class_path: KneserNey
