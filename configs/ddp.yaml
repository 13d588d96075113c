# Stack on any config to train on all of the machine's GPUs, or on the processes that torchrun or srun has started.
# A step then has data.batch_tokens from each. On CPUs, give the number of processes as --trainer.devices.
trainer:
  strategy: ddp
  devices: auto
