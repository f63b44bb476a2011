"""The variational autoencoder: an encoder, a Gaussian posterior, a prior, a decoder and a likelihood."""

import math
from pkgutil import resolve_name

import torch
from torch import Tensor, nn

from vae.config.networks import NETWORKS, get_network
from vae.config.priors import PRIORS
from vae.config.resnet_layout import GridShape
from vae.config.settings import Settings
from vae.config.user_functions import UserFunction
from vae.data.modality import Shape
from vae.data.schema import DataSchema
from vae.model.compatibility import validate_settings_for_data
from vae.model.likelihoods.factory import create_likelihood
from vae.model.networks.custom import build_custom_network
from vae.model.posterior import Posterior
from vae.model.priors.base import Prior
from vae.support.randomness import temporary_seed

# Much wider than training needs, and narrow enough that exp() neither overflows nor underflows.
LOGVAR_BOUNDS = (-20.0, 10.0)
# Large enough for full throughput, and small enough for the activations to fit in the processor's cache.
EVAL_BATCH_SIZE, _GPU_EVAL_BATCH_SIZE = 256, 2048
_MAX_VALUES_PER_EVAL_BATCH = EVAL_BATCH_SIZE * 3 * 64 * 64


class Autoencoder(nn.Module):
    """A VAE with the posterior q(z | x), the prior p(z) and the likelihood p(x | z).

    Items `x` are float tensors (N, *shape), and latents `z` are (N, z_dim). A loss receives this module as `model`.

    Args:
        settings: Settings that `resolve_settings` returned.
        schema: The schema of the items.
        class_count: The number of classes that a `conditional` model predicts.
        network: A network function to call instead of importing the one that `settings.network` names.
        seed: The seed of the initial weights.
        mean_item: The mean training item, for `centre_inputs` and `start_at_mean`. Without it both offsets are zero.

    Raises:
        InputError: If `settings` do not apply to `schema`, or a custom network is invalid.
    """

    input_offset: Tensor
    """Subtracted from the encoder's input, for `centre_inputs`."""
    logit_offset: Tensor
    """Added to the decoder's output, for `start_at_mean`."""

    def __init__(
        self,
        settings: Settings,
        schema: DataSchema,
        *,
        class_count: int = 0,
        network: UserFunction | None = None,
        seed: int = 0,
        mean_item: Tensor | None = None,
    ) -> None:
        super().__init__()
        validate_settings_for_data(settings, schema)
        self.settings, self.shape, self.transform, self.seed = settings, schema.shape, schema.transform, seed
        # Loading uses the seed too, since a custom network can have random tensors that are not in its state dict.
        with temporary_seed(seed):
            likelihood = create_likelihood(settings.likelihood, schema)
            self.encoder, self.decoder = _build_networks(settings, schema.input_shape, likelihood.output_shape, network)
            self.likelihood = likelihood  # after the networks, since checkpoints store the weights in this order
            self.prior: Prior = resolve_name(PRIORS[settings.prior])(settings.z_dim)
            self.classifier = nn.Linear(settings.z_dim, class_count) if settings.conditional else None
        self.register_buffer("input_offset", torch.zeros(schema.input_shape))
        self.register_buffer("logit_offset", torch.zeros(likelihood.output_shape))
        if mean_item is not None and settings.centre_inputs:
            self.input_offset.copy_(likelihood.compute_input_offset(mean_item))
        if mean_item is not None and settings.start_at_mean:
            self.logit_offset.copy_(likelihood.compute_initial_bias(mean_item))

    def encode(self, x: Tensor) -> Posterior:
        """Compute q(z | x).

        Args:
            x: The items (N, *shape).

        Returns:
            The means and the log variances, each (N, z_dim). The log variances are clamped to `LOGVAR_BOUNDS`.
        """
        inputs = self.likelihood.to_encoder_input(x) - self.input_offset
        mu, logvar = _run_network(self.encoder, inputs, self.input_offset.dtype).chunk(2, dim=1)
        return Posterior(mu, logvar.clamp(*LOGVAR_BOUNDS))

    def decode_params(self, z: Tensor) -> Tensor:
        """Return the parameters of p(x | z), of shape (N, *likelihood.output_shape)."""
        return _run_network(self.decoder, z, self.logit_offset.dtype) + self.logit_offset

    def decode(self, z: Tensor) -> Tensor:
        """Compute the mean of p(x | z), or for a table the mode of each cell.

        Args:
            z: The latents (N, z_dim).

        Returns:
            The items (N, *shape).
        """
        return self.likelihood.mean(self.decode_params(z))

    def reconstruct(self, x: Tensor) -> Tensor:
        """Decode the posterior mean of each item."""
        return self.decode(self.encode(x).mu)

    def elbo_terms(self, x: Tensor, posterior: Posterior, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Estimate the two terms of -ELBO = E_q[-log p(x | z)] + KL(q(z | x) || p(z)).

        Args:
            x: The items.
            posterior: `encode(x)`.
            noise: Standard normal noise (N, z_dim), for the reparameterization.

        Returns:
            The reconstruction term () and the KL of each latent (z_dim,), in nats per item.
        """
        z = posterior.draw(noise)
        reconstruction_nll = self.likelihood.compute_mean_nll(self.decode_params(z), x)
        return reconstruction_nll, self.prior.kl(posterior, z).sum(0) / len(x)

    def forward(self, x: Tensor, noise: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Encode `x`, and return the two `elbo_terms` and the posterior means."""
        posterior = self.encode(x)
        return *self.elbo_terms(x, posterior, noise), posterior.mu

    def compute_reconstruction_nll(self, x: Tensor, z: Tensor) -> Tensor:
        """Return -log p(x | z), of shape (N, K), for latents (N, K, z_dim)."""
        return self.likelihood.compute_nll(self.decode_params(z.flatten(0, 1)).unflatten(0, z.shape[:2]), x)

    def compute_log_weight_terms(self, x: Tensor, posterior: Posterior, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Compute the two terms of the negative log importance weights of K samples per item.

        Args:
            x: The items.
            posterior: `encode(x)`.
            noise: Standard normal noise (N, K, z_dim).

        Returns:
            -log p(x | z) and log q(z | x) - log p(z), each (N, K).
        """
        posterior = Posterior(posterior.mu[:, None], posterior.logvar[:, None])
        z = posterior.draw(noise)
        return self.compute_reconstruction_nll(x, z), posterior.log_prob_from_noise(noise) - self.prior.log_prob(z)

    @property
    def device(self) -> torch.device:
        """The device of the weights."""
        return self.logit_offset.device

    @property
    def grid(self) -> GridShape:
        """The height and width of the latent grid, which is flattened channel-major. A vector has (1, 1)."""
        return get_network(self.settings).get_latent_grid(self.settings, self.shape)

    @property
    def eval_batch_size(self) -> int:
        """The batch size outside training. It is a power of two, and smaller for large items."""
        limit = _GPU_EVAL_BATCH_SIZE if self.logit_offset.is_cuda else EVAL_BATCH_SIZE
        return min(limit, 1 << max(0, (_MAX_VALUES_PER_EVAL_BATCH // math.prod(self.shape)).bit_length() - 1))


def _build_networks(
    settings: Settings, input_shape: Shape, output_shape: Shape, network: UserFunction | None
) -> tuple[nn.Module, nn.Module]:
    if settings.has_custom_network:
        return build_custom_network(network or settings.network, settings, input_shape, output_shape)
    encoder, decoder = resolve_name(NETWORKS[settings.network].builder_reference)(settings, input_shape, output_shape)
    return encoder, decoder


def _run_network(network: nn.Module, x: Tensor, result_dtype: torch.dtype) -> Tensor:
    """Run a network in the dtype of its weights, which is lower than `result_dtype` in mixed precision."""
    output = network(x.to(next(network.parameters(), x).dtype))
    return (output if isinstance(output, Tensor) else torch.cat(output, dim=1)).to(result_dtype)
