"""Sizes above which input is refused at once, before it can exhaust time or memory."""

MAX_WORDS = 2_000
MAX_DEPTH = 5_000
MAX_LINE = 1_000_000
