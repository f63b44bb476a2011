"""The defaults for when to train a flow sampler, and for how many steps. This module does not import torch."""

# The default z_dim range for MNIST-like data ends here, so those sweeps spend no time on a sampler.
MAX_Z_DIM_WITHOUT_LEARNED_SAMPLER = 64
_ITEMS_PER_STEP = 64
_MIN_STEPS_PER_EPOCH, _MAX_STEPS = 40, 10_000


def compute_default_sampler_steps(train_count: int, epochs: int) -> int:
    """Return a step count that takes about as long as training the VAE for `epochs` on `train_count` items."""
    return min(_MAX_STEPS, epochs * max(_MIN_STEPS_PER_EPOCH, train_count // _ITEMS_PER_STEP))
