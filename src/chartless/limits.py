"""Sizes above which input is refused at once, before it can exhaust time or memory."""

MAX_WORDS = 2_000
MAX_DEPTH = 5_000
MAX_LINE = 1_000_000
MAX_SUBWORDS = 20_000
MAX_WORD_LENGTH = 1_000

# A grammar of any size loads. These bound the work that is then done with it: see docs/reference/limits.md.
MAX_CHART_CELLS = 200_000_000
MAX_CHART_STEPS = 2_000_000_000_000
MAX_TABLE_CELLS = 100_000_000
MAX_LENGTH_STEPS = 100_000_000_000
MAX_RANDOM_GRAMMAR = 2_000_000
MAX_EM_WORK = 2_000_000_000
MAX_TRAINING_SYMBOLS = 10_000
