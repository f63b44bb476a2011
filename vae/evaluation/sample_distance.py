"""The Frechet distance between generated and real items, in the feature space of a small classifier.

The formula is that of FID, but the network is not Inception, so values are comparable only within one data set.
"""

import math
from collections.abc import Callable, Iterable
from functools import cached_property, lru_cache, partial
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from vae.data.dataset import Data
from vae.data.sparse import Items
from vae.evaluation.metrics import EvaluationContext
from vae.inference.batches import as_floats, iter_chunks, subsample_evenly
from vae.inference.trained_model import Vae
from vae.model.autoencoder import EVAL_BATCH_SIZE
from vae.model.likelihoods.factory import create_likelihood
from vae.model.networks.layers import create_convolution
from vae.support.precision import full_precision
from vae.support.randomness import temporary_seed

FEATURE_COUNT = 64
_MAX_GENERATED_ITEMS, _MAX_HELD_OUT_ITEMS = 4000, 10_000


class SampleDistance:
    """The Frechet distance to one set of held-out items, whose features are computed once."""

    def __init__(self, extractor_path: Path, data: Data, held_out: Items) -> None:
        with temporary_seed(0):
            self.extractor = create_feature_extractor(data).eval()
        self.extractor.load_state_dict(safetensors.torch.load_file(extractor_path))
        self._to_encoder_input = create_input_transform(data)
        self._to_floats = partial(as_floats, transform=data.schema.transform)
        self._train_items = subsample_evenly(data.train, _MAX_GENERATED_ITEMS)
        held_out_chunks = iter_chunks(held_out[:_MAX_HELD_OUT_ITEMS], EVAL_BATCH_SIZE)
        self._held_out_features = self._extract_features(map(self._to_floats, held_out_chunks))

    def evaluate_model(self, model: Vae, temperature: float | None = None) -> float:
        """Return the distance of the items that `model.sample` generates with seed 0."""
        return self.evaluate_items(model.sample_in_chunks(len(self._train_items), 0, temperature))

    @cached_property
    def floor(self) -> float:
        """The distance of the same number of real training items, which is the score of a perfect model."""
        return self.evaluate_items(map(self._to_floats, iter_chunks(self._train_items, EVAL_BATCH_SIZE)))

    def evaluate_items(self, chunks: Iterable[Tensor]) -> float:
        """Return the distance of the float items in `chunks`."""
        return compute_frechet_distance(self._held_out_features, self._extract_features(chunks))

    @torch.inference_mode()
    def _extract_features(self, chunks: Iterable[Tensor]) -> Tensor:
        with full_precision(torch.device("cpu")):
            return torch.cat([self.extractor(self._to_encoder_input(chunk.cpu())) for chunk in chunks]).double()


def evaluate_sample_distance(context: EvaluationContext) -> float:
    """Fit the model's latent sampler, and return the distance of its samples to the validation set."""
    distance = _get_validation_distance(context.extractor_path, context.data)
    return distance.evaluate_model(context.model.fit_sampler(context.data.train))


def evaluate_sample_floor(context: EvaluationContext) -> float:
    """Return the distance of real training items to the validation set."""
    return _get_validation_distance(context.extractor_path, context.data).floor


@lru_cache(maxsize=1)
def _get_validation_distance(extractor_path: Path, data: Data) -> SampleDistance:
    return SampleDistance(extractor_path, data, data.validation)


def compute_frechet_distance(first: Tensor, second: Tensor) -> float:
    """Return the Frechet distance between Gaussians that are fitted to two feature matrices (N, D).

    torchmetrics has the same formula, but importing it would take seconds in each worker.
    """
    first_cov, second_cov = first.T.cov(correction=min(1, len(first) - 1)), second.T.cov()
    if not (first_cov + second_cov).isfinite().all():
        return math.inf
    sqrt_product_trace = torch.linalg.eigvals(first_cov @ second_cov).sqrt().real.sum()
    squared_mean_distance = (first.mean(0) - second.mean(0)).square().sum()
    return float(squared_mean_distance + first_cov.trace() + second_cov.trace() - 2 * sqrt_product_trace)


def create_input_transform(data: Data) -> Callable[[Tensor], Tensor]:
    """Return the function that maps float items to encoder inputs, which the feature extractor also takes."""
    if (likelihood_name := data.schema.transform.likelihood) is None:
        return nn.Identity()
    return create_likelihood(likelihood_name, data.schema).eval().to_encoder_input


def create_feature_extractor(data: Data) -> nn.Module:
    """Return an untrained network with `FEATURE_COUNT` outputs: an MLP for flat data, and otherwise a CNN."""
    channels, *sides = data.schema.input_shape
    layers: list[nn.Module] = []
    if data.schema.modality.is_flat:
        layers, channels = [nn.Linear(channels, 2 * FEATURE_COUNT), nn.ReLU(inplace=True)], 2 * FEATURE_COUNT
    # At least two strided convolutions, and more until at most 64 positions remain.
    while sides and (len(layers) < 4 or math.prod(sides) > 64):
        out_channels = min(64, 16 * 2 ** (len(layers) // 2))
        kernel_size = 3 if layers else 5
        conv = create_convolution(len(sides), channels, out_channels, kernel_size, stride=2, padding=kernel_size // 2)
        layers += [conv, nn.ReLU(inplace=True)]
        channels, sides = out_channels, [math.ceil(side / 2) for side in sides]
    projection = nn.Linear(channels * math.prod(sides), FEATURE_COUNT)
    for layer in [*layers[::2], projection]:
        nn.init.kaiming_uniform_(layer.get_parameter("weight"), nonlinearity="relu")
    return nn.Sequential(*layers, nn.Flatten(), projection, nn.ReLU())
