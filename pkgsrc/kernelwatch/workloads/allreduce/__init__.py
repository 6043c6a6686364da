"""A sum over ranks with torch.distributed: gloo on the CPU, NCCL with a GPU for each rank."""
