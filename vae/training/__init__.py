"""The training loop, its optimizers and hardware optimizations, and the training of auxiliary networks."""
