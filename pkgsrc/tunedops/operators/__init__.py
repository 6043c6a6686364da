"""The operators under autograd and `torch.compile`, and the checks of their operands."""
