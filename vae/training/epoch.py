"""The result of one training epoch."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Epoch:
    """The metrics and the duration of one training epoch, and the hardware configuration that it ran on.

    `device`, `precision` and `threads` affect floating-point rounding, so a bit-for-bit reproduction needs them.
    """

    # The field names are JSON keys in checkpoints and in the sweep database.
    metrics: dict[str, float]
    """The training and validation metrics by name, such as `train_loss` and `val_neg_elbo`."""
    seconds: float
    """The wall-clock duration, including validation."""
    device: str
    """The device type, such as `cpu` or `cuda`."""
    precision: str
    """The compute dtype: `float32` or `bfloat16`."""
    threads: int
    """The number of CPU threads."""
    kl_by_latent: list[float] = field(default_factory=list)
    """The validation KL of each latent dimension, in nats per item."""
    by_seed: list[dict[str, float]] = field(default_factory=list)
    """The metrics of each seed, if the trial trains several. `metrics` then contains their means."""
    leader: int = 0
    """The index in `by_seed` of the best seed, whose model represents the trial."""
