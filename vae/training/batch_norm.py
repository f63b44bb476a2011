"""Recomputation of BatchNorm statistics. Those collected in training do not match the EMA weights."""

import torch
from torch import Tensor, nn

from vae.data.sparse import Items
from vae.inference.batches import as_tensor, iter_model_inputs, subsample_evenly
from vae.model.autoencoder import Autoencoder

_MAX_ITEM_COUNT = 1024
_BatchNorm = nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d | nn.SyncBatchNorm


def get_batch_norm_layers(model: nn.Module) -> list[_BatchNorm]:
    """Return all BatchNorm layers of `model`, at any depth."""
    return [module for module in model.modules() if isinstance(module, _BatchNorm)]


@torch.no_grad()
def recompute_batch_norm_statistics(model: Autoencoder, items: Items | Tensor) -> None:
    """Recompute the running mean and variance on a subset of `items`, with dropout disabled as in inference."""
    if not (layers := get_batch_norm_layers(model)):
        return
    generator = torch.Generator().manual_seed(0)
    items = as_tensor(subsample_evenly(items, _MAX_ITEM_COUNT))
    for layer in layers:
        layer.reset_running_stats()
        layer.train().momentum = None  # a cumulative average over the batches
    batches = list(iter_model_inputs(model, items[torch.randperm(len(items), generator=generator)]))
    for x in batches:
        if len(x) == len(batches[0]) > 1:  # skip a smaller last batch, which would get the weight of a full one
            model(x, torch.randn(len(x), model.settings.z_dim, generator=generator).to(model.device))
    model.eval()
