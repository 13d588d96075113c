# Stack on ddp for large steps in little memory: bf16 for every model, and four batches from each device to a step.
# On GPUs older than Ampere, use --trainer.precision 16-mixed.
trainer:
  precision: bf16-mixed
  accumulate_grad_batches: 4
