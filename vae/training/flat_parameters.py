"""A network's parameters as one flat vector, so that an optimizer step or a dtype cast is a single kernel."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

_ALIGNMENT = 8  # elements, or 16 bytes in bfloat16: some CUDA kernels reject an unaligned matrix


def flatten_parameters(parameters: Sequence[Tensor], dtype: torch.dtype) -> Tensor:
    """Copy `parameters` into a new vector of `dtype`, zero-padded for alignment, and make them views of it."""
    vector = torch.zeros(sum(map(_get_padded_size, parameters)), dtype=dtype, device=parameters[0].device)
    for parameter, view in zip(parameters, create_views(vector, parameters), strict=True):
        parameter.data = view.copy_(parameter.detach())
    return vector


def create_views(vector: Tensor, parameters: Sequence[Tensor]) -> list[Tensor]:
    """Return views of a padded `vector` that have the shapes and strides of `parameters`."""
    pairs = zip(_split_vector(vector, parameters), parameters, strict=True)
    return [segment.as_strided(parameter.shape, parameter.stride()) for segment, parameter in pairs]


def pack_vector(vector: Tensor, parameters: Sequence[Tensor]) -> Tensor:
    """Return a copy of `vector` without the alignment padding, which is the layout in checkpoints."""
    return torch.cat(_split_vector(vector, parameters))


def unpack_vector(packed: Tensor, vector: Tensor, parameters: Sequence[Tensor]) -> None:
    """Copy `packed`, a result of `pack_vector`, into the padded `vector`."""
    sources = packed.split([parameter.numel() for parameter in parameters])
    for segment, source in zip(_split_vector(vector, parameters), sources, strict=True):
        segment.copy_(source)


def _split_vector(vector: Tensor, parameters: Sequence[Tensor]) -> list[Tensor]:
    """Return a 1D view of `vector` for each parameter, without its padding."""
    segments = vector.split([_get_padded_size(parameter) for parameter in parameters])
    return [segment[: parameter.numel()] for segment, parameter in zip(segments, parameters, strict=True)]


def _get_padded_size(tensor: Tensor) -> int:
    return math.ceil(tensor.numel() / _ALIGNMENT) * _ALIGNMENT
