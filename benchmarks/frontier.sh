#!/usr/bin/env bash
# The plot and table of F1 against speed in docs/results/treebanks.md. It needs that page's runs/craft and
# runs/craft-long, and train.trees, dev.trees, peers/ and peers-minilm.json from docs/results/speed.md.
set -euo pipefail

quick="chartless fit --config treebank-quick"
$quick --model.encoder.name sentence-transformers/all-MiniLM-L6-v2 --trainer.max_steps 1200 --output runs/minilm
$quick --model.encoder.name google-bert/bert-base-uncased --model.encoder.layers 12 --model.optimizer.lr 1e-4 \
  --model.optimizer.warmup_steps 40 --trainer.max_steps 300 --output runs/bert-base
distil="chartless fit --config distil --model.teacher runs/craft"
$distil --output runs/student
$distil --model.encoder.layers 4 --trainer.max_steps 2000 --output runs/student-4
for peer in benepar supar; do
  python benchmarks/peers/accuracy.py $peer train.trees dev.trees --peers-python peers/bin/python --output $peer.trees
done
python benchmarks/frontier.py dev.trees MiniLM=runs/minilm bert-base=runs/bert-base treebank-quick=runs/craft \
  treebank-long=runs/craft-long "distil, 4 layers=runs/student-4" distil=runs/student \
  --peers benepar=benepar.trees supar=supar.trees --peer-timings peers-minilm.json --output frontier.json
