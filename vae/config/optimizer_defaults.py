"""The values of `auto` for one combination of network and optimizer."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field


@dataclass(frozen=True)
class OptimizerDefaults:
    """The tuned values of the training settings that default to `auto`. The aliases are the stored keys."""

    lr: float
    batch_size: int
    warmup_steps: int
    double_batch_after: int = 0
    min_batch_size: Annotated[int, Field(alias="smallest_batch")] = 1
    """The lower limit when `batch_size` is reduced. An explicit batch size below half of it scales `lr` down."""
    min_steps_per_epoch: Annotated[int, Field(alias="fewest_steps")] = 18
    """For a small data set, `batch_size` is reduced until an epoch has this many steps."""
