"""The published tables: their cells, running the missing ones, and printing ours beside theirs."""
