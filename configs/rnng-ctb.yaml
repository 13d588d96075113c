# Stack on rnng-ptb or rnng-ptb-discriminative for the Chinese Treebank. Give your copy as --data.root.
data:
  init_args:
    name: ctb
