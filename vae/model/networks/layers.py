"""Layers that the built-in networks share."""

from typing import override

import torch
from torch import nn

from vae.support.torch_internals import HAS_FAST_LINEAR, fast_linear


def interleave_relus(*layers: nn.Module) -> list[nn.Module]:
    """Return `layers` with a ReLU after each one."""
    return [module for layer in layers for module in (layer, nn.ReLU(inplace=True))]


def zero_parameters(module: nn.Module) -> nn.Module:
    """Set all parameters of `module` to zero in place, and return it."""
    for parameter in module.parameters():
        nn.init.zeros_(parameter)
    return module


class Linear(nn.Linear):
    """An `nn.Linear` that uses a faster oneDNN kernel for float32 inference on a CPU."""

    @override
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if HAS_FAST_LINEAR and torch.is_inference_mode_enabled() and input.is_cpu and input.dtype == torch.float32:
            return fast_linear(input, self.weight, self.bias)
        return super().forward(input)


class Permute(nn.Module):
    """`Tensor.permute` as a layer, so that a dense layer can use a channels-last feature map without a copy."""

    def __init__(self, *order: int) -> None:
        super().__init__()
        self.order = order

    @override
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.permute(self.order)


def create_convolution(axis_count: int, *args: int, transposed: bool = False, **kwargs: object) -> nn.Module:
    """Return a convolution over `axis_count` spatial axes, such as `nn.Conv2d(*args, **kwargs)`."""
    layer: nn.Module = getattr(nn, f"Conv{'Transpose' if transposed else ''}{axis_count}d")(*args, **kwargs)
    return layer


def get_channels_last_format(axis_count: int) -> torch.memory_format:
    """Return the channels-last memory format for 2 or 3 spatial axes, and otherwise the contiguous format."""
    return {2: torch.channels_last, 3: torch.channels_last_3d}.get(axis_count, torch.contiguous_format)
