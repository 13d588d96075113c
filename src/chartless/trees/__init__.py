"""Trees: the type, reading, cleaning, finding treebank files, and evalb scoring. Nothing here imports torch."""
