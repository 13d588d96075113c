"""Running an experiment that a YAML file describes: a table of cells, each of which is one training run per seed."""
