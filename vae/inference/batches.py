"""Conversion of stored items to model inputs, and batched encoding and reconstruction."""

import math
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vae.data.sparse import Items
from vae.data.transform import FeatureTransform
from vae.model.autoencoder import Autoencoder
from vae.model.posterior import Posterior


def as_tensor(items: Items | Tensor) -> Tensor:
    """Wrap an array, even a read-only memory map, without a copy. Sparse rows are made dense, so pass only a batch."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return items if isinstance(items, Tensor) else torch.as_tensor(np.asarray(items))


def iter_chunks(items: Items | Tensor, chunk_size: int) -> Iterator[Tensor]:
    """Yield consecutive slices of `items` as tensors. Empty `items` yield one empty chunk."""
    return (as_tensor(items[start : start + chunk_size]) for start in range(0, max(1, len(items)), chunk_size))


def as_floats(stored: Tensor, transform: FeatureTransform, out: Tensor | None = None) -> Tensor:
    """Convert stored items to floats, in `out` if provided. Integers are divided by their scale, such as 255."""
    if stored.is_floating_point():
        return stored if out is None else out.copy_(stored)
    floats = stored.float() if out is None else out.copy_(stored)
    scale = transform.dtype_scales[str(stored.dtype).removeprefix("torch.")]
    return floats.div_(scale)  # `stored / 255` takes 20 times as long


def binarize_pixels(pixels: Tensor, generator: torch.Generator) -> Tensor:
    """Sample each pixel from Bernoulli(pixel). Probabilities have 8 bits, so one random int64 covers eight pixels."""
    random_int64 = torch.empty(math.ceil(pixels.numel() / 8), dtype=torch.int64, device=generator.device)
    random_bytes = random_int64.random_(-(2**63), None, generator=generator).view(torch.uint8)[: pixels.numel()]
    return random_bytes.to(pixels).view(pixels.shape).add_(0.5).div_(256).lt_(pixels)


def iter_model_inputs(module: Autoencoder, items: Items | Tensor) -> Iterator[Tensor]:
    """Yield batches of `items` on the model's device, preprocessed as in training. Binarization has a fixed seed."""
    generator = torch.Generator().manual_seed(1)
    for chunk in iter_chunks(items, module.eval_batch_size):
        x = as_floats(chunk.to(module.device), module.transform)
        yield binarize_pixels(x, generator) if module.settings.binarise else x


def iter_flat_inputs(module: Autoencoder, items: Items | Tensor) -> Iterator[Tensor]:
    """Yield batches of the encoder inputs of `items`, flattened to (N, D) and on the CPU."""
    return (module.likelihood.to_encoder_input(x).flatten(1).cpu() for x in iter_model_inputs(module, items))


@torch.inference_mode()
def compute_posteriors(module: Autoencoder, items: Items | Tensor) -> Posterior:
    """Encode stored `items` in batches, and return their posteriors on the CPU."""
    means, logvars = zip(*map(module.encode, iter_model_inputs(module, items)), strict=True)
    return Posterior(torch.cat(means).cpu(), torch.cat(logvars).cpu())


@torch.inference_mode()
def iter_reconstructions(module: Autoencoder, items: Items | Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield each batch of `items` as a pair of model inputs and their reconstructions."""
    for originals in iter_model_inputs(module, items):
        yield originals, module.reconstruct(originals)


def subsample_evenly[Rows: Items | Tensor](items: Rows, count: int) -> Rows:
    """Return at most `count` evenly spaced items. A prefix would be biased if `items` are sorted by class."""
    indices: Any = np.arange(count) * len(items) // count
    return items[indices] if len(items) > count else items  # type: ignore[return-value]
