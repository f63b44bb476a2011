"""A minimal training loop for auxiliary networks: the flow sampler and the feature extractor."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Literal

import torch
from torch import Tensor, nn

from vae.training import flat_parameters
from vae.training.optimizers import Adam, Soap, locate_weight_matrices


def iter_learning_rates(
    peak_lr: float, warmup_steps: int, step_count: int, max_seconds: float = math.inf
) -> Iterator[float]:
    """Yield a linear warmup and then a linear decay, which reaches 0 at `step_count` or `max_seconds` if earlier."""
    start_time = time.monotonic()
    for step in range(step_count):
        progress = max(step / step_count, (time.monotonic() - start_time) / max_seconds)
        if progress >= 1:
            return
        yield peak_lr * min((step + 1) / warmup_steps, 1 - progress)


@torch.enable_grad()
def minimize_loss(
    compute_batch_loss: Callable[[], Tensor],
    network: nn.Module,
    learning_rates: Iterable[float],
    optimizer_name: Literal["soap", "adam"],
    compute_dtype: torch.dtype = torch.float32,
) -> int:
    """Train `network` in place, with one optimizer step per learning rate, and return the number of steps.

    The parameters have `compute_dtype` during training, and float32 afterwards.
    """
    parameters = list(network.parameters())
    master_weights = flat_parameters.flatten_parameters(parameters, torch.float32)
    compute_weights = flat_parameters.flatten_parameters(parameters, compute_dtype)
    flat_gradient = torch.zeros_like(compute_weights)
    optimizer = (
        Soap(master_weights, 0, locate_weight_matrices(parameters), compute_dtype, rotate_first=True)
        if optimizer_name == "soap"
        else Adam(master_weights, 0)
    )
    gradient_views, global_step = flat_parameters.create_views(flat_gradient, parameters), 0
    for global_step, lr in enumerate(learning_rates, start=1):
        for view, gradient in zip(gradient_views, torch.autograd.grad(compute_batch_loss(), parameters), strict=True):
            view.copy_(gradient)
        optimizer.before_step(flat_gradient, lr, global_step)
        optimizer.update(flat_gradient)
        optimizer.after_step(global_step)
        compute_weights.copy_(master_weights)
    for parameter, view in zip(parameters, flat_parameters.create_views(master_weights, parameters), strict=True):
        parameter.data = view.clone()
    return global_step
