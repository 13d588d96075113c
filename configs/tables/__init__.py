"""The shipped experiments of `chartless reproduce`."""
