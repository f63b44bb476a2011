"""The distance to closest record (DCR), which shows whether a model memorizes its training rows."""

import math

import numpy as np
import torch
from torch import Tensor

from vae.data.dataset import Data
from vae.data.deduplication import compute_digests
from vae.data.sparse import Items
from vae.evaluation.baseline_results import DistanceToClosestRecord
from vae.inference.batches import iter_flat_inputs, subsample_evenly
from vae.inference.trained_model import Vae
from vae.support.precision import full_precision

_MIN_SAMPLE_COUNT, _MAX_SAMPLE_COUNT = 100, 1000
_MAX_SAMPLE_VALUES, _MAX_TRAIN_VALUES = 10_000_000, 100_000_000


@torch.inference_mode()
def compute_distance_to_closest_record(model: Vae, data: Data) -> DistanceToClosestRecord:
    """Compute the DCR and the fraction of exact duplicates, for generated rows and for validation rows."""
    values_per_row = math.prod(data.schema.input_shape)
    sample_count = min(_MAX_SAMPLE_COUNT, max(_MIN_SAMPLE_COUNT, _MAX_SAMPLE_VALUES // values_per_row))
    train = subsample_evenly(data.train, _MAX_TRAIN_VALUES // values_per_row)
    generated = model.sample(sample_count, seed=0).cpu().numpy()
    generated = data.schema.transform.quantize(generated)  # rounded as in an output file
    held_out = np.asarray(data.validation[:sample_count])

    distances = _compute_nearest_distances(model, np.concatenate([generated, held_out]), train)
    generated_distances, held_out_distances = distances.split([sample_count, len(held_out)])
    train_digests = compute_digests(train)
    return DistanceToClosestRecord(
        distance=float(generated_distances.median()),
        held_out_distance=float(held_out_distances.median()),
        copies=float(np.isin(compute_digests(generated), train_digests).mean()),
        held_out_copies=float(np.isin(compute_digests(held_out), train_digests).mean()),
        compared_with=len(train),
    )


def _compute_nearest_distances(model: Vae, items: Items, train: Items) -> Tensor:
    points = torch.cat(list(iter_flat_inputs(model.module, items)))
    min_distances = torch.full([len(points)], math.inf)
    with full_precision(torch.device("cpu")):
        for train_points in iter_flat_inputs(model.module, train):
            min_distances = min_distances.minimum(torch.cdist(points, train_points).amin(1))
    return min_distances
